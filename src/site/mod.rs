//! Finding, detecting and loading the site's profile.

pub(crate) mod detect;
pub(crate) mod search;

use std::path::PathBuf;

use self::detect::Host;
use self::search::Search;
use crate::config::profile::Profile;
use crate::launcher::Process;
use crate::model::{Code, Result, Warnings};
use crate::os::sysroot::Sysroot;

/// Where the profile and the hardware are to be found.
#[derive(Clone, Debug, Default)]
pub(crate) struct Site {
    /// Names or files, later ones over earlier ones. Without any, the site is detected.
    pub profiles: Vec<String>,
    pub sysroot: Option<PathBuf>,
}

impl Site {
    pub(crate) fn root(&self) -> Sysroot {
        Sysroot::new(self.sysroot.as_deref())
    }

    /// Whether `--profile` replaces the profile that would be in force, and does not merely add to it with `auto`.
    pub(crate) fn names_profile(&self) -> bool {
        !self.profiles.is_empty() && !self.profiles.iter().any(|name| name.eq_ignore_ascii_case(search::AUTO))
    }

    pub(crate) fn profile(&self, process: &Process, warnings: &mut Warnings) -> Result<Profile> {
        let root = self.root();
        let search = Search::on(Host::of(process, &root));
        let profile = search.load(&self.profiles)?;
        search.warn_of_unread_files(warnings);
        Ok(profile)
    }

    /// Adds a note if `profile` hides the site's own. That repeats the detection, so call it only where notes are printed.
    pub(crate) fn note_omitted_profile(&self, process: &Process, profile: &Profile, warnings: &mut Warnings) {
        if let Some(other) = Search::on(Host::of(process, &self.root())).left_out_by(profile, !self.profiles.is_empty())
        {
            let message = format!(
                "profile {} replaces {other}, the profile that would otherwise be used on this machine. To use both, \
                 put --profile auto before your --profile, or add extends = [\"auto\"] to your profile",
                profile.name
            );
            warnings.note(Code::ProfileLeftOut, message);
        }
    }
}
