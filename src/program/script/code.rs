//! The signs in one file of Python or Julia.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::GpuChoice;
use super::signs::{SIGNS, has, is_in_name, names};
use super::source::{Import, Source, bracket_step};

/// No more of a statement is looked at.
const STATEMENT_LIMIT: usize = 1000;
/// How far before a line the head of its block is looked for.
const BLOCK_LIMIT: usize = 4000;

/// What one file shows.
#[derive(Default)]
pub(super) struct Shown {
    /// Its strongest sign, and the line of that.
    pub sign: Option<(GpuChoice, usize)>,
    /// Whether its rank may be a default or a worker's, and whether it asks a launcher for its rank.
    pub has_other_origin: bool,
    pub asks_launcher: bool,
}

/// What a pattern means. signs.toml describes each.
#[derive(Clone, Copy)]
enum Meaning {
    Selects,
    Names,
    SetsList,
    SetsLocalRank,
    Remark,
    OtherOrigin,
    LauncherRank,
    /// A call of the library with this number, and an argument with which that takes device 0.
    Call(usize),
    Unless(usize),
}

/// What a variable was last seen to hold.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    Rank,
    Zero,
}

pub(super) struct Searcher {
    patterns: AhoCorasick,
    meanings: Vec<Meaning>,
}

impl Searcher {
    /// `gpu_variables` are those that filter this node's GPUs.
    pub(super) fn new(gpu_variables: &[&str]) -> Self {
        let code = &SIGNS.code;
        let lists = gpu_variables.iter().map(|name| format!("[\"{}\"]=", name.to_ascii_lowercase())).collect();
        let mut groups = vec![
            (&code.selects, Meaning::Selects),
            (&code.names, Meaning::Names),
            (&lists, Meaning::SetsList),
            (&code.sets_local_rank, Meaning::SetsLocalRank),
            (&code.remarks, Meaning::Remark),
            (&code.other_origins, Meaning::OtherOrigin),
            (&code.launcher_ranks, Meaning::LauncherRank),
        ];
        for (number, library) in SIGNS.library.iter().enumerate() {
            groups.extend([(&library.calls, Meaning::Call(number)), (&library.unless, Meaning::Unless(number))]);
        }
        let all = groups.iter().flat_map(|&(patterns, meaning)| patterns.iter().map(move |it| (it, meaning)));
        let (patterns, meanings): (Vec<_>, _) = all.unzip();
        // This kind is the quickest to build, and few lines are searched.
        let patterns = AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(patterns);
        Self { patterns: patterns.expect("the patterns are few and short"), meanings }
    }

    pub(super) fn search(&self, source: &Source, imports: &[Import]) -> Shown {
        let imports_any = |modules: &[String]| imports.iter().filter_map(Import::package).any(|it| has(modules, it));
        let mut search = Search {
            searcher: self,
            source,
            libraries: SIGNS.library.iter().map(|library| imports_any(&library.modules)).collect(),
            values: HashMap::new(),
            sign: None,
            shown: Shown { asks_launcher: imports_any(&SIGNS.modules.launcher_ranks), ..Shown::default() },
        };
        for start in Source::lines_with(&source.text.to_ascii_lowercase(), &SIGNS.code.hints) {
            search.line(start);
        }
        let sign = search.sign.map(|(choice, start)| (choice, source.line_number(start)));
        Shown { sign, ..search.shown }
    }
}

struct Search<'a> {
    searcher: &'a Searcher,
    source: &'a Source,
    /// Whether the file imports each of the libraries.
    libraries: Vec<bool>,
    /// By the last part of each variable's name.
    values: HashMap<String, Value>,
    /// The strongest sign so far, and where its line begins.
    sign: Option<(GpuChoice, usize)>,
    shown: Shown,
}

