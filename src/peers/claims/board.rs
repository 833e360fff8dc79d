//! The board on which claims are posted: files in /dev/shm, whose names say everything.
//!
//! Any user can post any name, so an entry counts only while the process that it names lives and belongs to the file's
//! owner. No file of another's is ever written or read, and none is a lock.
//!
//! Every release must respect the others' claims. So these names never change, and a test pins them. Anything new is to have
//! an entry of its own, which a release that does not know it passes over.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use nix::{libc, unistd};

use super::Holder;
use super::entry::{Entry, Kind, Turn};
use super::queue::{Standing, Waiter};
use crate::model::{GpuShare, Id, LocalRank};
use crate::os::process::{Living, ProcessId};
use crate::os::sysroot::Sysroot;

/// This directory is local to the node, is emptied by a reboot, and lets no user remove another's files.
pub(crate) const DIRECTORY: &str = "/dev/shm";
/// The longest list of GPUs that fits into a file's name.
const LIST_LIMIT: usize = 150;

/// An entry of this process's, which is withdrawn when this is dropped. A pipe is closed after that.
pub(crate) struct Posted<'a> {
    board: &'a Board,
    entry: Option<Entry>,
    _pipe: Option<File>,
}

impl Posted<'_> {
    /// Leaves it on the board, where it counts until its process ends.
    pub(super) fn keep(mut self) {
        self.entry = None;
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        if let Some(entry) = &self.entry {
            self.board.remove(entry);
        }
    }
}

pub(crate) struct Board {
    /// How the names begin, on the node's board and on all boards within it.
    family: String,
    /// The holder of the claim whose GPUs it shares out. `None` for the node's board.
    within: Option<ProcessId>,
}

impl Board {
    /// Pids mean nothing in another pid namespace, nor GPUs under another root, so each has a board of its own.
    pub(crate) fn new(root: &Sysroot) -> Self {
        let tree = if root.is_real() { None } else { root.path("").canonicalize().ok() };
        let namespace = fs::read_link("/proc/self/ns/pid").ok();
        Self::named_after(namespace.iter().chain(&tree))
    }

