//! What the processes on a node share.

pub(crate) mod claims;
mod marker;
mod meeting;
pub(crate) mod mps;
mod register;

pub(crate) use self::marker::{Marker, is_first_to_warn};
pub(crate) use self::meeting::{MeetingError, MeetingKind, meet};
