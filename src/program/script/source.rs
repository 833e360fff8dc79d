//! The text of a Python or Julia file: its code without comments, and what it imports.

use memchr::memmem;

use crate::program::entry::Language;

/// No more of an import statement is read.
const IMPORT_LIMIT: usize = 4000;

/// A file whose comments and triple-quoted strings have been blanked out. Its lines keep their numbers.
pub(super) struct Source {
    pub text: Vec<u8>,
    language: Language,
}

#[derive(Debug, PartialEq)]
pub(super) enum Import {
    /// `from MODULE import NAMES`. `import MODULE` and Julia's `using MODULE` have no names.
    Module { module: String, names: Vec<String>, is_indented: bool },
    /// Julia's `include("FILE")`.
    File(String),
}

impl Import {
    /// The first part of the module's name.
    pub(super) fn package(&self) -> Option<&str> {
        match self {
            Self::Module { module, .. } => module.split('.').next(),
            Self::File(_) => None,
        }
    }
}

impl Source {
    pub(super) fn new(mut text: Vec<u8>, language: Language) -> Self {
        // In Julia, `'` mostly transposes.
        let other_quote = if language == Language::Python { b'\'' } else { b'"' };
        let mut at = 0;
        while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr3(b'#', b'"', other_quote, rest)) {
            let start = at + found;
            let rest = &text[start..];
            let up_to = |end: &[u8]| memmem::find(&rest[end.len()..], end).map_or(rest.len(), |it| it + 2 * end.len());
            let length = match rest {
                [b'#', b'=', ..] if language == Language::Julia => up_to(b"=#"),
                [b'#', ..] => memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
                [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] => up_to(&rest[..3]),
                _ => {
                    at = start + string_length(rest);
                    continue;
                }
            };
            at = start + length;
            text[start..at].split_mut(|&byte| byte == b'\n').for_each(|line| line.fill(b' '));
        }
        Self { text, language }
    }

    pub(super) fn line_number(&self, place: usize) -> usize {
        1 + memchr::memchr_iter(b'\n', &self.text[..place]).count()
    }

    /// Where each line with one of `words` begins, in order. `text` is this file's, perhaps in another case.
    pub(super) fn lines_with(text: &[u8], words: &[impl AsRef<[u8]>]) -> Vec<usize> {
        let mut starts = Vec::new();
        for word in words {
            let finder = memmem::Finder::new(word);
            let mut at = 0;
            while let Some(found) = finder.find(&text[at..]) {
                starts.push(at + memchr::memrchr(b'\n', &text[at..at + found]).map_or(0, |end| end + 1));
                let Some(end) = memchr::memchr(b'\n', &text[at + found..]) else { break };
                at += found + end + 1;
            }
        }
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    /// The line that begins at `start`, and the following ones for as long as a bracket is open, up to `limit` bytes.
    pub(super) fn statement(&self, start: usize, limit: usize) -> &[u8] {
        let rest = &self.text[start..self.text.len().min(start + limit)];
        let mut depth = 0;
        let mut length = 0;
        for line in rest.split_inclusive(|&byte| byte == b'\n') {
            length += line.len();
            depth += line.iter().map(|&byte| bracket_step(byte)).sum::<i32>();
            if depth <= 0 && !line.trim_ascii_end().ends_with(b"\\") {
                break;
            }
        }
        &rest[..length]
    }

    pub(super) fn imports(&self) -> Vec<Import> {
        let keywords: &[&str] = match self.language {
            Language::Julia => &["import ", "using ", "include("],
            _ => &["import"],
        };
        let mut imports = Vec::new();
        let mut end = 0;
        for start in Self::lines_with(&self.text, keywords) {
            if start < end {
                continue;
            }
            let statement = self.statement(start, IMPORT_LIMIT);
            end = start + statement.len();
            let is_indented = statement.first().is_some_and(u8::is_ascii_whitespace);
            for part in String::from_utf8_lossy(statement).split(';') {
                imports.extend(imports_in(part.trim(), is_indented));
            }
        }
        imports
    }
}

fn imports_in(statement: &str, is_indented: bool) -> Vec<Import> {
    // Each item of a list such as `(a as b, c)` or `CUDA: device!`.
    let items = |list: &str| -> Vec<String> {
        let name = |item: &str| {
            Some(item.split(|it: char| it.is_whitespace() || "()\\".contains(it)).find(|it| !it.is_empty())?.into())
        };
        list.split(':').next().unwrap_or_default().split(',').filter_map(name).collect()
    };
    if let Some(list) = statement.strip_prefix("import ").or(statement.strip_prefix("using ")) {
        items(list).into_iter().map(|module| Import::Module { module, names: Vec::new(), is_indented }).collect()
    } else if let Some((module, list)) = statement.strip_prefix("from ").and_then(|rest| rest.split_once(" import")) {
        vec![Import::Module { module: module.trim().into(), names: items(list), is_indented }]
    } else if let Some(arguments) = statement.strip_prefix("include(") {
        // The strings of `joinpath(@__DIR__, "src", "gpu.jl")` make the path together.
        vec![Import::File(arguments.split('"').skip(1).step_by(2).collect::<Vec<_>>().join("/"))]
    } else {
        Vec::new()
    }
}

/// By how much a byte changes the number of open brackets.
pub(super) fn bracket_step(byte: u8) -> i32 {
    match byte {
        b'(' | b'[' | b'{' => 1,
        b')' | b']' | b'}' => -1,
        _ => 0,
    }
}

/// The length of the string with which `text` begins. One that is not closed ends with its line.
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr3(text[0], b'\\', b'\n', rest)) {
        if text[at + found] != b'\\' {
            return at + found + 1;
        }
        at += found + 2;
    }
    text.len()
}
