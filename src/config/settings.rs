//! What a profile, its sets and the command line set besides the placement: variables, directories, limits and a tool.

use indexmap::IndexMap;

use super::changes::{Source, Step};
use super::condition::Evaluator;
use super::limit::{Amount, Limit};
use super::options::Options;
use super::resolve::Set;
use super::rule::{Action, Assignment};
use super::template::Template;
use super::tool::Tool;
use crate::model::Code;
use crate::model::variables::OMP_THREADS;

/// Whatever is added later is stronger.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    /// What each source says about each variable, weakest first.
    pub steps: Vec<Step>,
    pub directories: Vec<Template>,
    pub limits: IndexMap<Limit, Amount>,
    pub tool: Tool,
    pub silenced: Vec<Code>,
}

impl Settings {
    pub(super) fn add_set(&mut self, set: &Set, source: &Source, evaluator: &Evaluator<'_>) {
        for (name, rules) in &set.env {
            let allowed = rules.0.iter().filter(|rule| evaluator.allows(&rule.when, &rule.unless, Some(name)));
            let alternatives = allowed.map(|rule| rule.action.clone()).collect();
            self.steps.push(Step { name: name.clone(), alternatives, source: source.clone() });
        }
        self.directories.extend_from_slice(&set.mkdir);
        self.limits.extend(&set.limit);
        self.add_tool(&set.tool);
        self.silenced.extend_from_slice(&set.silence);
    }

    /// `--env-default`, which yields to the sets that the user asked for.
    pub(super) fn add_users_defaults(&mut self, options: &Options) {
        self.add_assignments(&options.env_default, Action::Value);
    }

    /// The other options, which have the last word.
    pub(super) fn add_options(&mut self, options: &Options) {
        self.steps.extend(options.unset.iter().map(|name| Step::from_command_line(name, Action::Unset)));
        self.add_assignments(&options.env, Action::Force);
        self.add_assignments(&options.prepend, Action::Prepend);
        self.directories.extend_from_slice(&options.mkdir);
        self.limits.extend(options.limit.iter().copied());
        self.add_tool(&options.tool);
        self.silenced.extend_from_slice(&options.silence);
    }

    fn add_assignments(&mut self, assignments: &[Assignment], action: fn(Template) -> Action) {
        let step = |Assignment(name, value): &Assignment| Step::from_command_line(name, action(value.clone()));
        self.steps.extend(assignments.iter().map(step));
    }

    fn add_tool(&mut self, tool: &Tool) {
        self.tool = tool.clone().or(std::mem::take(&mut self.tool));
    }

    /// Takes back what could harm, or wrongly blame, a program that does not expect gpurun.
    pub(super) fn spare_unsuspecting_program(&mut self) {
        // OpenMP counts the mask by itself, and GROMACS stops if the variable differs from -ntomp.
        self.steps.retain(|step| step.name.as_str() != OMP_THREADS || step.source != Source::Profile);
        // The program may want no GPU, or several, or choose among them by rules of its own.
        self.silenced.extend([Code::NoGpu, Code::GpuIdle, Code::GpuUnused, Code::GpuOther, Code::GpuUseUnknown]);
    }

    /// For a program whose children are placed one by one, and would otherwise inherit this rank's values as their own.
    pub(super) fn drop_per_rank_defaults(&mut self) {
        self.steps.retain(|step| !is_per_rank_default(step));
    }

    /// For a program whose workers would each start a thread on every CPU of the rank.
    pub(super) fn drop_default_thread_count(&mut self) {
        self.steps.retain(|step| step.name.as_str() != OMP_THREADS || !is_per_rank_default(step));
    }
}

/// Whether it is a default whose value differs between ranks. In a set that the user asked for, a value is no mere default.
fn is_per_rank_default(step: &Step) -> bool {
    let varies = |action: &Action| matches!(action, Action::Value(value) if value.varying().is_some());
    !matches!(step.source, Source::AskedSet(_)) && step.alternatives.iter().any(varies)
}
