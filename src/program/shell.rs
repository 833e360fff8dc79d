//! The commands in the text of `bash -c`. Nothing is expanded, and nothing is run.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The words of each command, without a leading `exec`. Text that cannot be split has none.
pub(super) fn commands(text: &OsStr) -> Vec<Vec<OsString>> {
    let text = text.as_bytes();
    let mut commands = Vec::new();
    let mut command = Vec::new();
    let mut quote = None;
    let mut depth = 0usize;
    let mut bytes = text.iter().copied().enumerate();
    while let Some((place, byte)) = bytes.next() {
        let before = place.checked_sub(1).map(|it| text[it]);
        let after = text.get(place + 1);
        match (quote, byte) {
            (Some(open), _) if byte == open => quote = None,
            (None | Some(b'"'), b'\\') => {
                // A backslash at the end of a line only joins it to the next.
                command.extend(bytes.next().filter(|it| it.1 != b'\n').into_iter().flat_map(|(_, it)| [byte, it]));
                continue;
            }
            (None, b'\'' | b'"' | b'`') => quote = Some(byte),
            (None, b'(') if depth > 0 || before == Some(b'$') => depth += 1,
            (None, b')') if depth > 0 => depth -= 1,
            // As in `2>&1` and `&>log`.
            (None, b'&') if matches!(before, Some(b'>' | b'<')) || after == Some(&b'>') => {}
            (None, b';' | b'&' | b'|' | b'\n' | b'(' | b')') if depth == 0 => {
                commands.push(std::mem::take(&mut command));
                continue;
            }
            _ => {}
        }
        // What a substitution prints is unknown, so it stays one word.
        let is_substituted = depth > 0 || quote == Some(b'`');
        command.push(if is_substituted && b" \t\n'\"".contains(&byte) { b'_' } else { byte });
    }
    let words = |command: Vec<u8>| {
        let words = shlex::bytes::split(&command).unwrap_or_default();
        words.into_iter().skip_while(|word| word == b"exec").map(OsString::from_vec).collect::<Vec<_>>()
    };
    commands.into_iter().chain([command]).map(words).filter(|words| !words.is_empty()).collect()
}
