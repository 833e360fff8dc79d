//! The processes that gpurun starts for itself. Their first arguments are no options of a user's.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use crate::diagnose::watcher;
use crate::discover::health;
use crate::os::detach;
use crate::peers::mps::keeper;
use crate::pipeline::watcher::ROLE;
use crate::trials::remote_node;

pub(super) enum Helper {
    /// Starts the helper that these arguments name.
    Detach(Vec<OsString>),
    MpsKeeper {
        directory: PathBuf,
        control: PathBuf,
    },
    /// With its orders.
    Watcher(String),
    /// Prints the state of the devices under this root.
    Health(PathBuf),
    /// Prints the hardware under this root, for trials that run on a login node.
    DescribeNode(PathBuf),
}

impl Helper {
    /// The helper whose command line `words` are, if any.
    pub(super) fn named_by(words: &[OsString]) -> Option<Self> {
        match (words.get(1)?.to_str()?, &words[2..]) {
            (detach::DETACH, arguments @ [_, ..]) => Some(Self::Detach(arguments.to_vec())),
            (keeper::ROLE, [directory, control]) => {
                Some(Self::MpsKeeper { directory: directory.into(), control: control.into() })
            }
            (ROLE, [orders]) => Some(Self::Watcher(orders.to_str()?.into())),
            (health::ROLE, [root]) => Some(Self::Health(root.into())),
            (remote_node::ROLE, [root]) => Some(Self::DescribeNode(root.into())),
            _ => None,
        }
    }

    pub(super) fn run(self) -> io::Result<()> {
        match self {
            Self::Detach(arguments) => detach::start_helper(&arguments).inspect_err(|why| eprintln!("{why}")),
            Self::MpsKeeper { directory, control } => keeper::run(&directory, &control),
            Self::Watcher(orders) => watcher::run(&orders),
            Self::Health(root) => health::print(&root).inspect_err(|why| eprintln!("{why}")),
            Self::DescribeNode(root) => remote_node::print(&root).inspect_err(|why| eprintln!("{why}")),
        }
    }
}
