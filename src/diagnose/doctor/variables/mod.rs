//! Slips in the tuning variables that the program will find: `doctor`'s check `variables`, and notes in `plan`.
//!
//! Libraries gain variables with every release, so a name that is merely unknown is no slip. A launch never comes here.

mod installed;
mod library;
mod open_mpi;
mod spelling;

use self::installed::Installed;
use self::library::Library;
use super::libraries::Subject;
use super::{Status, Verdict};
use crate::config::changes::Source;
use crate::config::profile::advice::Advice;
use crate::model::text::{abridged, count, join, suggest};
use crate::model::{Code, Environment, Warnings};
use crate::pipeline::Setup;

/// How many characters of a value a message quotes.
const QUOTE_LIMIT: usize = 80;

#[derive(Default)]
struct Review {
    slips: Vec<Slip>,
    /// How many of the libraries' variables are set.
    seen: usize,
    /// Variables that can be judged only by what the program loads, where that cannot be seen.
    unjudged: Vec<String>,
}

struct Slip {
    code: Code,
    message: String,
}

#[derive(derive_more::Display)]
#[display("{name}={}", abridged(value, QUOTE_LIMIT))]
struct Variable {
    name: String,
    value: String,
    /// Whether it is inherited or on the command line. What a profile sets needs no advice.
    is_the_users: bool,
    /// Whether the value is known before the rank is placed.
    is_final: bool,
}

/// The program, in the environment that a launch would give it.
struct Job<'a> {
    setup: &'a Setup,
    subject: &'a Subject<'a>,
}

pub(super) fn check(setup: &Setup, subject: &Subject<'_>) -> Verdict {
    Review::of(&Job { setup, subject }).verdict()
}

pub(crate) fn add_notes(setup: &Setup, warnings: &mut Warnings) {
    let env = setup.outlined_env();
    let subject = &Subject::new(&setup.program, &env, &setup.node);
    for Slip { code, message } in Review::of(&Job { setup, subject }).slips {
        warnings.announce(code, message);
    }
}

impl Review {
    fn of(job: &Job<'_>) -> Self {
        let Job { setup, subject } = job;
        let libraries = Library::all();
        let variables = job.variables();

        let mut review = Self::default();
        for library in &libraries {
            let installed = Installed::new(library, job);
            for variable in variables.iter().filter(|variable| library.has_prefix_of(&variable.name)) {
                review.seen += 1;
                let slip = misspelling(variable, library, &installed, subject.env)
                    .or_else(|| dos_line_end(variable, library))
                    .or_else(|| invalid_value(variable, library, &installed))
                    .or_else(|| excluded_component(variable, &installed, subject.env));
                review.slips.extend(slip);
            }
            review.advise(Code::VariableIneffective, &library.ineffective, &variables, job);
        }
        review.advise(Code::VariableDiscouraged, setup.profile.advice.values(), &variables, job);
        review.slips.retain(|slip| !setup.config.settings.silenced.contains(&slip.code));
        review
    }

    fn advise<'a>(
        &mut self,
        code: Code,
        advice: impl IntoIterator<Item = &'a Advice>,
        variables: &[Variable],
        job: &Job<'_>,
    ) {
        for advice in advice {
            for variable in variables.iter().filter(|it| it.is_the_users && advice.is_about(&it.name, &it.value)) {
                match job.is_meant_by(advice) {
                    Some(true) => {
                        let source = advice.source.as_ref().map(|source| format!(" Source: {source}."));
                        let text = join(advice.text.split_whitespace(), " ");
                        let message = format!("{variable} is set. {text}{}", source.unwrap_or_default());
                        self.slips.push(Slip { code, message });
                    }
                    Some(false) => {}
                    None => self.unjudged.push(variable.name.clone()),
                }
            }
        }
    }

    fn verdict(&self) -> Verdict {
        if !self.slips.is_empty() {
            let slips = self.slips.iter().map(|Slip { code, message }| format!("[{code}] {message}"));
            return Status::Warning.because(join(slips, " "));
        }
        if !self.unjudged.is_empty() {
            let names = join(&self.unjudged, ", ");
            return Status::Unchecked.because(format!(
                "{names} could not be checked: the check depends on which libraries the program loads, and gpurun \
                 could not list them all. Name the executable itself: `gpurun doctor -- PROGRAM`"
            ));
        }
        Status::Ok.because(format!("found no mistake in {}", count(self.seen, "tuning variable")))
    }
}

impl Job<'_> {
    /// Sorted by name, so that every node says the same.
    fn variables(&self) -> Vec<Variable> {
        let mut variables = Vec::new();
        for (name, value) in self.subject.env.iter() {
            let (name, value) = (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned());
            let source = self.setup.config.outline.source(&name);
            let is_the_users = source.is_none_or(|source| *source == Source::CommandLine);
            let is_final = source.is_none() || !value.contains('{');
            variables.push(Variable { name, value, is_the_users, is_final });
        }
        variables.sort_by(|a, b| a.name.cmp(&b.name));
        variables
    }

    /// Whether the program loads and lacks what the advice says. `None` if that cannot be seen.
    fn is_meant_by(&self, advice: &Advice) -> Option<bool> {
        if !advice.loads.is_empty() && !self.subject.loads(&advice.loads)? {
            return Some(false);
        }
        Some(advice.lacks.is_empty() || !self.subject.loads(&advice.lacks)?)
    }
}

fn misspelling(variable: &Variable, library: &Library, installed: &Installed<'_>, env: &Environment) -> Option<Slip> {
    let Variable { name, value, .. } = variable;
    if library.names.contains(name) || installed.lists(name) {
        return None;
    }
    let known = library.names.iter().map(String::as_str).chain(installed.names()).collect();
    let meant = spelling::near_misses(name, &known, library);
    // Scripts for several releases set both the old name and the new.
    let is_set_too = meant.iter().any(|meant| env.text(meant) == Some(value));
    if meant.is_empty() || is_set_too || installed.has_string(name) {
        return None;
    }
    let message = format!("{} has no variable {name}. Did you mean {}?", library.title, join(meant, " or "));
    Some(Slip { code: Code::VariableMisspelt, message })
}

fn dos_line_end(Variable { name, value, .. }: &Variable, library: &Library) -> Option<Slip> {
    if !value.ends_with('\r') || !library.names.contains(name) {
        return None;
    }
    let message = format!("The value of {name} ends in a carriage return. Run dos2unix on the file that sets it.");
    Some(Slip { code: Code::VariableInvalid, message })
}

fn invalid_value(variable: &Variable, library: &Library, installed: &Installed<'_>) -> Option<Slip> {
    let takes = library.values_of(&variable.name).filter(|_| variable.is_final)?;
    let word = takes.unknown_words(&variable.value).find(|word| !installed.may_take(&variable.name, word))?;
    let remedy = suggest(word, takes.words.iter().map(String::as_str));
    let word = abridged(word, QUOTE_LIMIT);
    let message = format!("{variable} is set, but {} does not take `{word}` there; {remedy}", library.title);
    Some(Slip { code: Code::VariableInvalid, message })
}

fn excluded_component(variable: &Variable, installed: &Installed<'_>, env: &Environment) -> Option<Slip> {
    let why = open_mpi::why_unread(&variable.name, &variable.value, env)?;
    // A parameter that is set to its default asks for nothing.
    if !variable.is_the_users || installed.is_default(&variable.name, &variable.value) {
        return None;
    }
    let message = format!("{variable} is set, but {why}. Drop one of the two.");
    Some(Slip { code: Code::VariableIneffective, message })
}
