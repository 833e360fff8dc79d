//! Opening a text file that a user may have compressed.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// The text of `source`, which may be gzipped. Other encodings are refused, with the command that converts them.
pub(crate) fn decoded(mut source: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    (&mut source).take(4).read_to_end(&mut start)?;
    let refuse =
        |what: &str, filter: &str| Err(io::Error::other(format!("it is {what}. Pass it through `{filter}` first")));
    match start[..] {
        [0x1f, 0x8b, ..] => Ok(Box::new(MultiGzDecoder::new(Cursor::new(start).chain(source)))),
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
