//! Reading jobs' logs of any size, line by line.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use memchr::{memchr, memchr2, memrchr};

use crate::model::text::printable;
use crate::model::{Error, Result};
use crate::os::text;
use crate::report::output;

/// A block should fit a core's cache.
const BLOCK: u64 = 128 << 10;
/// A longer line comes in pieces, each of which repeats the end of the one before.
const LINE_LIMIT: u64 = 1 << 20;
const OVERLAP: usize = 64 << 10;
/// How much of one block is kept, for the lines before the first of the next.
const LOOK_BACK: usize = 8 << 10;
const STANDARD_INPUT: &str = "-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position<'a> {
    pub file: &'a Path,
    pub line: usize,
}

/// A line with its ending, and its surroundings.
pub(crate) struct Line<'t, 'a> {
    pub text: &'t [u8],
    pub at: Position<'a>,
    /// Some of the text before it, in two parts, and as much after it as has been read.
    before: [&'t [u8]; 2],
    after: &'t [u8],
}

impl<'t, 'a> Line<'t, 'a> {
    /// The lines before it, the nearest first.
    pub(crate) fn earlier(&self) -> impl Iterator<Item = &'t [u8]> + use<'t> {
        self.before.into_iter().rev().flat_map(lines_backwards)
    }

    /// The line that is `distance` further on, if it has been read.
    pub(crate) fn ahead(&self, distance: usize) -> Option<Self> {
        let start = self.later().take(distance.checked_sub(1)?).map(<[u8]>::len).sum();
        let (between, rest) = self.after.split_at(start);
        let (text, after) = rest.split_at(self.later().nth(distance - 1)?.len());
        let at = Position { line: self.at.line + distance, ..self.at };
        Some(Self { text, at, before: [self.text, between], after })
    }

    pub(crate) fn later(&self) -> impl Iterator<Item = &'t [u8]> + use<'t> {
        lines(self.after)
    }
}

/// The lines of `text`, each with its LF. A progress bar's megabyte may be searched for that once for each of its steps,
/// which takes too long byte by byte.
fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let length = memchr(b'\n', text).map_or(text.len(), |newline| newline + 1);
        text.split_off(..length)
    })
}

/// The same, from the last to the first.
fn lines_backwards(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (_, without_ending) = text.split_last()?;
        let start = memrchr(b'\n', without_ending).map_or(0, |newline| newline + 1);
        text.split_off(start..)
    })
}

/// The files that were named, or else standard input.
pub(crate) fn inputs(files: &[PathBuf]) -> Vec<&Path> {
    if files.is_empty() { vec![Path::new(STANDARD_INPUT)] } else { files.iter().map(PathBuf::as_path).collect() }
}

/// Calls `visit` with each line of `file`. Returns how many lines there are.
pub(crate) fn read<'a>(file: &'a Path, visit: impl FnMut(&Line<'_, 'a>)) -> Result<usize> {
    read_blocks(file, visit).map_err(Error::io("read", file))
}

fn read_blocks<'a>(file: &'a Path, mut visit: impl FnMut(&Line<'_, 'a>)) -> io::Result<usize> {
    let mut reader = BufReader::new(open(file)?);
    let mut at = Position { file, line: 1 };
    let mut block = Vec::new();
    let mut previous = Vec::new();
    let mut lines = 0;
    while (&mut reader).take(BLOCK).read_to_end(&mut block)? > 0 {
        (&mut reader).take(LINE_LIMIT).read_until(b'\n', &mut block)?;
        let text = without_colour(&block);
        visit_lines(&previous, &text, &mut at, &mut visit);
        previous = text[text.len().saturating_sub(LOOK_BACK)..].to_vec();
        if block.ends_with(b"\n") {
            lines = at.line - 1;
            block.clear();
        } else {
            lines = at.line;
            block.drain(..block.len().saturating_sub(OVERLAP));
        }
    }
    Ok(lines)
}

