//! The assignments by which a command replaces the GPU list that gpurun gives it.

use std::ffi::{OsStr, OsString};

use super::signs::expands_rank;
use super::{GpuList, Place};
use crate::model::variables::{GPU_FILTERS, OWN_PREFIX, ROCR};
use crate::program::shell::{Chain, Statement};

const LIST_LIMIT: usize = 32;

pub(super) struct Lists<'a> {
    /// Those that filter the node's GPUs. The first is the one that gpurun writes.
    variables: &'a [&'static str],
    pub found: Vec<GpuList>,
    /// Whether a GPU variable has been made from gpurun's list.
    is_passed_on: bool,
    /// Those of the `if` and `case` around the current command, the innermost last.
    conditions: Vec<Condition>,
    /// That of the current command alone, as in `[ -z "$X" ] && command`, and that which the current command tests.
    chained: Option<Condition>,
    tested: Option<Condition>,
    /// The function that is being defined, and how many of its braces are open.
    function: Option<(OsString, usize)>,
    /// The assignments of each function, which count only once it is called. A start-up file may define many.
    of_functions: Vec<(OsString, GpuList)>,
}

/// What a branch depends on.
#[derive(Clone, Copy, PartialEq)]
enum Condition {
    /// Each branch is taken by some rank.
    Rank,
    /// The branch is taken, or is not, since gpurun sets the list.
    ListIsSet,
    ListIsEmpty,
    Unknown,
}

impl Condition {
    fn negated(self) -> Self {
        match self {
            Self::ListIsSet => Self::ListIsEmpty,
            Self::ListIsEmpty => Self::ListIsSet,
            Self::Rank | Self::Unknown => self,
        }
    }
}

/// Whether `list` names the rank's own GPU whichever that is. HIP's variables count within ROCr's list.
pub(super) fn is_first_of_own(variables: &[&str], variable: &str, list: &str) -> bool {
    list == "0" && variables.first() == Some(&ROCR) && variable != ROCR
}

impl<'a> Lists<'a> {
    pub(super) fn new(variables: &'a [&'static str]) -> Self {
        Self {
            variables,
            found: Vec::new(),
            is_passed_on: false,
            conditions: Vec::new(),
            chained: None,
            tested: None,
            function: None,
            of_functions: Vec::new(),
        }
    }

    /// Keeps track of the conditions under which `statement` runs. `words` are its expanded ones.
    pub(super) fn enter(&mut self, statement: &Statement<'_>, words: &[OsString]) {
        let condition = self.tested.or(self.chained);
        self.chained = match statement.chain {
            Some(Chain::And) => condition,
            Some(Chain::Or) => condition.map(Condition::negated),
            None => None,
        };
        let name = words.first().and_then(|word| word.to_str()).unwrap_or_default();
        self.tested = ["[", "[[", "test"].contains(&name).then(|| self.condition(statement, words));

        if statement.has_keyword("elif") || name == "fi" || name == "esac" {
            self.conditions.pop();
        }
        if let Some(innermost) = self.conditions.last_mut().filter(|_| statement.has_keyword("else")) {
            *innermost = innermost.negated();
        }
        if statement.has_keyword("if") || statement.has_keyword("elif") || name == "case" {
            self.conditions.push(self.condition(statement, words));
        }
        self.follow_functions(statement, words);
    }

    fn follow_functions(&mut self, statement: &Statement<'_>, words: &[OsString]) {
        let defined = match words {
            [keyword, name, ..] if keyword == "function" => Some(name),
            [name] if statement.has_parentheses => Some(name),
            _ => None,
        };
        if let Some(name) = defined {
            self.function.get_or_insert_with(|| (name.clone(), 0));
        } else if let Some(name) = words.first() {
            let called = self.of_functions.iter().filter(|(function, _)| function == name);
            for (_, list) in called.cloned().collect::<Vec<_>>() {
                self.add(list);
            }
        }
        if let Some((_, braces)) = &mut self.function {
            *braces += usize::from(statement.has_keyword("{") || words.iter().any(|word| word == "{"));
            if words.first().is_some_and(|word| word == "}") {
                *braces = braces.saturating_sub(1);
                self.function.take_if(|(_, braces)| *braces == 0);
            }
        }
    }

    fn is_under(&self, condition: Condition) -> bool {
        self.conditions.contains(&condition) || self.chained == Some(condition)
    }

    /// Adds a list as far as the conditions around the current command let it count.
    fn add(&mut self, mut list: GpuList) {
        if self.is_under(Condition::ListIsEmpty) || self.found.len() + self.of_functions.len() >= LIST_LIMIT {
            return;
        }
        let is_by_rank = list.value.as_ref().is_some_and(|value| expands_rank(&value.to_string_lossy()));
        list.is_firm &= is_by_rank || self.is_under(Condition::Rank) || !self.is_under(Condition::Unknown);
        match &self.function {
            Some((name, _)) => self.of_functions.push((name.clone(), list)),
            None => self.found.push(list),
        }
    }

    fn condition(&self, statement: &Statement<'_>, words: &[OsString]) -> Condition {
        let has = |word: &str| words.iter().any(|it| it == word);
        let mut texts = words.iter().map(|word| word.to_string_lossy());
        if texts.clone().any(|word| expands_rank(&word)) {
            return Condition::Rank;
        }
        let names_list = texts.any(|word| self.variables.first().is_some_and(|name| word.contains(name)));
        let condition = match names_list {
            true if has("-z") => Condition::ListIsEmpty,
            true if has("-n") || has("-v") => Condition::ListIsSet,
            _ => Condition::Unknown,
        };
        if has("!") || statement.has_keyword("!") { condition.negated() } else { condition }
    }

    /// Notes an assignment to any variable, or without a `value` its removal.
    pub(super) fn assign(&mut self, name: &str, value: Option<&OsStr>, place: &Place) {
        // A container's runtime passes on `APPTAINERENV_NAME` as `NAME`.
        let name = name.rsplit_once("ENV_").map_or(name, |(_, inner)| inner);
        let Some(&variable) = self.variables.iter().find(|&&it| it == name) else { return };
        let list = value.unwrap_or_default().to_string_lossy();
        if !expands_rank(&list) && GPU_FILTERS.iter().chain(&[OWN_PREFIX]).any(|name| list.contains(name)) {
            self.is_passed_on = true;
            self.found.retain(|list| list.value.is_some());
            return;
        }
        let replaces_list = match value {
            // An empty list hides all GPUs from a step that needs none.
            Some(_) => !list.is_empty() && list != "-1" && !is_first_of_own(self.variables, variable, &list),
            None => variable == self.variables[0] && !self.is_passed_on,
        };
        if replaces_list {
            self.add(GpuList { variable, value: value.map(OsString::from), place: place.clone(), is_firm: true });
        }
    }
}
