//! Searching jobs' logs of any size for a few fixed strings.

mod matcher;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use memchr::{memchr, memchr_iter, memchr2, memrchr2};

pub(crate) use self::matcher::Matcher;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hit {
    /// Where in the line it begins, and which of the strings it is.
    pub start: usize,
    pub needle: usize,
}

/// A line that holds some of the strings.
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
        self.before.into_iter().rev().flat_map(|text| text.split_inclusive(|&byte| byte == b'\n').rev())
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
        self.after.split_inclusive(|&byte| byte == b'\n')
    }
}

/// The files that were named, or else standard input.
pub(crate) fn inputs(files: &[PathBuf]) -> impl Iterator<Item = &Path> {
    files.iter().map(PathBuf::as_path).chain(files.is_empty().then_some(Path::new(STANDARD_INPUT)))
}

/// Calls `visit` with each line of `file` in which any of the `matchers` finds something, and with what each has found.
/// Returns how many lines there are.
pub(crate) fn search<'a, const N: usize>(
    file: &'a Path,
    matchers: [&Matcher<'_>; N],
    mut visit: impl FnMut(&Line<'_, 'a>, [&[Hit]; N]),
) -> Result<usize> {
    let mut read = || -> io::Result<usize> {
        let (mut reader, mut at) = (BufReader::new(open(file)?), Position { file, line: 1 });
        let (mut block, mut previous, mut lines) = (Vec::new(), Vec::new(), 0);
        while (&mut reader).take(BLOCK).read_to_end(&mut block)? > 0 {
            (&mut reader).take(LINE_LIMIT).read_until(b'\n', &mut block)?;
            let (text, is_whole) = (without_colour(&block), block.ends_with(b"\n"));
            search_block(&previous, &text, matchers, &mut at, &mut visit);
            previous = text[text.len().saturating_sub(LOOK_BACK)..].to_vec();
            lines = at.line - usize::from(is_whole);
            block.drain(..block.len().saturating_sub(if is_whole { 0 } else { OVERLAP }));
        }
        Ok(lines)
    };
    read().map_err(Error::io("read", file))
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
fn search_block<'a, const N: usize>(
    previous: &[u8],
    block: &[u8],
    matchers: [&Matcher<'_>; N],
    at: &mut Position<'a>,
    visit: &mut impl FnMut(&Line<'_, 'a>, [&[Hit]; N]),
) {
    let mut hits = matchers.map(|matcher| matcher.hits(block));
    let (mut unvisited, mut counted) = (hits.each_mut().map(Vec::as_mut_slice), 0);
    while let Some(start) = unvisited.iter().filter_map(|hits| Some(hits.first()?.start)).min() {
        // A progress bar ends its lines with a bare CR.
        let begin = memrchr2(b'\n', b'\r', &block[..start]).map_or(0, |newline| newline + 1);
        let end = memchr2(b'\n', b'\r', &block[start..]).map_or(block.len(), |length| start + length + 1);
        let end = end + usize::from(block[end - 1..].starts_with(b"\r\n"));
        at.line += memchr_iter(b'\n', &block[counted..begin]).count();
        let in_line = unvisited.each_mut().map(|hits| {
            let number = hits.iter().take_while(|hit| hit.start < end).count();
            let in_line = hits.split_off_mut(..number).unwrap_or_default();
            in_line.iter_mut().for_each(|hit| hit.start -= begin);
            &*in_line
        });
        let (before, after) = ([previous, &block[..begin]], &block[end..]);
        visit(&Line { text: &block[begin..end], at: *at, before, after }, in_line);
        counted = begin;
    }
    at.line += memchr_iter(b'\n', &block[counted..]).count();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_found_wherever_a_block_or_a_piece_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for edge in [BLOCK, BLOCK + LINE_LIMIT].map(|edge| edge as usize) {
            for before in edge - 9..edge {
                std::fs::write(&file, format!("\n{}needle\n\nneedle", "x".repeat(before))).unwrap();
                let mut lines = Vec::new();
                let visit = |line: &Line<'_, '_>, [hits]: [&[Hit]; 1]| {
                    assert!(line.text[hits[0].start..].starts_with(b"needle"));
                    assert!(line.at.line == 2 || line.earlier().nth(1).unwrap().ends_with(b"needle\n"));
                    lines.push(line.at.line);
                };
                assert_eq!(search(file.path(), [&Matcher::new(&["other", "needle"])], visit).unwrap(), 4);
                lines.dedup();
                assert_eq!(lines, [2, 4]);
            }
        }
    }
}