/// The text of a log, which may be gzipped.
fn open(file: &Path) -> io::Result<Box<dyn Read>> {
    let source: Box<dyn Read> =
        if file == Path::new(STANDARD_INPUT) { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    Ok(Box::new(UpToTheCut(Some(text::decoded(source)?), file.into())))
}

/// A gzipped log that ends, with a warning, where it was cut short. A job that is killed leaves such files.
struct UpToTheCut<R>(Option<R>, PathBuf);

impl<R: Read> Read for UpToTheCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map_or(Ok(0), |text| text.read(buffer)) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                let warning = format!("gpurun: {} is cut short, and was read as far as it goes", self.1.display());
                output::print_to_stderr(&(printable(&warning) + "\n"));
                self.0 = None;
                Ok(0)
            }
            outcome => outcome,
        }
    }
}

/// The text without a terminal's control sequences, which `grep --color` puts into the middle of a message. Carriage returns
/// stay, as they end a progress bar's lines.
fn without_colour(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr(0x1b, text).is_none() {
        return text.into();
    }
    text.split(|&byte| byte == b'\r').map(strip_ansi_escapes::strip).collect::<Vec<_>>().join(&b'\r').into()
}

/// `at` is the block's first line, and is left at the line after it.
fn visit_lines<'a>(previous: &[u8], block: &[u8], at: &mut Position<'a>, visit: &mut impl FnMut(&Line<'_, 'a>)) {
    let mut start = 0;
    while start < block.len() {
        let (before, rest) = block.split_at(start);
        let (text, after) = rest.split_at(first_line_length(rest));
        visit(&Line { text, at: *at, before: [previous, before], after });
        // Lines are numbered as an editor does, for which a bare CR ends none.
        if text.ends_with(b"\n") {
            at.line += 1;
        }
        start += text.len();
    }
}

/// A line ends with LF or CR LF, and a progress bar's with a bare CR.
fn first_line_length(text: &[u8]) -> usize {
    match memchr2(b'\n', b'\r', text) {
        Some(end) if text[end..].starts_with(b"\r\n") => end + 2,
        Some(end) => end + 1,
        None => text.len(),
    }
}

#[cfg(test)]
mod tests {
    use memchr::memmem;

    use super::*;

    #[test]
    fn each_kind_of_ending_ends_a_line_but_a_bare_carriage_return_keeps_its_number() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a\r\n10%\r20%\n\n\x1b[31mb\x1b[m").unwrap();
        let mut lines = Vec::new();
        let visit =
            |line: &Line<'_, '_>| lines.push(format!("{} {}", line.at.line, String::from_utf8_lossy(line.text)));
        assert_eq!(read(file.path(), visit).unwrap(), 4);
        assert_eq!(lines, ["1 a\r\n", "2 10%\r", "2 20%\n", "3 \n", "4 b"]);
    }

    #[test]
    fn lines_are_split_as_the_standard_library_does_in_either_direction() {
        for text in ["", "\n", "a", "a\n", "\n\na", "a\r\nb\rc\n\n"].map(str::as_bytes) {
            let expected = || text.split_inclusive(|&byte| byte == b'\n');
            assert!(lines(text).eq(expected()), "{text:?}");
            assert!(lines_backwards(text).eq(expected().rev()), "{text:?}");
        }
    }

    #[test]
    fn a_word_stays_whole_wherever_a_block_or_a_piece_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for edge in [BLOCK, BLOCK + LINE_LIMIT].map(|edge| edge as usize) {
            for before in edge - 9..edge {
                std::fs::write(&file, format!("\n{}needle\n\nneedle", "x".repeat(before))).unwrap();
                let mut lines = Vec::new();
                let visit = |line: &Line<'_, '_>| {
                    if memmem::find(line.text, b"needle").is_some() {
                        assert!(line.at.line == 2 || line.earlier().nth(1).unwrap().ends_with(b"needle\n"));
                        lines.push(line.at.line);
                    }
                };
                assert_eq!(read(file.path(), visit).unwrap(), 4);
                lines.dedup();
                assert_eq!(lines, [2, 4]);
            }
        }
    }
}