    fn named_after<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let tag = paths.into_iter().flat_map(|path| path.as_os_str().as_encoded_bytes()).copied().fold(0, stable_hash);
        Self { family: format!("gpurun-claim.{tag:08x}"), within: None }
    }

    /// The board on which tasks inside the claim of `holder` share out its GPUs.
    pub(crate) fn within(&self, holder: Option<ProcessId>) -> Self {
        Self { family: self.family.clone(), within: holder }
    }

    /// Whether the claim whose GPUs it shares out has ended. Tasks outside that may then take them.
    pub(crate) fn is_closed(&self) -> bool {
        self.within.is_some_and(|holder| holder.living().is_none())
    }

    /// The holders that this board's tasks must respect: its own, and those that have outlived the claim they were inside.
    pub(crate) fn holders(&self, entries: &[Entry]) -> Vec<Holder> {
        // A claim that is older than this board's may be one that it is inside.
        let is_outside =
            |entry: &Entry| self.within.is_some_and(|outer| entry.process.birth_order() <= outer.birth_order());
        self.holders_among(entries, |entry| {
            if entry.within == self.within {
                matches!(entry.kind, Kind::Holding { .. })
            } else {
                has_outlived_outer_claim(entry) && !is_outside(entry)
            }
        })
    }

    /// The holders on the node's board and on all boards within it. Where there is no board, there are none.
    pub(crate) fn holders_at_any_depth(&self) -> Vec<Holder> {
        let holds = |entry: &Entry| matches!(entry.kind, Kind::Holding { .. }) || has_outlived_outer_claim(entry);
        self.holders_among(&self.entries().unwrap_or_default(), holds)
    }

    fn holders_among(&self, entries: &[Entry], counts: impl Fn(&Entry) -> bool) -> Vec<Holder> {
        let holder = |entry: &Entry| {
            let (Kind::Holding { gpu, part } | Kind::Inheriting { gpu, part }) = entry.kind else { return None };
            let (user, _) = Some(entry).filter(|it| counts(it)).and_then(|it| self.verify(it))?;
            Some(Holder { process: entry.process, user, gpu, part, share: self.share_of(entry, entries) })
        };
        // Outer claims are verified first. If one ends meanwhile, either it counts or those inside it do.
        let mut outermost_first: Vec<_> = entries.iter().collect();
        outermost_first.sort_by_key(|entry| entry.within.map(ProcessId::birth_order));
        outermost_first.into_iter().filter_map(holder).collect()
    }

    /// This board's waiters among `entries`. Whether each still lives is left to [`Self::is_awake`]. The other entries of processes that
    /// have ended are removed.
    pub(super) fn waiters(&self, entries: &[Entry]) -> Vec<Waiter> {
        let is_main = |entry: &&Entry| matches!(entry.kind, Kind::Waiting { .. } | Kind::Holding { .. });
        let present: HashSet<_> = entries.iter().filter(is_main).map(|entry| entry.process).collect();
        // These are keyed by their owner too, so that no user can speak for another's task.
        let mut turns = HashMap::new();
        let mut promises = HashMap::new();
        let mut aside = HashSet::new();
        for entry in entries {
            if !present.contains(&entry.process) {
                self.verify(entry);
            } else if let Kind::Turn(turn) = entry.kind {
                turns.insert((entry.process, self.owner(entry)), turn);
            } else if let Kind::Promise { mebibytes } = entry.kind {
                promises.insert((entry.process, self.owner(entry)), mebibytes);
            } else if let Kind::Aside = entry.kind {
                aside.insert((entry.process, self.owner(entry)));
            }
        }
        let waiter = |entry: &Entry| {
            let Kind::Waiting { ticket, wanted, ref among } = entry.kind else { return None };
            let user = self.owner(entry)?;
            let key = (entry.process, Some(user));
            // A listing of the directory can miss a turn that is just being replaced.
            let turn = turns.get(&key).copied().unwrap_or(Turn::from_arrival(ticket, 1));
            let standing = Standing { process: entry.process, user, ticket, turn };
            let is_aside = aside.contains(&key);
            let share = GpuShare::new(entry.parts, promises.get(&key).copied().unwrap_or(0));
            Some(Waiter { entry: entry.clone(), standing, wanted, among: among.clone(), share, is_aside })
        };
        entries.iter().filter(|entry| entry.within == self.within).filter_map(waiter).collect()
    }

    /// Whether a waiter's entry counts, and its process is not stopped.
    pub(super) fn is_awake(&self, waiter: &Entry) -> bool {
        self.verify(waiter).is_some_and(|(_, living)| !living.is_stopped)
    }

    /// The holders that a new reading of the board shows.
    pub(super) fn holders_now(&self) -> io::Result<Vec<Holder>> {
        Ok(self.holders(&self.entries()?))
    }

    /// How much of a GPU a holder or a waiter among `entries` takes.
    pub(crate) fn share_of(&self, task: &Entry, entries: &[Entry]) -> GpuShare {
        let promise = |entry: &Entry| match entry.kind {
            Kind::Promise { mebibytes } if entry.process == task.process => self.verify(entry).map(|_| mebibytes),
            _ => None,
        };
        match task.parts {
            0 => GpuShare::Mebibytes(entries.iter().find_map(promise).unwrap_or(0)),
            parts => GpuShare::OneOf(parts),
        }
    }

    fn path(&self, Entry { process, parts, kind, within, suffix }: &Entry) -> PathBuf {
        let rest = match kind {
            Kind::Holding { gpu, part } => format!("holds.{gpu}.{part}"),
            Kind::Inheriting { gpu, part } => format!("inherits.{gpu}.{part}"),
            Kind::Waiting { ticket, wanted, among } => {
                let among = Some(among.to_string()).filter(|list| list.len() <= LIST_LIMIT).unwrap_or_default();
                format!("waits.{ticket}.{wanted}.{among}")
            }
            Kind::Promise { mebibytes } => format!("promised.{mebibytes}"),
            Kind::Turn(Turn { since, is_overdue, ranks }) => format!("turn.{since}.{is_overdue}.{ranks}"),
            Kind::Aside => "aside".into(),
            Kind::Gathering => "gathers".into(),
        };
        let within = within.map(|holder| format!("-in-{holder}")).unwrap_or_default();
        let suffix = suffix.map(|number| format!("~{number}")).unwrap_or_default();
        Path::new(DIRECTORY).join(format!("{}{within}.{process}.{parts}.{rest}{suffix}", self.family))
    }

    fn parse(&self, name: &str) -> Option<Entry> {
        let (name, suffix) = match name.split_once('~') {
            Some((name, suffix)) => (name, Some(suffix.parse().ok()?)),
            None => (name, None),
        };
        // No task has a larger count than this, and the work of serving a waiter grows with it.
        let count = |word: &str| word.parse().ok().filter(|&count| count <= LocalRank::LIMIT);
        let (board, rest) = name.strip_prefix(&self.family)?.split_once('.')?;
        let within = if board.is_empty() { None } else { Some(board.strip_prefix("-in-")?.parse().ok()?) };
        let words: Vec<_> = rest.split('.').collect();
        let kind = match *words.get(2..)? {
            ["holds", gpu, part] => Kind::Holding { gpu: gpu.parse().ok()?, part: part.parse().ok()? },
            ["inherits", gpu, part] => Kind::Inheriting { gpu: gpu.parse().ok()?, part: part.parse().ok()? },
            ["waits", ticket, wanted, among] => {
                Kind::Waiting { ticket: ticket.parse().ok()?, wanted: count(wanted)?, among: among.parse().ok()? }
            }
            ["promised", mebibytes] => Kind::Promise { mebibytes: mebibytes.parse().ok()? },
            ["turn", since, is_overdue, ranks] => Kind::Turn(Turn {
                since: since.parse().ok()?,
                is_overdue: is_overdue.parse().ok()?,
                ranks: count(ranks)?,
            }),
            ["aside"] => Kind::Aside,
            ["gathers"] => Kind::Gathering,
            _ => return None,
        };
        Some(Entry { process: words[0].parse().ok()?, parts: count(words[1])?, kind, within, suffix })
    }

    /// Every entry of the node's board and of those within it, whether it counts or not.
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
        let user = self.owner(entry)?;
        // A process of root's may since have dropped its privileges.
        (user == 0 || entry.process.belongs_to(user)).then_some((user, living))
    }

    /// `None` if its file is gone, or is not what gpurun would have made.
    fn owner(&self, entry: &Entry) -> Option<u32> {
        let file = self.path(entry).symlink_metadata().ok()?;
        (file.file_type().is_fifo() == entry.is_pipe()).then(|| file.uid())
    }

    pub(crate) fn post(&self, mut entry: Entry) -> io::Result<Posted<'_>> {
        entry.within = self.within;
        let pipe = match self.create(&entry) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                entry.suffix = Some(RandomState::new().hash_one(entry.process));
                self.create(&entry)?
            }
            outcome => outcome?,
        };
        Ok(Posted { board: self, entry: Some(entry), _pipe: pipe })
    }

    /// Makes the entry's file. If that is a pipe, returns its open end.
    fn create(&self, entry: &Entry) -> io::Result<Option<File>> {
        let path = self.path(entry);
        if !entry.is_pipe() {
            File::create_new(path)?;
            return Ok(None);
        }
        unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let pipe = File::options().read(true).write(true).open(path)?;
        pipe.set_permissions(fs::Permissions::from_mode(0o644))?;
        Ok(Some(pipe))
    }

    /// The entry of a `leader` that is still claiming for its job's other ranks.
    pub(crate) fn gathering(&self, leader: ProcessId) -> io::Result<Option<Entry>> {
        let is_leaders = |entry: &Entry| entry.process == leader && matches!(entry.kind, Kind::Gathering);
        Ok(self.entries()?.into_iter().find(|entry| is_leaders(entry) && self.verify(entry).is_some()))
    }

    /// `None` if the entry is gone, and its pipe will therefore never be closed again.
    pub(crate) fn open_pipe(&self, entry: &Entry) -> Option<io::Result<File>> {
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW | libc::O_NOCTTY;
        let pipe = File::options().read(true).custom_flags(flags).open(self.path(entry));
        self.path(entry).symlink_metadata().ok().map(|_| pipe)
    }

    fn remove(&self, entry: &Entry) {
        // Another user's stays until that user's next claim, and counts for nothing meanwhile.
        let _ = fs::remove_file(self.path(entry));
    }
}

