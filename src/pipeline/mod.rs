//! The stages of a launch, in order. A launch, `--dry-run`, `plan`, `doctor`, `where` and the simulated jobs all go
//! through these, as far as each needs.

mod apply;
pub(crate) mod as_default;
mod configure;
mod gather;
pub(crate) mod launch;
mod live;
pub(crate) mod machine;
mod mps;
mod place;
mod preview;
mod script;
mod share;
mod surroundings;
pub(crate) mod watcher;

pub(crate) use self::configure::{Setup, configure};
pub(crate) use self::gather::{Facts, JobFacts, Purpose};
pub(crate) use self::live::{Exchange, Live};
use self::place::{Placed, Placer};
pub(crate) use self::preview::Preview;
use self::share::Settled;
use self::surroundings::Surroundings;
use crate::config::conflicts;
use crate::config::options::Options;
use crate::config::requests::{Adjustment, Sizing};
use crate::model::{Environment, Grant, Placement, Plan, Rank, Result, Warnings};
use crate::peers::mps::Daemon;
use crate::render::LaunchSpec;

/// Everything that was decided. Only applying it is left.
pub(crate) struct Launch {
    pub setup: Setup,
    pub rank: Rank,
    pub grant: Grant,
    /// How many GPUs and cores a rank asked for, once the options had been fitted to the grant.
    pub sizing: Sizing,
    pub plan: Plan,
    /// The placement and the `LaunchSpec` of this rank alone or, in a preview (`gpurun plan`), of every planned rank.
    pub ranks: Vec<(Placement, LaunchSpec)>,
    /// What the program's needs changed in the placement.
    pub adjustments: Vec<Adjustment>,
    /// The MPS daemon that this rank is to start or join.
    pub mps: Option<Daemon>,
}

/// Runs the stages between gathering the facts and applying the result: resolves the configuration, reads the grant and
/// the command's scripts, meets the other ranks or claims GPUs, plans, and renders.
pub(crate) fn decide(
    facts: Facts,
    options: &Options,
    surroundings: &dyn Surroundings,
    warnings: &mut Warnings,
) -> Result<Launch> {
    let mut setup = configure(facts, options, warnings)?;
    let (rank, grant) = surroundings.grant(&setup, warnings)?;
    script::read(&mut setup, &rank, &grant, options)?;
    conflicts::check(options, &setup.config, &setup.node, &rank, setup.job.extent, warnings);
    let gpus_without_gpurun = grant.gpus.visible.len();

    let Settled { shares, sizing, joined_node } = share::settle(&setup, &rank, grant, surroundings, warnings)?;
    if let Some(node) = joined_node {
        setup.node = node;
    }

    let placer = Placer { setup: &setup, surroundings, sizing: &sizing, gpus_without_gpurun };
    let Placed { grant, mut plan, mut ranks, adjustments, mps } = placer.place(&shares[0], warnings)?;
    // Tasks that claim are planned one by one, and are shown as the ranks of one plan.
    if shares.len() > 1 {
        for share in &shares[1..] {
            let mut theirs = Warnings::default();
            ranks.extend(placer.place(share, &mut theirs)?.ranks);
            warnings.add_new_kinds(theirs);
        }
        let placements = ranks.iter().map(|(placement, _)| placement.clone()).collect();
        plan = Plan::AllRanks { placements, mine: rank.local };
    }
    Ok(Launch { setup, rank, grant, sizing, plan, ranks, adjustments, mps })
}

impl Launch {
    pub(crate) fn mine(&self) -> &(Placement, LaunchSpec) {
        &self.ranks[0]
    }

    /// The environment that this rank's program gets.
    pub(crate) fn environment(&self) -> Environment {
        let mut env = self.setup.process.env.clone();
        self.mine().1.changes.apply(&mut env);
        env
    }
}
