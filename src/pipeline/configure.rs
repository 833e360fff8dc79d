//! The second stage: from the facts and the options to one configuration, and to the node that ranks are placed on.

use super::gather::CostlyFacts;
use super::machine::Machine;
use super::{Facts, JobFacts};
use crate::config::condition::{Condition, ConditionFacts};
use crate::config::cray_mpich::NumaPolicy;
use crate::config::options::Options;
use crate::config::profile::compare::ProfileMatch;
use crate::config::profile::{Profile, mistakes};
use crate::config::resolve::Config;
use crate::config::vendor;
use crate::discover::program::Program;
use crate::launcher::Process;
use crate::model::{
    Code, Environment, Hardware, JobExtent, JobShape, LauncherKind, Node, OnDemand, Rank, Result, Scope, Vendor,
    Warnings,
};
use crate::os::sysroot::Sysroot;
use crate::program::KnownProgram;

/// The process, the node and the configuration: all that is known before the grant is read.
pub(crate) struct Setup {
    pub root: Sysroot,
    pub process: Process,
    pub job: JobFacts,
    pub profile: Profile,
    pub profile_match: ProfileMatch,
    pub program: Program,
    pub config: Config,
    pub node: Node,
    /// The profile's node, where its GPUs stand in for ones that the kernel does not show.
    pub model: Option<Node>,
}

pub(crate) fn configure(facts: Facts, options: &Options, warnings: &mut Warnings) -> Result<Setup> {
    let Facts { root, process, job, profile, machine, program } = facts;
    let Machine { hardware, ports, quirks, profile_match, model } = machine;
    let inherited = &process.env;
    let on_demand = &CostlyFacts::new(&root, &process, &program, &profile, job.rank.as_ref());
    let vendors = &hardware.vendors();
    let for_rules = job.for_rules(&process, &program.known, (&hardware, vendors), &profile_match, on_demand);
    let config = Config::resolve(&profile, options, for_rules)?;
    if let ProfileMatch::Mismatch(differences) = &profile_match {
        let message = format!(
            "profile {} does not fit this node ({differences}), so ranks are placed by the hardware \
             alone. Give another --profile, or write one with `gpurun profile init`",
            profile.name
        );
        warnings.add(Code::ProfileMismatch, Scope::Node, message);
    }
    for mistake in mistakes::of(&profile) {
        warnings.add(Code::SuspectSetting, Scope::Job, format!("profile {}: {mistake}", profile.name));
    }
    let links = |library: &str| program.links(library, &|name| config.outline.get(name, inherited));
    let vendor = vendor::choose(&hardware, config.intent().placement.vendor, links, warnings);
    let node = Node::new(hardware, vendor).with_ports(ports).with_quirks(quirks);
    let model = model.map(|model| Node::new(model, vendor));
    Ok(Setup { root, process, job, profile, profile_match, program, config, node, model })
}

impl JobFacts {
    fn for_rules<'a>(
        &'a self,
        process: &'a Process,
        program: &'a KnownProgram,
        (node, vendors): (&'a Hardware, &'a [Vendor]),
        profile_match: &ProfileMatch,
        on_demand: &'a dyn OnDemand,
    ) -> ConditionFacts<'a> {
        ConditionFacts {
            inherited: &process.env,
            node,
            vendors,
            fits_profile: profile_match.fits(),
            on_demand,
            // Rules for a launcher's ranks do not apply to a launcher that is itself the program.
            launcher: if program.is_launcher() { Some(LauncherKind::None) } else { self.launcher },
            picks_by_rank: self.picks_by_rank,
            is_alone: self.is_alone,
            rank: self.rank.as_ref(),
            program,
        }
    }
}

impl Setup {
    /// Resolves the configuration afresh, now that more is known of the program.
    pub(super) fn configure_again(&mut self, options: &Options) -> Result<()> {
        self.config = self.with_facts(|facts| Config::resolve(&self.profile, options, facts))?;
        Ok(())
    }

    /// Whether a profile's `when` and `unless` hold for this launch.
    pub(crate) fn allows(&self, when: &Condition, unless: &Condition) -> bool {
        self.with_facts(|facts| self.config.allows(when, unless, facts))
    }

    fn with_facts<T>(&self, judge: impl FnOnce(ConditionFacts<'_>) -> T) -> T {
        let Self { root, process, job, profile, profile_match, program, node, .. } = self;
        let on_demand = &CostlyFacts::new(root, process, program, profile, job.rank.as_ref());
        let vendors = &[node.other_vendors(), node.vendor().as_slice()].concat();
        judge(job.for_rules(process, &program.known, (node, vendors), profile_match, on_demand))
    }

    /// The environment that the program will get, as far as that is known before the rank is placed.
    pub(crate) fn outlined_env(&self) -> Environment {
        let mut env = self.process.env.clone();
        self.config.outline.apply(&mut env);
        env
    }

    pub(crate) fn on_demand<'a>(&'a self, rank: &'a Rank) -> impl OnDemand {
        let facts = CostlyFacts::new(&self.root, &self.process, &self.program, &self.profile, Some(rank));
        match &self.job.first_host {
            Some(host) => facts.with_first_host(host),
            None => facts,
        }
    }

    /// Whether `rank` is alone on its node, while other nodes of the job have several.
    pub(super) fn is_odd_one_out(&self, rank: &Rank) -> bool {
        if !rank.is_alone() || self.job.extent == JobExtent::Part {
            return false;
        }
        let JobShape { size, nodes, .. } = self.on_demand(rank).job_shape();
        nodes.is_some() && size > nodes
    }

    pub(super) fn numa_policy(&self) -> NumaPolicy {
        NumaPolicy::of(&self.config.outline, &self.process.env, self.profile.default_nic_policy.as_deref())
    }
}
