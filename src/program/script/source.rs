//! The text of a Python or Julia file: its code without comments, and what it imports.

use memchr::memmem::{self, Finder};

use crate::program::entry::Language;
use crate::program::shell::is_name_byte;

/// How many import statements of a file are read, how much of each, and how many of its names.
const IMPORT_LIMIT: usize = 500;
const IMPORT_LENGTH_LIMIT: usize = 4000;
const NAME_LIMIT: usize = 100;
/// How far before a line the head of its block is looked for.
const BLOCK_LIMIT: usize = 4000;

/// A file whose comments and triple-quoted strings have been blanked out. Its lines keep their numbers.
pub(super) struct Source {
    text: Vec<u8>,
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
            let up_to = |end: &[u8]| {
                let inside = &rest[end.len()..];
                let found = memchr::memchr_iter(end[0], inside).find(|&place| inside[place..].starts_with(end));
                found.map_or(rest.len(), |place| place + 2 * end.len())
            };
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
            blank_out(&mut text[start..at]);
        }
        Self { text, language }
    }

    pub(super) fn line_number(&self, place: usize) -> usize {
        1 + memchr::memchr_iter(b'\n', &self.text[..place]).count()
    }

    /// Where each line begins that holds one of `words`. A line that holds several is listed as often.
    pub(super) fn lines_with(&self, words: &[Finder<'_>]) -> Vec<usize> {
        let mut starts = Vec::new();
        for word in words {
            let mut at = 0;
            while let Some(found) = self.text.get(at..).and_then(|rest| word.find(rest)) {
                starts.push(at + memchr::memrchr(b'\n', &self.text[at..at + found]).map_or(0, |end| end + 1));
                at += found + self.line(at + found).len() + 1;
            }
        }
        starts
    }

    /// The text from `start` to the end of its line.
    pub(super) fn line(&self, start: usize) -> &[u8] {
        let rest = &self.text[start..];
        &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())]
    }

    /// The name of the function or class in which the line at `start` stands, if that is a helper for other files to use: this
    /// one defines others beside it, and does not use it.
    pub(super) fn helper_at(&self, start: usize) -> Option<&[u8]> {
        let is_outermost = |line: &&[u8]| line.first().is_some_and(|&byte| is_name_byte(byte));
        let up_to_line = &self.text[..start + self.line(start).len()];
        let name = defined_name(up_to_line.rsplit(|&byte| byte == b'\n').find(is_outermost)?)?;
        let has_others = self.text.split(|&byte| byte == b'\n').filter_map(defined_name).any(|other| other != name);
        (has_others && memmem::find_iter(&self.text, name).nth(1).is_none()).then_some(name)
    }

    pub(super) fn mentions(&self, name: &[u8]) -> bool {
        memmem::find(&self.text, name).is_some()
    }

    /// Whether the line at `start` runs only under a condition.
    pub(super) fn is_in_branch(&self, start: usize) -> bool {
        let indentation = |line: &[u8]| line.len() - line.trim_ascii_start().len();
        let own = indentation(self.line(start));
        let mut earlier = self.text[start.saturating_sub(BLOCK_LIMIT)..start].rsplit(|&byte| byte == b'\n');
        let Some(head) = earlier.find(|line| indentation(line) < own.min(line.len())) else { return false };
        // The last line of a condition that spans several is only its bracket.
        let heads: [&[u8]; 5] = [b"if", b"elif", b"else", b"except", b"):"];
        heads.iter().any(|word| head.trim_ascii_start().starts_with(word)) && memmem::find(head, b"__name__").is_none()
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
        let mut starts = self.lines_with(&Vec::from_iter(keywords.iter().map(Finder::new)));
        starts.sort_unstable();
        for start in starts.into_iter().take(IMPORT_LIMIT) {
            if start < end {
                continue;
            }
            let statement = self.statement(start, IMPORT_LENGTH_LIMIT);
            end = start + statement.len();
            let is_indented = statement.first().is_some_and(u8::is_ascii_whitespace);
            for part in String::from_utf8_lossy(statement).split(';') {
                imports.extend(imports_in(part.trim(), is_indented));
            }
        }
        imports
    }
}

fn defined_name(line: &[u8]) -> Option<&[u8]> {
    let rest = [&b"def "[..], b"class ", b"function "].iter().find_map(|head| line.strip_prefix(*head))?;
    Some(&rest[..rest.iter().take_while(|&&byte| is_name_byte(byte)).count()])
}

fn imports_in(statement: &str, is_indented: bool) -> Vec<Import> {
    // Each item of a list such as `(a as b, c)` or `CUDA: device!`.
    let items = |list: &str| -> Vec<String> {
        let name = |item: &str| {
            Some(item.split(|it: char| it.is_whitespace() || "()\\".contains(it)).find(|it| !it.is_empty())?.into())
        };
        list.split(':').next().unwrap_or_default().split(',').filter_map(name).take(NAME_LIMIT).collect()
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

/// Turns all but the ends of lines into blanks.
fn blank_out(mut text: &mut [u8]) {
    while let Some(end) = memchr::memchr(b'\n', text) {
        text[..end].fill(b' ');
        text = &mut text[end + 1..];
    }
    text.fill(b' ');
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
