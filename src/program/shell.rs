//! The simple commands in a shell's text. Nothing is run, and conditions and loops are read straight through.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Words that may stand before a command, and that change nothing in it.
const KEYWORDS: [&str; 12] =
    ["!", "{", "builtin", "command", "do", "elif", "else", "exec", "if", "then", "until", "while"];
/// The most bytes that one command's words may expand to. The rest of its words are dropped.
const EXPANSION_LIMIT: usize = 256 << 10;

/// One simple command, without its redirections.
#[derive(Debug)]
pub(super) struct Statement<'t> {
    /// The line on which it begins, from 1.
    pub line: usize,
    /// The `&&` or `||` that stands before it.
    pub chain: Option<Chain>,
    /// Whether `()` follows it, so that it is the head of a function.
    pub has_parentheses: bool,
    words: Vec<Vec<Part<'t>>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Chain {
    And,
    Or,
}

#[derive(Debug)]
enum Part<'t> {
    Text(&'t [u8]),
    /// Such as `$1`, `${NAME:-x}` or `$(date)`.
    Expansion {
        written: &'t [u8],
        is_quoted: bool,
    },
}

/// What expansions stand for. One whose value is not known stays as it is written.
pub(super) struct Scope<'a> {
    /// `$0`, `$1` and so on.
    pub parameters: &'a [OsString],
    /// The value of any other expansion, from its text.
    pub other: &'a dyn Fn(&str) -> Option<OsString>,
}

pub(super) fn statements(text: &[u8]) -> impl Iterator<Item = Statement<'_>> {
    let mut lexer = Lexer { text, at: 0, counted: 0, line: 1, here_documents: Vec::new() };
    std::iter::from_fn(move || lexer.statement())
}

/// The name and the value in a word such as `NAME=VALUE`.
pub(super) fn assignment(word: &OsStr) -> Option<(&str, &OsStr)> {
    let word = word.as_bytes();
    let (name, rest) = word.split_at(word.iter().position(|&byte| !is_name_byte(byte))?);
    let value = rest.strip_prefix(b"=").filter(|_| !name.is_empty())?;
    Some((str::from_utf8(name).ok()?, OsStr::from_bytes(value)))
}

/// The name in `$NAME` or `${NAME}`, and whatever follows it inside the braces.
pub(super) fn parameter(written: &str) -> Option<(&str, &str)> {
    let inside = written.strip_prefix('$')?;
    let inside = inside.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(inside);
    let length = match inside.as_bytes() {
        [b'@' | b'*', ..] => 1,
        bytes => bytes.iter().take_while(|&&byte| is_name_byte(byte)).count(),
    };
    (length > 0).then(|| inside.split_at(length))
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

impl Statement<'_> {
    /// Whether `keyword` is among those that stand before the command.
    pub(super) fn has_keyword(&self, keyword: &str) -> bool {
        let as_keyword = |parts: &Vec<Part<'_>>| {
            KEYWORDS.into_iter().find(|it| matches!(parts[..], [Part::Text(text)] if text == it.as_bytes()))
        };
        self.words.iter().map_while(as_keyword).any(|it| it == keyword)
    }

    /// Its words as the command gets them, without leading keywords such as `then` and `exec`.
    pub(super) fn expand(&self, scope: &Scope<'_>) -> Vec<OsString> {
        let mut words = Vec::new();
        let mut room = EXPANSION_LIMIT;
        for parts in &self.words {
            if expand_word(parts, scope, &mut room, &mut words).is_none() {
                break;
            }
        }
        let keywords = words.iter().take_while(|&word| KEYWORDS.iter().any(|keyword| word == keyword)).count();
        words.split_off(keywords)
    }
}

/// Adds the words that `parts` become. Returns `None` once there is no `room` left.
fn expand_word(parts: &[Part<'_>], scope: &Scope<'_>, room: &mut usize, words: &mut Vec<OsString>) -> Option<()> {
    let is_assignment = matches!(parts, [Part::Text(start), ..] if assignment(OsStr::from_bytes(start)).is_some());
    let mut current: Option<Vec<u8>> = None;
    for part in parts {
        let fields = match *part {
            Part::Text(text) => vec![text.to_vec()],
            Part::Expansion { written, is_quoted } => match scope.values(&String::from_utf8_lossy(written)) {
                None => vec![written.to_vec()],
                Some(values) if is_assignment => vec![values.join(OsStr::new(" ")).into_vec()],
                Some(values) if is_quoted => values.into_iter().map(OsString::into_vec).collect(),
                Some(values) => {
                    let fields = values.iter().flat_map(|value| value.as_bytes().split(u8::is_ascii_whitespace));
                    fields.filter(|field| !field.is_empty()).map(<[u8]>::to_vec).collect()
                }
            },
        };
        for (place, field) in fields.into_iter().enumerate() {
            *room = room.checked_sub(field.len() + 1)?;
            if place > 0 {
                words.extend(current.take().map(OsString::from_vec));
            }
            current.get_or_insert_default().extend(field);
        }
    }
    words.extend(current.map(OsString::from_vec));
    Some(())
}

impl Scope<'_> {
    fn values(&self, written: &str) -> Option<Vec<OsString>> {
        let from = |first: usize| self.parameters.get(first..).unwrap_or_default().to_vec();
        let positional = match parameter(written) {
            Some(("@" | "*", "")) => Some(from(1)),
            Some(("@" | "*", slice)) => slice.strip_prefix(':').and_then(|first| first.parse().ok()).map(from),
            Some((number, rest)) if rest.is_empty() || rest.starts_with(":-") || rest.starts_with(":?") => {
                number.parse().ok().and_then(|place: usize| Some(vec![self.parameters.get(place)?.clone()]))
            }
            _ => None,
        };
        positional.or_else(|| Some(vec![(self.other)(written)?]))
    }
}

