//! Whether an expression in Python or Julia comes to a rank or to 0, by its names and by the assignments before it. All text here
//! is in the form that signs.toml describes.

use std::collections::BTreeMap;

use super::signs::{code, is_rank, names_in};
use super::source::bracket_step;
use crate::program::shell::is_name_byte;

/// What an expression comes to. After a branch, a variable has the greater of its values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Zero,
    /// A rank in the whole job, under a name that is not a rank's. It is a device only modulo a number of GPUs.
    Number,
    /// As far as its name tells.
    Rank,
    LaunchersRank,
}

/// What the variables of one file hold.
#[derive(Default)]
pub(super) struct Values {
    /// By the last part of each variable's name.
    held: BTreeMap<String, Value>,
}

impl Values {
    /// Forgets the names in the `head` of a function, whose parameters may hold anything.
    pub(super) fn forget(&mut self, head: &str) {
        names_in(head).for_each(|(name, _)| _ = self.held.remove(name));
    }

    /// Unless the `expression` `may_call` anything, a rank that goes into an unknown function is lost.
    pub(super) fn of(&self, expression: &str, may_call: bool) -> Option<Value> {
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
            let held = self.held.get(name).copied().filter(|_| !is_call && !after.starts_with('"'));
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
        let is_launchers =
            || has_any(expression, code::LAUNCHERS_LOCAL_RANKS) || has_any(expression, code::LAUNCHERS_RANKS);
        value.map(|value| if is_launchers() { Value::LaunchersRank } else { value })
    }

    /// Whether the rank in `expression` is seen to be a local one, there or when it was given another name.
    fn is_local(&self, expression: &str) -> bool {
        let is_renamed = |name| !is_rank(name) && self.held.get(name) > Some(&Value::Number);
        has_any(expression, code::LOCAL) || names_in(expression).any(|(name, _)| is_renamed(name))
    }

    /// Keeps track of `NAME = EXPRESSION` and `NAME: TYPE = EXPRESSION`.
    pub(super) fn note_assignment(&mut self, text: &str, is_in_branch: impl Fn() -> bool) {
        let text = ["const ", "global ", "local "].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(text);
        let Some((head, rest)) = text.split_once('=') else { return };
        let targets = head.split(':').next().unwrap_or(head);
        // A line that ends in a comma is an argument of a call.
        if !is_target(targets) || rest.starts_with('=') || rest.ends_with(',') {
            return;
        }
        let value = if targets.contains(',') { None } else { self.of(rest, false) };
        for name in targets.split(',').filter_map(|target| target.rsplit('.').next()) {
            let is_renamed = value > Some(Value::Zero) && !is_rank(name) && !self.is_local(rest);
            let value = if is_renamed { Some(Value::Number) } else { value };
            let earlier = self.held.get(name).copied();
            // In a branch, 0 is the rank of a run with one process.
            let keeps_rank = earlier > Some(Value::Zero) && value < earlier && is_in_branch();
            match value {
                _ if keeps_rank => {}
                Some(value) => _ = self.held.insert(name.into(), value),
                None => _ = self.held.remove(name),
            }
        }
    }
}

/// Whether `text` begins with what looks like a number of GPUs. Modulo anything else, which may be 1, every rank could come to 0.
fn is_count(text: &str) -> bool {
    let text = expression(text, ",");
    match names_in(text).next().map(|(name, _)| name.parse::<usize>()) {
        Some(Ok(number)) => number > 1,
        _ => has_any(text, code::COUNTS) && !has_any(text, code::COUNTS_OF_RANK),
    }
}

/// Whether `text` could be the left side of an assignment, such as `rank,args.gpu`.
pub(super) fn is_target(text: &str) -> bool {
    text.bytes().all(|byte| is_name_byte(byte) || b".,".contains(&byte))
}

fn has_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

/// `text` up to the bracket that closes an earlier one, or up to one of `ends` outside any brackets.
pub(super) fn expression<'t>(text: &'t str, ends: &str) -> &'t str {
    let mut depth = 0;
    let is_end = |byte: u8| {
        depth += bracket_step(byte);
        depth < 0 || depth == 0 && ends.as_bytes().contains(&byte)
    };
    &text[..text.bytes().position(is_end).unwrap_or(text.len())]
}