impl Search<'_> {
    fn line(&mut self, start: usize) {
        let text = &compact(self.source.statement(start, STATEMENT_LIMIT));
        if ["def ", "class ", "function "].iter().any(|head| text.starts_with(head)) {
            // Its parameters may hold anything.
            for (name, _) in names(text) {
                self.values.remove(name);
            }
            return;
        }
        let found = self.searcher.patterns.find_overlapping_iter(text);
        let found = found.map(|it| (self.searcher.meanings[it.pattern()], it.span()));
        let mut is_remark = false;
        for (meaning, span) in found {
            let rest = &text[span.end..];
            let is_in_string = text[..span.start].matches('"').count() % 2 == 1;
            let choice = match meaning {
                Meaning::Remark => {
                    is_remark = true;
                    None
                }
                Meaning::OtherOrigin => {
                    self.shown.has_other_origin = true;
                    None
                }
                Meaning::LauncherRank => {
                    self.shown.asks_launcher = true;
                    None
                }
                // That `=` is the first of `==`.
                _ if is_remark || rest.starts_with('=') => None,
                // `devices = 1` in a branch of its own is for a run without GPUs.
                Meaning::Unless(_) if rest.is_empty() && self.is_in_branch(start) => None,
                _ if is_in_string => None,
                _ => self.choice(meaning, rest, start),
            };
            if choice > self.sign.map(|(best, _)| best) {
                self.sign = choice.map(|choice| (choice, start));
            }
        }
        self.note_assignment(text, start);
    }

    /// What a pattern shows, from the `rest` of its statement.
    fn choice(&mut self, meaning: Meaning, rest: &str, start: usize) -> Option<GpuChoice> {
        let (value, by_rank) = match meaning {
            Meaning::Selects => (self.value(expression(rest, ""), true), GpuChoice::ByRank),
            Meaning::Names => (self.value(expression(rest, ","), false), GpuChoice::ByRank),
            // In a branch, it may be only a default for where no list is set.
            Meaning::SetsList if !self.is_in_branch(start) => (self.value(rest, false), GpuChoice::ListByRank),
            Meaning::SetsLocalRank => {
                return (self.value(rest, false) == Some(Value::Zero)).then_some(GpuChoice::DeviceZero);
            }
            Meaning::Call(library) if self.libraries[library] => {
                self.shown.asks_launcher = true;
                return Some(GpuChoice::ByRank);
            }
            Meaning::Unless(library) if self.libraries[library] && expression(rest, ",").is_empty() => {
                return Some(GpuChoice::DeviceZero);
            }
            _ => return None,
        };
        Some(if value? == Value::Rank { by_rank } else { GpuChoice::DeviceZero })
    }

    /// What an expression comes to. Unless it `may_call` anything, a rank that goes into an unknown function is lost.
    fn value(&self, expression: &str, may_call: bool) -> Option<Value> {
        let is_zero =
            |zero: &String| expression.strip_prefix(zero).is_some_and(|rest| rest.is_empty() || zero.ends_with('"'));
        if SIGNS.code.zero.iter().any(is_zero) {
            return Some(Value::Zero);
        }
        let mut value = None;
        // A rank in a condition only decides between other values.
        for (name, after) in names(expression).take_while(|&(name, _)| name != "if") {
            let is_call = after.starts_with('(');
            // A name in quotes is one of the environment.
            let is_variable = !is_call && !after.starts_with('"');
            match self.values.get(name).filter(|_| is_variable) {
                Some(Value::Zero) if SIGNS.is_rank(name) => return Some(Value::Zero),
                _ if after.starts_with("==") || after.starts_with("!=") => return None,
                Some(Value::Rank) => value = Some(Value::Rank),
                _ if SIGNS.is_rank(name) => value = Some(Value::Rank),
                _ if is_call && !may_call && !has(&SIGNS.code.conversions, name) => return None,
                _ => {}
            }
        }
        value
    }

    /// Keeps track of `NAME = EXPRESSION`.
    fn note_assignment(&mut self, text: &str, start: usize) {
        let text = ["const ", "global ", "local "].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(text);
        let Some((targets, rest)) = text.split_once('=') else { return };
        // A line that ends in a comma is an argument of a call.
        if !targets.chars().all(|it| is_in_name(it) || ".,".contains(it))
            || rest.starts_with('=')
            || rest.ends_with(',')
        {
            return;
        }
        let value = if targets.contains(',') { None } else { self.value(rest, false) };
        for name in targets.split(',').filter_map(|target| target.rsplit('.').next()) {
            let was_rank = self.values.get(name) == Some(&Value::Rank);
            match value {
                // That is the rank of a run with one process.
                Some(Value::Zero) if was_rank && self.is_in_branch(start) => {}
                Some(value) => _ = self.values.insert(name.into(), value),
                None if was_rank && self.is_in_branch(start) => {}
                None => _ = self.values.remove(name),
            }
        }
    }

    /// Whether the line at `start` runs only under a condition.
    fn is_in_branch(&self, start: usize) -> bool {
        let indentation = |line: &[u8]| line.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        let own = indentation(self.source.statement(start, STATEMENT_LIMIT));
        let earlier = self.source.text[start.saturating_sub(BLOCK_LIMIT)..start].rsplit(|&byte| byte == b'\n');
        let mut heads = earlier.filter(|line| indentation(line) < own.min(line.len()));
        let Some(head) = heads.next().map(compact) else { return false };
        // The last line of a condition that spans several begins with a bracket.
        let is_branch = ["if", "elif", "else", "except"].iter().any(|word| head.starts_with(word)) || head == "):";
        is_branch && !head.contains("__name__")
    }
}

/// The text in lower case, with one kind of quote, and with a blank only between two words.
fn compact(text: &[u8]) -> String {
    let mut compacted = String::with_capacity(text.len());
    let mut is_after_blank = false;
    for &byte in text.iter().filter(|&&byte| byte != b'\\') {
        let character = match byte {
            b'\'' => '"',
            0x80.. => '_',
            _ => char::from(byte.to_ascii_lowercase()),
        };
        if !byte.is_ascii_whitespace() {
            if is_after_blank && is_in_name(character) && compacted.ends_with(is_in_name) {
                compacted.push(' ');
            }
            compacted.push(character);
        }
        is_after_blank = byte.is_ascii_whitespace();
    }
    compacted
}

/// `text` up to the bracket that closes an earlier one, or up to one of `ends` outside any brackets.
fn expression<'t>(text: &'t str, ends: &str) -> &'t str {
    let mut depth = 0;
    let is_end = |byte: u8| {
        depth += bracket_step(byte);
        depth < 0 || depth == 0 && ends.as_bytes().contains(&byte)
    };
    &text[..text.bytes().position(is_end).unwrap_or(text.len())]
}
