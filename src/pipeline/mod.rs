//! The stages of a launch, in order. A launch, `--dry-run`, `plan`, `doctor`, `where` and the simulated jobs all go
//! through these, as far as each needs.

mod apply;
pub(crate) mod as_default;
mod configure;
mod gather;
pub(crate) mod launch;
pub(crate) mod machine;
mod mps;
mod preview;
mod share;

pub(crate) use self::configure::{Setup, configure};
pub(crate) use self::gather::{Facts, Job, Purpose};
pub(crate) use self::preview::Preview;
use self::share::Share;
pub(crate) use self::share::{Exchange, Neighbours};
use crate::config::conflicts;
use crate::config::options::Options;
use crate::model::{Environment, GlobalRank, Grant, LocalRank, Placement, Plan, Rank, Result, Warnings};
use crate::peers::mps::Daemon;
use crate::plan::{self, Problem};
use crate::render::cray_mpich::NumaPolicy;
use crate::render::{self, LaunchSpec};

/// Everything that was decided. Only applying it is left.
pub(crate) struct Launch {
    pub setup: Setup,
    pub rank: Rank,
    pub grant: Grant,
    pub plan: Plan,
    /// This rank, or in a preview every rank.
    pub ranks: Rendered,
    /// The MPS daemon that this rank is to start or join.
    pub mps: Option<Daemon>,
}

/// The stages between gathering the facts and applying the result.
pub(crate) fn decide(
    facts: Facts,
    options: &Options,
    neighbours: Neighbours<'_>,
    warnings: &mut Warnings,
) -> Result<Launch> {
    let mut setup = configure(facts, options, warnings)?;
    let (rank, grant) = setup.grant(warnings)?;
    conflicts::check(options, &setup.config, &setup.node, (&rank, matches!(setup.job, Job::Previewed(_))), warnings);
    let numa_policy = setup.numa_policy(warnings);
    let shares = share::settle(&mut setup, &rank, grant, numa_policy.requires_one_numa(), neighbours, warnings)?;
    let (grant, mut plan, mut ranks, mps) = place(&setup, &shares[0], numa_policy, warnings)?;
    for share in &shares[1..] {
        let mut theirs = Warnings::default();
        ranks.extend(place(&setup, share, numa_policy, &mut theirs)?.2);
        warnings.add_new_kinds(theirs);
    }
    if shares.len() > 1 {
        plan = Plan::AllRanks { placements: ranks.iter().map(|(it, _)| it.clone()).collect(), mine: rank.local };
    }
    Ok(Launch { setup, rank, grant, plan, ranks, mps })
}

type Rendered = Vec<(Placement, LaunchSpec)>;

/// Plans and renders one share. The results are the fields of [`Launch`].
fn place(
    setup: &Setup,
    Share { rank, grants, requests }: &Share,
    numa_policy: NumaPolicy,
    warnings: &mut Warnings,
) -> Result<(Grant, Plan, Rendered, Option<Daemon>)> {
    let (Setup { process, node, model, config, .. }, on_demand) = (setup, &setup.on_demand(rank));
    let problem = Problem { node, model: model.as_ref(), rank, grants, memory: &process.memory, requests, on_demand };
    let plan = plan::plan(&problem, warnings)?;
    let numa_policy = numa_policy.after_planning(node, &plan, rank, &config.placement, warnings)?;

    render::note_unapplied_nics(config, &process.env, &plan, numa_policy, warnings);
    let mut grant = grants.of(rank.local).clone();
    let mps = mps::arrange(setup, rank, &mut grant, &plan, warnings)?;
    let ranks = render(setup, rank, &grant, &plan, numa_policy, &mps, warnings)?;
    let mps = mps.into_iter().find(|(local, _)| *local == plan.mine().local_rank).map(|(_, daemon)| daemon);
    Ok((grant, plan, ranks, mps))
}

fn render(
    setup: &Setup,
    rank: &Rank,
    grant: &Grant,
    plan: &Plan,
    numa_policy: NumaPolicy,
    mps: &[(LocalRank, Daemon)],
    warnings: &mut Warnings,
) -> Result<Rendered> {
    let Setup { process, program, node, config, job, .. } = setup;
    let context = render::Context {
        env: &process.env,
        host: &process.host,
        command: &program.command,
        program_names: &program.names(),
        node,
        rank,
        grant,
        memory: &process.memory,
        config,
        plan,
        numa_policy,
        mps_directories: &mps.iter().map(|(rank, daemon)| (*rank, daemon.directory.as_path())).collect(),
        on_demand: &setup.on_demand(rank),
    };
    let ranks = match job {
        Job::Launched(_) => vec![(plan.mine(), rank.global)],
        Job::Previewed(_) => plan.known().iter().map(|it| (it, Some(GlobalRank(it.local_rank.0)))).collect(),
    };
    let mut specs = Vec::new();
    for (placement, global) in ranks {
        let mut own = Warnings::default();
        specs.push((placement.clone(), render::render(&context, placement, global, &mut own)?));
        if specs.len() == 1 { warnings.add_all(own) } else { warnings.add_new_kinds(own) }
    }
    Ok(specs)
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
