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
mod program;
mod share;
pub(crate) mod watcher;

pub(crate) use self::configure::{Setup, configure};
pub(crate) use self::gather::{Facts, Job, Purpose};
pub(crate) use self::preview::Preview;
pub(crate) use self::program::Adjustment;
use self::share::Share;
pub(crate) use self::share::{Exchange, Neighbours};
use crate::config::conflicts;
use crate::config::cray_mpich::NumaPolicy;
use crate::config::options::Options;
use crate::model::{
    ByRank, Environment, GlobalRank, Grant, LocalRank, Placement, Plan, Rank, Request, Result, Warnings,
};
use crate::peers::mps::Daemon;
use crate::plan::{self, Problem};
use crate::render::{self, LaunchSpec};

/// Everything that was decided. Only applying it is left.
pub(crate) struct Launch {
    pub setup: Setup,
    pub rank: Rank,
    pub grant: Grant,
    pub plan: Plan,
    /// This rank, or in a preview every rank.
    pub ranks: Rendered,
    /// What the program's needs changed in the placement.
    pub adjustments: Vec<Adjustment>,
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
    let mut adjustments = Vec::from_iter(program::choose_gpu_count(&mut setup, &rank, &grant));
    let (numa_policy, granted) = (setup.numa_policy(warnings), grant.gpus.visible.len());
    let (mut shares, globals) =
        share::settle(&mut setup, &rank, grant, numa_policy.requires_one_numa(), neighbours, warnings)?;
    adjustments.extend(program::follow_indexing(&setup, &mut shares[0], globals.as_ref()));
    let mut placed = place(&setup, &shares[0], numa_policy, granted, warnings)?;
    for share in &shares[1..] {
        let mut theirs = Warnings::default();
        placed.ranks.extend(place(&setup, share, numa_policy, granted, &mut theirs)?.ranks);
        warnings.add_new_kinds(theirs);
    }
    let Placed { grant, mut plan, ranks, mps, adjustment } = placed;
    if shares.len() > 1 {
        plan = Plan::AllRanks { placements: ranks.iter().map(|(it, _)| it.clone()).collect(), mine: rank.local };
    }
    adjustments.extend(adjustment);
    Ok(Launch { setup, rank, grant, plan, ranks, adjustments, mps })
}

type Rendered = Vec<(Placement, LaunchSpec)>;

/// What one share comes to. The fields are those of [`Launch`].
struct Placed {
    grant: Grant,
    plan: Plan,
    ranks: Rendered,
    adjustment: Option<Adjustment>,
    mps: Option<Daemon>,
}

/// Plans and renders one share. `granted` is the number of GPUs that the program would see without gpurun.
fn place(
    setup: &Setup,
    share: &Share,
    numa_policy: NumaPolicy,
    granted: usize,
    warnings: &mut Warnings,
) -> Result<Placed> {
    let (Setup { process, node, config, .. }, Share { rank, grants, .. }) = (setup, share);
    let (plan, adjustment) = plan(setup, share, warnings)?;
    let numa_policy = numa_policy.after_planning(node, &plan, rank, &config.placement, warnings)?;

    render::note_unapplied_nics(&setup.node, config, &process.env, &plan, numa_policy, warnings);
    let mut grant = grants.of(rank.local).clone();
    let mps = mps::arrange(setup, rank, &mut grant, &plan, warnings)?;
    let ranks = render(setup, rank, (&grant, granted), &plan, numa_policy, &mps, warnings)?;
    let mps = mps.into_iter().find(|(local, _)| *local == plan.mine().local_rank).map(|(_, daemon)| daemon);
    Ok(Placed { grant, plan, ranks, adjustment, mps })
}

/// Plans again with wider requests for as long as that gives the program's threads more of the CPUs that they lack.
fn plan(
    setup: &Setup,
    Share { rank, grants, requests }: &Share,
    warnings: &mut Warnings,
) -> Result<(Plan, Option<Adjustment>)> {
    let (Setup { process, node, model, .. }, on_demand) = (setup, &setup.on_demand(rank));
    let plan_for = |requests: &ByRank<Request>| {
        let problem =
            Problem { node, model: model.as_ref(), rank, grants, memory: &process.memory, requests, on_demand };
        let mut warnings = Warnings::default();
        plan::plan(&problem, &mut warnings).map(|plan| (plan, warnings))
    };
    let (mut best, mut adjustment) = (plan_for(requests)?, None);
    for requests in program::requests_for_more_cpus(setup, requests, &best.0) {
        let wider = plan_for(&requests)?;
        if program::lacks_cpus(setup, &best.0) && program::fewest_cpus(&wider.0) > program::fewest_cpus(&best.0) {
            (best, adjustment) = (wider, setup.program.known.threads.total.map(Adjustment::MoreCpus));
        }
    }
    warnings.add_all(best.1);
    Ok((best.0, adjustment))
}

fn render(
    setup: &Setup,
    rank: &Rank,
    (grant, gpus_without_gpurun): (&Grant, usize),
    plan: &Plan,
    numa_policy: NumaPolicy,
    mps: &[(LocalRank, Daemon)],
    warnings: &mut Warnings,
) -> Result<Rendered> {
    let Setup { process, program, node, config, job, .. } = setup;
    let context = render::Context {
        env: &process.env,
        host: &process.host,
        program: &program.known,
        gpus_without_gpurun,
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
