//! The kernel's files, under a root that can be replaced by a captured tree.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::file;

/// Far more than any of the files read here holds.
const FILE_LIMIT: u64 = 1 << 20;

/// What `doctor --capture` adds to the kernel's files. Captures are kept as tests, so later releases must go on reading these.
pub(crate) mod capture {
    /// The name of the built-in profile that was in force.
    pub(crate) const PROFILE: &str = "capture/profile";
    /// A line `ADDRESS UUID` for each device that NVML listed.
    pub(crate) const NVML: &str = "capture/nvml";
    /// A device file that could not be opened is a link to one of these names, which do not exist.
    pub(crate) const DENIED_BY_MODE: &str = "denied-by-its-mode";
    pub(crate) const DENIED_OTHERWISE: &str = "denied";
}

#[derive(Clone, Debug)]
pub(crate) struct Sysroot(PathBuf);

impl Sysroot {
    pub(crate) fn new(root: Option<&Path>) -> Self {
        Self(root.unwrap_or(Path::new("/")).into())
    }

    /// A root with no files, for a node that is only described.
    pub(crate) fn empty() -> Self {
        Self("/dev/null".into())
    }

    pub(crate) fn is_real(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// Whether it was captured on another node, of which this machine's libraries can tell nothing.
    pub(crate) fn is_capture(&self) -> bool {
        !self.is_real() && self.exists(capture::PROFILE)
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.0.join(relative)
    }

    pub(crate) fn read(&self, relative: &str) -> io::Result<String> {
        read_text(&self.path(relative))
    }

    /// The value on a file's first line. That takes one read, and stops short of the NUL that some kernels add.
    pub(crate) fn value<T: FromStr>(&self, relative: &str) -> Option<T> {
        let mut line = Vec::new();
        BufReader::with_capacity(256, file::open(&self.path(relative)).ok()?.take(FILE_LIMIT))
            .read_until(b'\n', &mut line)
            .ok()?;
        String::from_utf8_lossy(&line).trim().parse().ok()
    }

    /// Where a symbolic link points.
    pub(crate) fn link(&self, relative: &str) -> Option<PathBuf> {
        fs::read_link(self.path(relative)).ok()
    }

    pub(crate) fn exists(&self, relative: &str) -> bool {
        self.path(relative).exists()
    }

    /// The names in a directory, sorted. A missing directory has none.
    pub(crate) fn list(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort_unstable();
        names
    }

    /// The numbers of the entries named `prefix` and a number, ascending.
    pub(crate) fn numbered<T: FromStr + Ord>(&self, relative: &str, prefix: &str) -> Vec<T> {
        let names = self.list(relative);
        let mut numbers: Vec<T> = names.iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Whether a device cgroup and the file's mode allow its use. Opening it instead would wake an idle GPU.
    pub(crate) fn access(&self, device: &str) -> nix::Result<()> {
        let outcome = access(&self.path(device), AccessFlags::R_OK | AccessFlags::W_OK);
        if outcome != Err(Errno::ENOENT) || self.is_real() {
            return outcome;
        }
        match self.link(device).as_deref().and_then(Path::to_str) {
            Some(capture::DENIED_BY_MODE) => Err(Errno::EACCES),
            Some(capture::DENIED_OTHERWISE) => Err(Errno::EPERM),
            _ => outcome,
        }
    }

    pub(crate) fn can_use(&self, device: &str) -> bool {
        self.access(device).is_ok()
    }
}

/// The kernel's files hold bytes. It cuts a process's name at 15 of them, for one, also inside a character.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_by_pages(file::open(path)?.take(FILE_LIMIT))?).into_owned())
}

/// amdgpu's list of bad pages gives only whole lines. It answers the small reads of `read_to_end` as if it had ended.
fn read_by_pages(mut source: impl Read) -> io::Result<Vec<u8>> {
    let (mut bytes, mut page) = (Vec::new(), [0; 4096]);
    loop {
        match source.read(&mut page) {
            Ok(0) => return Ok(bytes),
            Ok(count) => bytes.extend_from_slice(&page[..count]),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
}

/// The rest of the first line of `text` that starts with `key`.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers as `amdgpu_ras_sysfs_badpages_read` does.
    struct BadPages {
        lines_left: usize,
    }

    impl Read for BadPages {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            const LINE: &[u8] = b"0x00000002 : 0x00001000 : R\n";
            let lines = (buffer.len().saturating_sub(1) / LINE.len()).min(self.lines_left);
            self.lines_left -= lines;
            buffer[..lines * LINE.len()].copy_from_slice(&LINE.repeat(lines));
            Ok(lines * LINE.len())
        }
    }

    #[test]
    fn a_file_that_gives_only_whole_lines_is_read_to_its_end() {
        assert_eq!(read_by_pages(BadPages { lines_left: 600 }).unwrap().len(), 600 * 28);
    }
}
