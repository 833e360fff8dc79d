//! The signs in one file of Python or Julia.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use memchr::memmem::Finder;

use super::GpuChoice;
use super::lists::is_first_of_own;
use super::signs::{self, LIBRARIES, code, hints, is_rank, names_in};
use super::source::{Import, Source, bracket_step};
use crate::program::shell::is_name_byte;

/// No more of a statement is looked at.
const STATEMENT_LIMIT: usize = 1000;
const SIGN_LIMIT: usize = 8;

/// What one file shows.
#[derive(Default)]
pub(super) struct Shown {
    /// Its first few signs of each kind.
    pub signs: Vec<SignInFile>,
    /// A GPU variable that it sets to a constant, that list, and the line.
    pub list: Option<(&'static str, String, usize)>,
    /// Whether its rank may be a default or a worker's, and whether the launcher's is seen to reach it.
    pub has_other_origin: bool,
    pub has_launchers_rank: bool,
}

pub(super) struct SignInFile {
    pub choice: GpuChoice,
    pub line: usize,
    /// The function or class in which it stands, if only another file could use that.
    pub helper: Option<Vec<u8>>,
}

/// What a pattern means. signs.toml describes each.
#[derive(Clone, Copy)]
enum Meaning {
    Selects,
    Names,
    SetsList(&'static str),
    SetsLocalRank,
    OneGpu,
    Remark,
    OtherOrigin,
    LaunchersLocalRank,
    /// A call of the library with this number, and an argument with which that takes device 0.
    Call(usize),
    Unless(usize),
}

/// What an expression comes to. After a branch, a variable has the greater of its values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    Zero,
    /// A rank in the whole job, under a name that is not a rank's. It is a device only modulo a number of GPUs.
    Number,
    /// As far as its name tells.
    Rank,
    LaunchersRank,
}

pub(super) struct Searcher<'a> {
    gpu_variables: &'a [&'static str],
    patterns: AhoCorasick,
    meanings: Vec<Meaning>,
    rank_hints: Vec<Finder<'static>>,
    device_hints: Vec<Finder<'static>>,
}

fn finders(words: &[&'static str]) -> Vec<Finder<'static>> {
    words.iter().map(|&word| Finder::new(word)).collect()
}

impl<'a> Searcher<'a> {
    /// `gpu_variables` are those that filter this node's GPUs.
    pub(super) fn new(gpu_variables: &'a [&'static str]) -> Self {
        let mut groups = vec![
            (code::SELECTS, Meaning::Selects),
            (code::NAMES, Meaning::Names),
            (code::SETS_LOCAL_RANK, Meaning::SetsLocalRank),
            (code::ONE_GPU, Meaning::OneGpu),
            (code::REMARKS, Meaning::Remark),
            (code::OTHER_ORIGINS, Meaning::OtherOrigin),
            (code::LAUNCHERS_LOCAL_RANKS, Meaning::LaunchersLocalRank),
        ];
        for (number, library) in LIBRARIES.iter().enumerate() {
            groups.extend([(library.calls, Meaning::Call(number)), (library.unless, Meaning::Unless(number))]);
        }
        let listed =
            groups.iter().flat_map(|&(patterns, meaning)| patterns.iter().map(move |&it| (it.into(), meaning)));
        let sets_list =
            |&name: &&'static str| (format!("environ[\"{}\"]=", name.to_lowercase()), Meaning::SetsList(name));
        let (patterns, meanings): (Vec<String>, _) = listed.chain(gpu_variables.iter().map(sets_list)).unzip();
        // This kind is the quickest to build, and few lines are searched.
        let patterns = AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(patterns);
        Self {
            gpu_variables,
            patterns: patterns.expect("the patterns are few and short"),
            meanings,
            rank_hints: finders(hints::RANK),
            device_hints: finders(hints::DEVICE),
        }
    }

    pub(super) fn search(&self, source: &Source, imports: &[Import]) -> Shown {
        let imports_any = |modules: &[&str]| imports.iter().filter_map(Import::package).any(|it| modules.contains(&it));
        let mut search = Search {
            searcher: self,
            source,
            imports,
            libraries: LIBRARIES.iter().map(|library| imports_any(library.modules)).collect(),
            values: BTreeMap::new(),
            shown: Shown { has_launchers_rank: imports_any(signs::modules::LAUNCHERS_LOCAL_RANKS), ..Shown::default() },
        };
        let mut starts = source.lines_with(&self.rank_hints);
        let mut of_devices = source.lines_with(&self.device_hints);
        if starts.is_empty() {
            // Without a rank, only a constant can select a device.
            let may_have_constant = |line: &[u8]| {
                line.contains(&b'0')
                    || line.trim_ascii_end().ends_with(b"(")
                    || line.contains(&b':') && line.contains(&b'1')
            };
            of_devices.retain(|&start| may_have_constant(source.line(start)));
        } else {
            starts.extend(source.lines_with(&finders(hints::VARIABLE)));
        }
        starts.extend(of_devices);
        for (library, _) in LIBRARIES.iter().zip(&search.libraries).filter(|&(_, &is_imported)| is_imported) {
            starts.extend(source.lines_with(&finders(library.hints)));
        }
        starts.sort_unstable();
        starts.dedup();
        starts.into_iter().for_each(|start| search.line(start));
        search.shown
    }
}

struct Search<'a> {
    searcher: &'a Searcher<'a>,
    source: &'a Source,
    imports: &'a [Import],
    /// Whether the file imports each of the libraries.
    libraries: Vec<bool>,
    /// By the last part of each variable's name.
    values: BTreeMap<String, Value>,
    shown: Shown,
}

