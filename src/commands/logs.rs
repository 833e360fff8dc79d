//! Reading jobs' logs of any size, a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// A longer line comes in pieces, each of which repeats the end of the one before.
const PIECE: u64 = 1 << 20;
const OVERLAP: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position<'a> {
    pub file: &'a Path,
    pub line: u64,
}

/// Calls `visit` with each line of the files, or of standard input if there are none.
pub fn for_each_line<'a>(files: &'a [PathBuf], mut visit: impl FnMut(&[u8], Position<'a>)) -> Result<()> {
    let standard_input = Path::new("-");
    for file in files.iter().map(PathBuf::as_path).chain(files.is_empty().then_some(standard_input)) {
        let mut read = || -> io::Result<()> {
            let source: Box<dyn Read> =
                if file == standard_input { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
            let mut reader = BufReader::with_capacity(OVERLAP, source);
            let (mut text, mut line) = (Vec::new(), 1);
            while (&mut reader).take(PIECE).read_until(b'\n', &mut text)? > 0 {
                visit(&text, Position { file, line });
                let is_whole = text.ends_with(b"\n");
                text.drain(..if is_whole { text.len() } else { text.len().saturating_sub(OVERLAP) });
                line += u64::from(is_whole);
            }
            Ok(())
        };
        read().map_err(Error::io("read", file))?;
    }
    Ok(())
}
