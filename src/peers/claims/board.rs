//! The board on which claims are posted: files in /dev/shm, whose names say everything.
//!
//! Any user can post any name, so an entry counts only while the process that it names lives and belongs to the file's
//! owner. No file of another's is ever written or read, and none is a lock.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use nix::{libc, unistd};

use crate::model::{ClaimKey, IdSet};
use crate::os::process::{Living, ProcessId};
use crate::os::sysroot::Sysroot;

/// This directory is local to the node, is emptied by a reboot, and lets no user remove another's files.
pub(crate) const DIRECTORY: &str = "/dev/shm";
/// The longest list of GPUs that fits into a file's name.
const LIST_LIMIT: usize = 150;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub process: ProcessId,
    /// Into how many parts its task divides a GPU.
    pub parts: usize,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Holding {
        gpu: ClaimKey,
        part: usize,
    },
    /// Tasks are served in the order of their tickets. `among` is empty where the list is too long, and then means any.
    Waiting {
        ticket: u64,
        wanted: usize,
        among: IdSet<ClaimKey>,
    },
}

pub(crate) struct Board {
    prefix: String,
}

impl Board {
    /// Pids mean nothing in another pid namespace, nor GPUs under another root, so each has a board of its own.
    pub(crate) fn new(root: &Sysroot) -> Self {
        let tree = if root.is_real() { None } else { root.path("").canonicalize().ok() };
        let namespace = fs::read_link("/proc/self/ns/pid").ok();
        let paths = namespace.iter().chain(&tree).flat_map(|path| path.as_os_str().as_encoded_bytes());
        let tag = paths.copied().fold(0, stable_hash);
        Self { prefix: format!("gpurun-claim.{tag:08x}.") }
    }

    fn path(&self, Entry { process, parts, kind }: &Entry) -> PathBuf {
        let rest = match kind {
            Kind::Holding { gpu, part } => format!("holds.{gpu}.{part}"),
            Kind::Waiting { ticket, wanted, among } => {
                let among = Some(among.to_string()).filter(|list| list.len() <= LIST_LIMIT).unwrap_or_default();
                format!("waits.{ticket}.{wanted}.{among}")
            }
        };
        Path::new(DIRECTORY).join(format!("{}{process}.{parts}.{rest}", self.prefix))
    }

    fn parse(&self, name: &str) -> Option<Entry> {
        let words: Vec<_> = name.strip_prefix(&self.prefix)?.split('.').collect();
        let kind = match *words.get(2..)? {
            ["holds", gpu, part] => Kind::Holding { gpu: gpu.parse().ok()?, part: part.parse().ok()? },
            ["waits", ticket, wanted, among] => {
                Kind::Waiting { ticket: ticket.parse().ok()?, wanted: wanted.parse().ok()?, among: among.parse().ok()? }
            }
            _ => return None,
        };
        Some(Entry { process: words[0].parse().ok()?, parts: words[1].parse().ok()?, kind })
    }

    /// Every entry, whether it counts or not.
    pub(crate) fn entries(&self) -> io::Result<Vec<Entry>> {
        let names = fs::read_dir(DIRECTORY)?.map(|file| Ok(file?.file_name())).collect::<io::Result<Vec<_>>>()?;
        Ok(names.iter().filter_map(|name| self.parse(name.to_str()?)).collect())
    }

    /// The entry's user and process, if it counts. One whose process has ended is removed, if this user may.
    pub(crate) fn verify(&self, entry: &Entry) -> Option<(u32, Living)> {
        let Some(living) = entry.process.living() else {
            self.remove(entry);
            return None;
        };
        let user = self.path(entry).symlink_metadata().ok()?.uid();
        entry.process.belongs_to(user).then_some((user, living))
    }

    /// Fails with `AlreadyExists` if someone else has taken the name.
    pub(super) fn post(&self, entry: &Entry) -> io::Result<()> {
        File::create_new(self.path(entry)).map(drop)
    }

    /// A waiter's entry is a pipe, whose closing wakes those behind it.
    pub(super) fn post_pipe(&self, entry: &Entry) -> io::Result<File> {
        unistd::mkfifo(&self.path(entry), Mode::S_IRUSR | Mode::S_IWUSR)?;
        let pipe = File::options().read(true).write(true).open(self.path(entry))?;
        pipe.set_permissions(fs::Permissions::from_mode(0o644))?;
        Ok(pipe)
    }

    /// `None` if the entry is gone, and its pipe will therefore never be closed again.
    pub(super) fn open_pipe(&self, entry: &Entry) -> Option<io::Result<File>> {
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW | libc::O_NOCTTY;
        let pipe = File::options().read(true).custom_flags(flags).open(self.path(entry));
        self.path(entry).symlink_metadata().ok().map(|_| pipe)
    }

    pub(super) fn remove(&self, entry: &Entry) {
        // Another user's stays until that user's next claim, and counts for nothing meanwhile.
        let _ = fs::remove_file(self.path(entry));
    }
}

/// One step of a hash that every build of gpurun computes alike.
pub(super) fn stable_hash(sum: u32, byte: u8) -> u32 {
    sum.wrapping_mul(16_777_619) ^ u32::from(byte)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn an_entry_is_read_back_from_its_files_name_on_its_own_board_only(
            (pid, started, parts) in (1..i32::MAX, any::<u64>(), 1..4096usize),
            (ticket, count, keys) in (any::<u64>(), 0..4096usize, vec(0..1usize << 16, 1..9)),
        ) {
            let (ours, other) = (Board::new(&Sysroot::new(None)), Board::new(&Sysroot::new(Some("/proc".as_ref()))));
            let holding = Kind::Holding { gpu: ClaimKey(keys[0]), part: count };
            let waiting = Kind::Waiting { ticket, wanted: count, among: keys.into_iter().map(ClaimKey).collect() };
            for kind in [holding, waiting] {
                let entry = Entry { process: format!("{pid}-{started}").parse().unwrap(), parts, kind };
                let path = ours.path(&entry);
                let name = path.file_name().unwrap().to_str().unwrap();
                prop_assert_eq!(format!("{:?}", ours.parse(name)), format!("{:?}", Some(entry)));
                prop_assert!(other.parse(name).is_none());
            }
        }
    }
}