/// A pattern that was found in the statement whose line begins at `start`.
struct Found<'t> {
    start: usize,
    before: &'t str,
    pattern: &'t str,
    after: &'t str,
}

impl Search<'_> {
    fn line(&mut self, start: usize) {
        let text = &compact(self.source.statement(start, STATEMENT_LIMIT));
        if ["def ", "class ", "function "].iter().any(|head| text.starts_with(head)) {
            // Its parameters may hold anything.
            names_in(text).for_each(|(name, _)| _ = self.values.remove(name));
            return;
        }
        let mut is_remark = false;
        for found in self.searcher.patterns.find_overlapping_iter(text) {
            let (before, pattern, after) = (&text[..found.start()], &text[found.range()], &text[found.end()..]);
            let is_in_string = before.matches('"').count() % 2 == 1;
            match self.searcher.meanings[found.pattern()] {
                Meaning::Remark => is_remark = true,
                Meaning::OtherOrigin => self.shown.has_other_origin = true,
                Meaning::LaunchersLocalRank => self.shown.has_launchers_rank = true,
                // That `=` is the first of `==`.
                _ if is_remark || is_in_string || after.starts_with('=') => {}
                meaning => {
                    if let Some(choice) = self.choice(meaning, &Found { start, before, pattern, after }) {
                        self.add_sign(choice, start);
                    }
                }
            }
        }
        self.note_assignment(text, start);
    }

    fn add_sign(&mut self, choice: GpuChoice, start: usize) {
        if self.shown.signs.iter().filter(|sign| sign.choice == choice).count() < SIGN_LIMIT {
            // Device 0 counts even in a helper that nothing uses, as that errs safely.
            let helper = (choice != GpuChoice::DeviceZero).then(|| self.source.helper_at(start)).flatten();
            self.shown.signs.push(SignInFile {
                choice,
                line: self.source.line_number(start),
                helper: helper.map(Vec::from),
            });
        }
    }

    fn choice(&mut self, meaning: Meaning, found: &Found<'_>) -> Option<GpuChoice> {
        let &Found { start, before, pattern, after } = found;
        let value = match meaning {
            Meaning::Selects => self.value(expression(after, ""), true),
            Meaning::Names if pattern.ends_with('=') && !is_plain_setting(found) => None,
            Meaning::Names => self.value(expression(after, ","), false),
            Meaning::SetsList(variable) => return self.set_list(variable, found),
            Meaning::SetsLocalRank => {
                let zero = self.value(after, false).filter(|&value| value == Value::Zero);
                self.shown.has_launchers_rank |= zero.is_none();
                zero
            }
            Meaning::OneGpu if expression(after, ",").is_empty() => Some(Value::Zero),
            Meaning::Call(library) if self.is_call_of(library, found) => Some(Value::LaunchersRank),
            // `devices = 1` in a branch of its own is for a run without GPUs.
            Meaning::Unless(_) if after.is_empty() && self.source.is_in_branch(start) => None,
            Meaning::Unless(library) if self.libraries[library] && expression(after, ",").is_empty() => {
                Some(Value::Zero)
            }
            _ => None,
        }?;
        self.shown.has_launchers_rank |= value == Value::LaunchersRank;
        Some(if value == Value::Zero { GpuChoice::DeviceZero } else { GpuChoice::ByRank })
    }

    fn set_list(&mut self, variable: &'static str, &Found { start, after, .. }: &Found<'_>) -> Option<GpuChoice> {
        // In a branch, it may be only a default for where no list is set.
        if self.source.is_in_branch(start) {
            return None;
        }
        let list = after.trim_matches('"');
        let is_constant = !list.is_empty() && list.bytes().all(|byte| byte.is_ascii_digit() || byte == b',');
        if is_constant && !is_first_of_own(self.searcher.gpu_variables, variable, list) {
            self.shown.list.get_or_insert_with(|| (variable, list.into(), self.source.line_number(start)));
        }
        match self.value(after, false)? {
            Value::Zero => Some(GpuChoice::DeviceZero),
            Value::Number | Value::Rank => None,
            Value::LaunchersRank => {
                self.shown.has_launchers_rank = true;
                Some(GpuChoice::ListByRank)
            }
        }
    }

    /// Whether the file imports the library, and has not taken the name that it calls from another.
    fn is_call_of(&self, library: usize, Found { before, pattern, .. }: &Found<'_>) -> bool {
        let is_from_another = |import: &Import| {
            let (Import::Module { names, .. }, Some(package)) = (import, import.package()) else { return false };
            signs::modules::LIBRARIES.contains(&package)
                && !LIBRARIES[library].modules.contains(&package)
                && names.iter().any(|name| name.to_lowercase().ends_with(pattern.trim_end_matches('(')))
        };
        self.libraries[library] && (before.ends_with('.') || !self.imports.iter().any(is_from_another))
    }

    /// Unless the `expression` `may_call` anything, a rank that goes into an unknown function is lost.
    fn value(&self, expression: &str, may_call: bool) -> Option<Value> {
        // After a string that is complete, as in `"cuda:0" if ...`, anything may follow.
        let is_zero =
            |zero: &&str| expression.strip_prefix(zero).is_some_and(|rest| rest.is_empty() || zero.ends_with('"'));
        if code::ZERO.iter().any(is_zero) {
            return Some(Value::Zero);
        }
        let mut value = None;
        // A rank in a condition only decides between other values.
        for (name, after) in names_in(expression).take_while(|&(name, _)| name != "if") {
            let is_call = after.starts_with('(');
            // A name in quotes is one of the environment.
            let held = self.values.get(name).copied().filter(|_| !is_call && !after.starts_with('"'));
            match held {
                Some(Value::Zero) if is_rank(name) => return held,
                _ if after.starts_with("==") || after.starts_with("!=") => return None,
                Some(Value::Number) if expression.contains('%') => value = value.max(Some(Value::Rank)),
                Some(Value::Rank | Value::LaunchersRank) => value = value.max(held),
                _ if is_rank(name) => value = value.max(Some(Value::Rank)),
                _ if is_call && !may_call && !code::CONVERSIONS.contains(&name) => return None,
                _ => {}
            }
            let modulus = after.trim_start_matches(['(', ')', ']', '"']).strip_prefix('%');
            if value.is_some() && modulus.is_some_and(|modulus| !is_count(modulus)) {
                return None;
            }
        }
        let mut launchers = code::LAUNCHERS_LOCAL_RANKS.iter().chain(code::LAUNCHERS_RANKS);
        value.map(|value| if launchers.any(|rank| expression.contains(rank)) { Value::LaunchersRank } else { value })
    }

    /// Whether the rank in `expression` is seen to be a local one, there or when it was given another name.
    fn is_local(&self, expression: &str) -> bool {
        let is_renamed = |name| !is_rank(name) && self.values.get(name) > Some(&Value::Number);
        code::LOCAL.iter().any(|word| expression.contains(word))
            || names_in(expression).any(|(name, _)| is_renamed(name))
    }

    /// Keeps track of `NAME = EXPRESSION` and `NAME: TYPE = EXPRESSION`.
    fn note_assignment(&mut self, text: &str, start: usize) {
        let text = ["const ", "global ", "local "].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(text);
        let Some((head, rest)) = text.split_once('=') else { return };
        let targets = head.split(':').next().unwrap_or(head);
        // A line that ends in a comma is an argument of a call.
        if !is_target(targets) || rest.starts_with('=') || rest.ends_with(',') {
            return;
        }
        let value = if targets.contains(',') { None } else { self.value(rest, false) };
        for name in targets.split(',').filter_map(|target| target.rsplit('.').next()) {
            let is_renamed = value > Some(Value::Zero) && !is_rank(name) && !self.is_local(rest);
            let value = if is_renamed { Some(Value::Number) } else { value };
            let earlier = self.values.get(name).copied();
            // In a branch, 0 is the rank of a run with one process.
            let keeps_rank = earlier > Some(Value::Zero) && value < earlier && self.source.is_in_branch(start);
            match value {
                _ if keeps_rank => {}
                Some(value) => _ = self.values.insert(name.into(), value),
                None => _ = self.values.remove(name),
            }
        }
    }
}

