//! The signs in one file of Python or Julia.

use std::cell::Cell;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use memchr::memmem::Finder;

use super::GpuChoice;
use super::lists::is_first_of_own;
use super::signs::{self, LIBRARIES, code, hints};
use super::source::{Import, Source};
use super::values::{Value, Values, expression, is_target};
use crate::program::shell::is_name_byte;

/// No more of a statement is looked at.
const STATEMENT_LIMIT: usize = 1000;
const SIGN_LIMIT: usize = 8;
/// How many bytes of statements are looked at in all files together, each once and again for every pattern in it. That is many
/// times what a large project takes.
const WORK_LIMIT: usize = 4 << 20;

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

pub(super) struct Searcher<'a> {
    gpu_variables: &'a [&'static str],
    patterns: AhoCorasick,
    meanings: Vec<Meaning>,
    rank_hints: Vec<Finder<'static>>,
    device_hints: Vec<Finder<'static>>,
    work: Cell<usize>,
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
            work: Cell::new(0),
        }
    }

    pub(super) fn search(&self, source: &Source, imports: &[Import]) -> Shown {
        let imports_any = |modules: &[&str]| imports.iter().filter_map(Import::package).any(|it| modules.contains(&it));
        let mut search = Search {
            searcher: self,
            source,
            imports,
            libraries: LIBRARIES.iter().map(|library| imports_any(library.modules)).collect(),
            values: Values::default(),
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
        for start in starts {
            if self.work.get() > WORK_LIMIT {
                // The rest of the file could hold a stronger sign.
                return Shown::default();
            }
            search.line(start);
        }
        search.shown
    }
}

struct Search<'a> {
    searcher: &'a Searcher<'a>,
    source: &'a Source,
    imports: &'a [Import],
    /// Whether the file imports each of the libraries.
    libraries: Vec<bool>,
    values: Values,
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
        let count_work = || self.searcher.work.update(|work| work + text.len());
        count_work();
        if ["def ", "class ", "function "].iter().any(|head| text.starts_with(head)) {
            return self.values.forget(text);
        }
        let mut is_remark = false;
        for found in self.searcher.patterns.find_overlapping_iter(text) {
            count_work();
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
        self.values.note_assignment(text, || self.source.is_in_branch(start));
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
        let &Found { start, pattern, after, .. } = found;
        let value = match meaning {
            Meaning::Selects => self.values.of(expression(after, ""), true),
            Meaning::Names if pattern.ends_with('=') && !is_plain_setting(found) => None,
            Meaning::Names => self.values.of(expression(after, ","), false),
            Meaning::SetsList(variable) => return self.set_list(variable, found),
            Meaning::SetsLocalRank => {
                let zero = self.values.of(after, false).filter(|&value| value == Value::Zero);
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
        match self.values.of(after, false)? {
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
}

/// Whether `device=` is an argument of a call, or a variable that is plainly given a value. Any other variable counts only once it
/// is seen to be used.
fn is_plain_setting(Found { before, after, .. }: &Found<'_>) -> bool {
    let ends_other_name = before.bytes().last().is_some_and(is_name_byte);
    let is_argument = !is_target(before) || after.ends_with(',');
    !ends_other_name && (is_argument || !before.contains(',') && !after.contains('('))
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
