//! Searching jobs' logs of any size for a few fixed strings.

mod matcher;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use memchr::{memchr, memchr_iter, memchr2, memrchr2};

use self::matcher::Matcher;
use crate::model::text::printable;
use crate::model::{Error, Result};
use crate::report::output;

/// A block should fit a core's cache.
const BLOCK: u64 = 128 << 10;
/// A longer line comes in pieces, each of which repeats the end of the one before.
const LINE_LIMIT: u64 = 1 << 20;
const OVERLAP: usize = 64 << 10;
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

/// Calls `visit` with each line that holds any of `needles`. Without files, it reads standard input. Returns whether the
/// logs held anything at all.
pub(crate) fn search<'a>(
    files: &'a [PathBuf],
    needles: &[&str],
    mut visit: impl FnMut(&[u8], &[Hit], Position<'a>),
) -> Result<bool> {
    let matcher = Matcher::new(needles);
    let mut has_text = false;
    for file in files.iter().map(PathBuf::as_path).chain(files.is_empty().then_some(Path::new(STANDARD_INPUT))) {
        let mut read = || -> io::Result<()> {
            let (mut reader, mut block, mut at) = (BufReader::new(open(file)?), Vec::new(), Position { file, line: 1 });
            while (&mut reader).take(BLOCK).read_to_end(&mut block)? > 0 {
                has_text = true;
                (&mut reader).take(LINE_LIMIT).read_until(b'\n', &mut block)?;
                search_block(&without_colour(&block), &matcher, &mut at, &mut visit);
                block.drain(..block.len().saturating_sub(if block.ends_with(b"\n") { 0 } else { OVERLAP }));
            }
            Ok(())
        };
        read().map_err(Error::io("read", file))?;
    }
    Ok(has_text)
}

/// The text of a log, which may be gzipped.
fn open(file: &Path) -> io::Result<Box<dyn Read>> {
    let mut source: Box<dyn Read> =
        if file == Path::new(STANDARD_INPUT) { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut start = Vec::new();
    (&mut source).take(4).read_to_end(&mut start)?;
    let refuse =
        |what: &str, filter: &str| Err(io::Error::other(format!("it is {what}. Pass it through `{filter}` first")));
    match start[..] {
        [0x1f, 0x8b, ..] => {
            Ok(Box::new(UpToTheCut(Some(MultiGzDecoder::new(Cursor::new(start).chain(source))), file.into())))
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => refuse("UTF-16 text", "iconv -f UTF-16 -t UTF-8"),
        [1..=127, 0, 1..=127, 0] => refuse("UTF-16 text", "iconv -f UTF-16LE -t UTF-8"),
        [0, 1..=127, 0, 1..=127] => refuse("UTF-16 text", "iconv -f UTF-16BE -t UTF-8"),
        [b'B', b'Z', b'h', b'1'..=b'9'] => refuse("compressed by bzip2", "bzcat"),
        [0xfd, b'7', b'z', b'X'] => refuse("compressed by xz", "xzcat"),
        [0x28, 0xb5, 0x2f, 0xfd] => refuse("compressed by zstd", "zstdcat"),
        [b'P', b'K', 3, 4] => refuse("a zip archive", "unzip -p"),
        _ => Ok(Box::new(Cursor::new(start).chain(source))),
    }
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
fn search_block<'a>(
    block: &[u8],
    matcher: &Matcher<'_>,
    at: &mut Position<'a>,
    visit: &mut impl FnMut(&[u8], &[Hit], Position<'a>),
) {
    let mut hits = matcher.hits(block);
    let (mut rest, mut counted) = (&mut hits[..], 0);
    while let Some(&Hit { start, .. }) = rest.first() {
        // A progress bar ends its lines with a bare CR.
        let begin = memrchr2(b'\n', b'\r', &block[..start]).map_or(0, |newline| newline + 1);
        let end = memchr2(b'\n', b'\r', &block[start..]).map_or(block.len(), |length| start + length + 1);
        at.line += memchr_iter(b'\n', &block[counted..begin]).count();
        let in_line;
        (in_line, rest) = rest.split_at_mut(rest.partition_point(|hit| hit.start < end));
        in_line.iter_mut().for_each(|hit| hit.start -= begin);
        visit(&block[begin..end], in_line, *at);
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
                let visit = |line: &[u8], hits: &[Hit], at: Position<'_>| {
                    assert!(line[hits[0].start..].starts_with(b"needle"));
                    lines.push(at.line);
                };
                search(&[file.path().into()], &["other", "needle"], visit).unwrap();
                lines.dedup();
                assert_eq!(lines, [2, 4]);
            }
        }
    }
}