struct Lexer<'t> {
    text: &'t [u8],
    at: usize,
    /// The byte at `counted` is on `line`.
    counted: usize,
    line: usize,
    /// The words that will end the here-documents which begin on the next line.
    here_documents: Vec<Vec<u8>>,
}

impl<'t> Lexer<'t> {
    fn rest(&self) -> &'t [u8] {
        &self.text[self.at..]
    }

    fn take(&mut self, length: usize) -> &'t [u8] {
        let taken = &self.rest()[..length.min(self.rest().len())];
        self.at += taken.len();
        taken
    }

    fn take_while(&mut self, goes_on: impl Fn(u8) -> bool) -> &'t [u8] {
        self.take(self.rest().iter().take_while(|&&byte| goes_on(byte)).count())
    }

    fn statement(&mut self) -> Option<Statement<'t>> {
        let mut statement = Statement { line: 0, chain: None, has_parentheses: false, words: Vec::new() };
        loop {
            match self.rest() {
                [] => return (!statement.words.is_empty()).then_some(statement),
                [b' ' | b'\t' | b'\r', ..] => self.at += 1,
                [b'\\', b'\n', ..] => self.at += 2,
                [b'\\', b'\r', b'\n', ..] => self.at += 3,
                [b'#', ..] => _ = self.take_while(|byte| byte != b'\n'),
                [b'(', b'(', ..] => _ = self.take(self.bracketed(0, b'(', b')')),
                [b'<' | b'>', ..] | [b'&', b'>', ..] | [b'0'..=b'9', b'<' | b'>', ..] => self.skip_redirection(),
                [b'(', b')', ..] if !statement.words.is_empty() => {
                    self.at += 2;
                    return Some(Statement { has_parentheses: true, ..statement });
                }
                [b'&', b'&', ..] | [b'|', b'|', ..] if !statement.words.is_empty() => return Some(statement),
                [operator @ b'&', b'&', ..] | [operator @ b'|', b'|', ..] => {
                    statement.chain = Some(if *operator == b'&' { Chain::And } else { Chain::Or });
                    self.at += 2;
                }
                [b';' | b'&' | b'|' | b'(' | b')' | b'\n', ..] => {
                    if self.take(1) == b"\n" {
                        self.skip_here_documents();
                    }
                    if !statement.words.is_empty() {
                        return Some(statement);
                    }
                }
                _ => {
                    if statement.words.is_empty() {
                        self.line += memchr::memchr_iter(b'\n', &self.text[self.counted..self.at]).count();
                        self.counted = self.at;
                        statement.line = self.line;
                    }
                    statement.words.push(self.word());
                }
            }
        }
    }

    fn word(&mut self) -> Vec<Part<'t>> {
        let mut parts = Vec::new();
        let mut is_quoted = false;
        loop {
            let part = match self.rest() {
                [] => return parts,
                [b'"', b'"', ..] if !is_quoted => Part::Text(&self.take(2)[..0]),
                [b'"', ..] => {
                    self.at += 1;
                    is_quoted = !is_quoted;
                    continue;
                }
                [b'\\', b'\n', ..] => {
                    self.at += 2;
                    continue;
                }
                [b'\\', next, ..] if !is_quoted || b"$`\"\\".contains(next) => Part::Text(&self.take(2)[1..]),
                [b'$' | b'`', ..] => Part::Expansion { written: self.take(self.expansion_length()), is_quoted },
                [b'\\', ..] => Part::Text(self.take(1)),
                _ if is_quoted => Part::Text(self.take_while(|byte| !b"\"\\$`".contains(&byte))),
                [b'\'', ..] => {
                    self.at += 1;
                    let text = self.take_while(|byte| byte != b'\'');
                    self.take(1);
                    Part::Text(text)
                }
                // An array, as in `GPUS=(3 2 1 0)`.
                [b'(', ..] if self.text[..self.at].ends_with(b"=") => {
                    Part::Text(self.take(self.bracketed(0, b'(', b')')))
                }
                [byte, ..] if ends_word(*byte) => return parts,
                _ => Part::Text(self.take_while(|byte| !ends_word(byte) && !b"\"'\\$`".contains(&byte))),
            };
            parts.push(part);
        }
    }

    fn expansion_length(&self) -> usize {
        match self.rest() {
            [b'`', inside @ ..] => 2 + inside.iter().take_while(|&&byte| byte != b'`').count(),
            [_, b'(', ..] => self.bracketed(1, b'(', b')'),
            [_, b'{', ..] => self.bracketed(1, b'{', b'}'),
            [_, b'@' | b'*' | b'#' | b'$' | b'?' | b'!' | b'0'..=b'9', ..] => 2,
            rest => 1 + rest[1..].iter().take_while(|&&byte| is_name_byte(byte)).count(),
        }
    }

    /// The length of the text up to the bracket that closes the one at `start`.
    fn bracketed(&self, start: usize, open: u8, close: u8) -> usize {
        let mut depth = 0;
        for (place, &byte) in self.rest().iter().enumerate().skip(start) {
            depth += i32::from(byte == open) - i32::from(byte == close);
            if depth == 0 {
                return place + 1;
            }
        }
        self.rest().len()
    }

    fn skip_redirection(&mut self) {
        self.take_while(|byte| byte.is_ascii_digit());
        let operator = self.take_while(|byte| b"<>&-".contains(&byte));
        self.take_while(|byte| byte == b' ' || byte == b'\t');
        if self.rest().starts_with(b"(") {
            self.take(self.bracketed(0, b'(', b')'));
        } else if operator == b"<<" || operator == b"<<-" {
            let text_of = |part| match part {
                Part::Text(text) | Part::Expansion { written: text, .. } => text,
            };
            let end = self.word().into_iter().flat_map(text_of).copied().collect();
            self.here_documents.push(end);
        } else if !operator.ends_with(b"-") {
            self.word();
        }
    }

    fn skip_here_documents(&mut self) {
        for end in std::mem::take(&mut self.here_documents) {
            while !self.rest().is_empty() {
                let line = self.take_while(|byte| byte != b'\n');
                self.take(1);
                if line.trim_ascii() == end {
                    break;
                }
            }
        }
    }
}