fn has_outlived_outer_claim(entry: &Entry) -> bool {
    entry.within.is_some_and(|outer| outer.living().is_none())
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
    use crate::model::{ClaimKey, GpuIndex, GpuKind, Vendor};
    use crate::peers::claims::key;
    use crate::testing::{four_numa_nodes, node_of, seeded, set};

    /// Other releases on the same node read and write these names.
    #[test]
    fn the_names_of_claim_files_never_change() {
        let process: ProcessId = "4711-987654".parse().unwrap();
        let board = Board::named_after([&"pid:[4026531836]".into()]);
        let turn = Turn { since: 5001, is_overdue: true, ranks: 4 };
        let too_many = (0..200).step_by(2).map(ClaimKey).collect();
        for (parts, kind, name) in [
            (2, Kind::Holding { gpu: ClaimKey(3), part: 1 }, "2.holds.3.1"),
            (1, Kind::Waiting { ticket: 5000, wanted: 2, among: set("0-2,5") }, "1.waits.5000.2.0-2,5"),
            (1, Kind::Waiting { ticket: 5000, wanted: 2, among: too_many }, "1.waits.5000.2."),
            (0, Kind::Promise { mebibytes: 20480 }, "0.promised.20480"),
            (1, Kind::Turn(turn), "1.turn.5001.true.4"),
            (2, Kind::Inheriting { gpu: ClaimKey(3), part: 1 }, "2.inherits.3.1"),
            (0, Kind::Aside, "0.aside"),
            (1, Kind::Gathering, "1.gathers"),
        ] {
            let path = board.path(&Entry { process, parts, kind, within: None, suffix: None });
            assert_eq!(path.to_str().unwrap(), format!("/dev/shm/gpurun-claim.3341134b.4711-987654.{name}"));
        }
        let displaced = Entry { process, parts: 1, kind: Kind::Gathering, within: Some(process), suffix: Some(77) };
        assert!(board.path(&displaced).ends_with("gpurun-claim.3341134b-in-4711-987654.4711-987654.1.gathers~77"));
        let of_tree = Board::named_after(&["pid:[4026531836]", "/tree"].map(PathBuf::from));
        assert_eq!(of_tree.family, "gpurun-claim.23c507f2");
    }

    #[test]
    fn the_numbers_of_gpus_in_those_names_never_change() {
        let key_of_third = |vendor, kind| {
            let mut hardware = four_numa_nodes();
            for gpu in &mut hardware.gpus {
                gpu.vendor = vendor;
                gpu.kind = kind;
                gpu.uuid = Some("MIG-0123".into());
            }
            key(&node_of(&hardware), GpuIndex(2)).0
        };
        let whole = four_numa_nodes().gpus[0].kind;
        assert_eq!([Vendor::Nvidia, Vendor::Amd, Vendor::Intel].map(|it| key_of_third(it, whole)), [2, 1026, 2050]);
        assert_eq!(key_of_third(Vendor::Nvidia, GpuKind::Mig), 59674);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn an_entry_is_read_back_from_its_files_name_under_its_own_root_only(
            (pid, started, parts, suffix) in (1..i32::MAX, any::<u64>(), 1..4096usize, any::<Option<u64>>()),
            (ticket, count, keys) in (any::<u64>(), 0..4096usize, vec(0..1usize << 16, 1..9)),
        ) {
            let ours = Board::new(&Sysroot::new(None));
            let other = Board::new(&Sysroot::new(Some("/proc".as_ref())));
            let within = (parts % 2 == 0).then(|| format!("{parts}-{ticket}").parse().unwrap());
            let holding = Kind::Holding { gpu: ClaimKey(keys[0]), part: count };
            let waiting = Kind::Waiting { ticket, wanted: count, among: keys.into_iter().map(ClaimKey).collect() };
            let turn = Kind::Turn(Turn { since: ticket, is_overdue: count % 2 == 0, ranks: count });
            for kind in [holding, waiting, turn, Kind::Promise { mebibytes: count }, Kind::Aside, Kind::Gathering] {
                let entry = Entry { process: format!("{pid}-{started}").parse().unwrap(), parts, kind, within, suffix };
                let path = ours.path(&entry);
                let name = path.file_name().unwrap().to_str().unwrap();
                prop_assert_eq!(format!("{:?}", ours.parse(name)), format!("{:?}", Some(&entry)));
                prop_assert!(other.parse(name).is_none());
            }
        }
    }
}