/// Whether `device=` is an argument of a call, or a variable that is plainly given a value. Any other variable counts only once it
/// is seen to be used.
fn is_plain_setting(Found { before, after, .. }: &Found<'_>) -> bool {
    let ends_other_name = before.bytes().last().is_some_and(is_name_byte);
    let is_argument = !is_target(before) || after.ends_with(',');
    !ends_other_name && (is_argument || !before.contains(',') && !after.contains('('))
}

/// Whether `text` begins with what looks like a number of GPUs. Modulo anything else, which may be 1, every rank could come to 0.
fn is_count(text: &str) -> bool {
    let text = expression(text, ",");
    match names_in(text).next().map(|(name, _)| name.parse::<usize>()) {
        Some(Ok(number)) => number > 1,
        _ => code::COUNTS.iter().any(|word| text.contains(word)),
    }
}

/// Whether `text` could be the left side of an assignment, such as `rank,args.gpu`.
fn is_target(text: &str) -> bool {
    text.bytes().all(|byte| is_name_byte(byte) || b".,".contains(&byte))
}

/// The text in lower case, with one kind of quote, and with a blank only between two words.
fn compact(text: &[u8]) -> String {
    let mut compacted = String::with_capacity(text.len());
    let mut is_after_word = false;
    for word in text.split(|&byte| byte.is_ascii_whitespace() || byte == b'\\').filter(|word| !word.is_empty()) {
        if is_after_word && is_name_byte(word[0]) {
            compacted.push(' ');
        }
        compacted.extend(word.iter().map(|&byte| match byte {
            b'\'' => '"',
            0x80.. => '_',
            _ => char::from(byte.to_ascii_lowercase()),
        }));
        is_after_word = is_name_byte(word[word.len() - 1]);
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