fn ends_word(byte: u8) -> bool {
    b" \t\r\n;&|()<>".contains(&byte)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::text::join;
    use crate::testing::seeded;

    fn commands(text: &[u8]) -> Vec<(usize, Vec<OsString>)> {
        let other = &|written: &str| (parameter(written) == Some(("TWO", ""))).then(|| "x y".into());
        let scope = Scope { parameters: &["zero".into(), "a b".into(), "c".into()], other };
        statements(text).map(|statement| (statement.line, statement.expand(&scope))).collect()
    }

    /// The expected commands are separated by semicolons, and their words by commas.
    #[test]
    fn text_is_split_as_a_shell_splits_it() {
        for (text, expected) in [
            ("a b; c && d | e &", "1:a,b; 1:c; 1:d; 1:e"),
            ("# it's a comment\na \\\n b # c\r\n\nd#e", "2:a,b; 5:d#e"),
            ("a >log 2>&1 b </dev/null &>>all 3>&- c < <(d e)", "1:a,b,c"),
            ("if ! a; then exec b; fi", "1:a; 1:b; 1:fi"),
            ("cat <<-'END' >f\n\tit's A=1\n\tEND\nb <<< c", "1:cat; 4:b"),
            ("(( 1 << 2 ))\na", "2:a"),
            ("A=(1 2) B=$TWO c $TWO \"$TWO\" '$TWO' \"\"", "1:A=(1 2),B=x y,c,x,y,x y,$TWO,"),
            ("\"$@\" $1 ${2}.py \"${@:2}\" $0 $3", "1:a b,c,a,b,c.py,c,zero,$3"),
            ("a $(b \"c;d\" | e) `f g` ${H:-i j}", "1:a,$(b \"c;d\" | e),`f g`,${H:-i j}"),
            ("case $X in 0) a;; *) b;; esac", "1:case,$X,in,0; 1:a; 1:*; 1:b; 1:esac"),
        ] {
            let in_short =
                |(line, words): &(usize, Vec<OsString>)| format!("{line}:{}", words.join(",".as_ref()).display());
            assert_eq!(join(commands(text.as_bytes()).iter().map(in_short), "; "), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_quoted_command_is_one_command_with_the_same_words(words in prop::collection::vec("[a-c;&|()$`'\" \\\\\n>é]{1,6}", 1..5)) {
            let text = shlex::try_join(words.iter().map(String::as_str)).unwrap();
            prop_assert_eq!(commands(text.as_bytes()), [(1, Vec::from_iter(words.iter().map(OsString::from)))], "{}", text);
        }

        #[test]
        fn any_text_comes_to_an_end_within_its_lines(text in "[a1=;&|(){}$@:`'\" \\\\\r\n<>#é-]{0,40}") {
            let lines = text.split('\n').count();
            prop_assert!(commands(text.as_bytes()).iter().all(|(line, _)| (1..=lines).contains(line)));
        }
    }
}
