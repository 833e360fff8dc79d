//! Which program gpurun recognised, and what that changed.

use serde::Serialize;

use super::assumption;
use super::whereabouts::pair;
use crate::config::changes::Source;
use crate::model::text::join;
use crate::model::variables::OMP_THREADS;
use crate::model::{AmdSelect, Vendor};
use crate::pipeline::Launch;

#[derive(Serialize)]
pub(super) struct Recognised<'a> {
    name: &'a str,
    /// Its key in the table of programs, if it has one.
    known_as: Option<&'a str>,
    wrappers: Vec<&'a str>,
    changes: Vec<String>,
    /// For a program that gpurun does not know: what it took the program to do, and the option to give otherwise.
    assumed: Option<String>,
}

impl<'a> Recognised<'a> {
    /// `None` if no program was given.
    pub(super) fn of(launch: &'a Launch) -> Option<Self> {
        let setup = &launch.setup;
        let (_, spec) = launch.mine();
        let (known, config) = (&setup.program.known, &setup.config);
        let mut changes: Vec<_> = launch.adjustments.iter().map(ToString::to_string).collect();
        if known.script.visibility() == Some(config.intent().placement.visible) && launch.plan.known().len() > 1 {
            changes.push("sees all GPUs".into());
        }
        let set = spec.changes.iter().filter(|(_, change)| change.source == Source::Program);
        changes.extend(set.map(|(name, _)| format!("gets {name}")));
        if config.outline.has(OMP_THREADS) && !spec.changes.has(OMP_THREADS) {
            changes.push(format!("gets no {OMP_THREADS}"));
        }
        let is_by_hip = known.command.entry.hip_only && config.intent().placement.amd_select == AmdSelect::Hip;
        if is_by_hip && setup.node.vendor() == Some(Vendor::Amd) {
            changes.push("gets its list in HIP_VISIBLE_DEVICES".into());
        }
        let wrappers = known.wrappers.iter().map(|wrapper| wrapper.name.as_str()).collect();
        let name = &known.commands().last()?.name;
        let known_as = known.command.key.as_deref();
        Some(Self { name, known_as, wrappers, changes, assumed: assumption::of(launch) })
    }

    /// For `plan`.
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let behind =
            if self.wrappers.is_empty() { String::new() } else { format!(" behind {}", join(&self.wrappers, ", ")) };
        let known = self.known_as.map_or("unknown to gpurun".into(), |key| format!("known as {key}"));
        let changes = if self.changes.is_empty() {
            "it is placed like any other program".into()
        } else {
            format!("it {}", self.changes.join("; it "))
        };
        [format!("Program {}{behind}, {known}: {changes}", self.name)].into_iter().chain(self.assumed.clone())
    }

    /// For the line of `--report`.
    pub(super) fn words(&self) -> impl Iterator<Item = String> {
        let known = self.known_as.map(|key| pair("known-as", key));
        let changes = self.changes.iter().map(|change| pair("program-change", &change.replace(' ', "-")));
        [pair("program", self.name)].into_iter().chain(known).chain(changes)
    }
}
