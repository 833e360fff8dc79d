//! The second stage: from the facts and the options to one configuration, and to the node that ranks are placed on.

use super::gather::CostlyFacts;
use super::machine::Machine;
use super::{Facts, Job};
use crate::config::condition::ConditionFacts;
use crate::config::cray_mpich::NumaPolicy;
use crate::config::options::Options;
use crate::config::profile::compare::ProfileMatch;
use crate::config::profile::{Profile, mistakes};
use crate::config::resolve::Config;
use crate::config::vendor;
use crate::discover::program::Program;
use crate::launcher::{self, Process};
use crate::model::{Code, Grant, LauncherKind, Node, OnDemand, Rank, Result, Scope, Warnings};
use crate::os::sysroot::Sysroot;

/// The process, the node and the configuration: all that is known before the grant is read.
pub(crate) struct Setup {
    pub root: Sysroot,
    pub process: Process,
    pub job: Job,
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
    let told = if let Job::Previewed(it) = &job { it.nodes.map(|_| it.first_rank(&process, 1)) } else { None };
    let rank = match &job {
        Job::Launched(rank) => Some(rank),
        // Rules look at a rank only to count the job's nodes, which a preview knows if it was told.
        Job::Previewed(_) => told.as_ref(),
    };
    let (inherited, on_demand) = (&process.env, &CostlyFacts::new(&root, &process, &program, &profile, rank));
    let (launcher, device_variable) = match &job {
        Job::Launched(rank) => (Some(rank.launcher), rank.device_variable),
        Job::Previewed(it) => (it.launcher, launcher::previewed_rank(&process, it.launcher, 1).device_variable),
    };
    let picks_by_rank = device_variable.is_some();
    let is_alone = match &job {
        Job::Launched(rank) => rank.is_alone(),
        Job::Previewed(preview) => preview.ranks.map_or(program.known.runs_alone(), |ranks| ranks == 1),
    };
    // Rules for a launcher's ranks do not apply to a launcher that is itself the program.
    let launcher = if program.known.is_launcher() { Some(LauncherKind::None) } else { launcher };
    let for_rules = ConditionFacts {
        inherited,
        node: &hardware,
        on_demand,
        launcher,
        picks_by_rank,
        is_alone,
        rank,
        program: &program.known,
    };
    let mut config = Config::resolve(&profile, options, for_rules)?;
    if let ProfileMatch::Mismatch(differences) = &profile_match {
        config.drop_profiles_maps(options);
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
    let vendor = vendor::choose(&hardware, config.placement.vendor, links, warnings);
    let node = Node::new(hardware, vendor).with_ports(ports).with_quirks(quirks);
    let model = model.map(|model| Node::new(model, vendor));
    Ok(Setup { root, process, job, profile, profile_match, program, config, node, model })
}

impl Setup {
    pub(crate) fn on_demand<'a>(&'a self, rank: &'a Rank) -> impl OnDemand {
        let facts = CostlyFacts::new(&self.root, &self.process, &self.program, &self.profile, Some(rank));
        if matches!(self.job, Job::Previewed(_)) && !rank.is_one_node_job() {
            facts.with_this_host_first()
        } else {
            facts
        }
    }

    pub(super) fn numa_policy(&self, warnings: &mut Warnings) -> NumaPolicy {
        let policy =
            NumaPolicy::of(&self.config.outline, &self.process.env, self.profile.default_nic_policy.as_deref());
        policy.before_planning(&self.node, &self.config.placement, warnings)
    }

    /// This rank, and what the launcher granted it or would grant.
    pub(crate) fn grant(&self, warnings: &mut Warnings) -> Result<(Rank, Grant)> {
        match &self.job {
            Job::Launched(rank) => Ok((rank.clone(), launcher::read_grant(rank, &self.process, &self.node, warnings))),
            Job::Previewed(preview) => preview.grant(self, warnings),
        }
    }
}
