//! Whether a real runtime ends up with the devices that gpurun says.

use serde_json::Value;
use wildmatch::WildMatch;

use super::bed::Bed;
use super::cases::{Case, Launch, ROCR, Variables};
use crate::support::{Plan, items, text};

const KNOWN: &str = include_str!("../../testbed/runtimes/known");

#[derive(Debug)]
pub(super) struct Difference {
    pub case: String,
    pub what: String,
    has_crashed: bool,
    /// Whether a launch with these variables warns of them.
    is_warned: bool,
}

impl Difference {
    /// Whether it is of the kind that a line of `known` names, and matches its pattern.
    fn is_listed_by(&self, line: &str) -> bool {
        let (kind, pattern) = line.split_once(' ').unwrap();
        let is_of_kind = match kind {
            "crash" => self.has_crashed,
            "misspelt" => self.is_warned,
            "old" => true,
            _ => panic!("`known` has no kind `{kind}`"),
        };
        is_of_kind && WildMatch::new(pattern).matches(&self.case)
    }
}

/// Fails unless the `differences` on a node are exactly those that `known` lists for it.
#[track_caller]
pub(super) fn assert_all_known(bed: &Bed, differences: &[Difference]) {
    let place = format!("{} {}", bed.runtime.name, bed.node.name);
    let is_for_place = |line: &&str| {
        let pattern = line.split_once(' ').and_then(|(_kind, rest)| rest.split_once(':'));
        pattern.is_some_and(|(pattern, _case)| WildMatch::new(pattern).matches(&place))
    };
    let lines: Vec<_> = KNOWN.lines().filter(|line| !line.starts_with('#')).filter(is_for_place).collect();
    let unlisted = differences.iter().filter(|it| !lines.iter().any(|line| it.is_listed_by(line)));
    let stale = lines.iter().filter(|line| !differences.iter().any(|it| it.is_listed_by(line)));
    let faults: Vec<_> = unlisted
        .map(|it| format!("{}: {}", it.case, it.what))
        .chain(stale.map(|line| format!("no longer so: {line}")))
        .collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// `gpurun` is the command under test.
pub(super) fn differences(bed: &Bed, gpurun: &str, cases: &[Case]) -> Vec<Difference> {
    let mut differences = Vec::new();
    let mut declined = 0;
    for case in cases {
        let outcome = match &case.launch {
            Some(launch) => check_launch(bed, gpurun, &case.inherited, launch),
            None => check_where(bed, gpurun, &case.inherited).map(|()| Verdict::Agrees),
        };
        match outcome {
            Ok(Verdict::Agrees) => {}
            Ok(Verdict::Declined) => declined += 1,
            Err(Fault { what, shown }) => {
                let warnings = bed.call(&case.inherited, &[gpurun, "--dry-run", "true"]).err;
                let is_warned = warnings.contains("warning [gpu-unreachable]");
                differences.push(Difference { case: case.name(bed), what, has_crashed: shown.is_none(), is_warned });
            }
        }
    }
    assert!(2 * declined < cases.len(), "{}: gpurun declined {declined} of {} cases", bed.node.name, cases.len());
    differences
}

enum Verdict {
    Agrees,
    /// gpurun refused the launch, or warned that it cannot tell the GPUs, so there was nothing to compare.
    Declined,
}

struct Fault {
    what: String,
    shown: Option<Vec<usize>>,
}

/// The devices that a library shows behind the words `before`, by gpurun's numbers. `None` if it fails to start.
fn shown(bed: &Bed, env: &Variables, before: &[&str], api: &str) -> Option<Vec<usize>> {
    let ran = bed.call(env, &[before, &["witness", api]].concat());
    let number = |line: &str| bed.node.addresses.iter().position(|it| line.split(' ').nth(1) == Some(it)).unwrap();
    (ran.status == Some(0)).then(|| ran.out.lines().map(number).collect())
}

fn numbers(array: &Value) -> Vec<usize> {
    serde_json::from_value(array.clone()).unwrap()
}

fn agree(said: &[usize], shown: Option<Vec<usize>>) -> Result<(), Fault> {
    match shown {
        Some(shown) if shown == said => Ok(()),
        _ => Err(Fault { what: format!("gpurun says {said:?}, the runtime shows {shown:?}"), shown }),
    }
}

/// `gpurun where` reads the inherited lists as the runtime does.
fn check_where(bed: &Bed, gpurun: &str, env: &Variables) -> Result<(), Fault> {
    let said = numbers(&bed.call(env, &[gpurun, "where", "--json"]).json()["visible"]);
    agree(&said, shown(bed, env, &[], bed.runtime.api))
}

/// The rank sees the list that `--dry-run` states, with its own GPUs where `--visible` promises them.
fn check_launch(bed: &Bed, gpurun: &str, inherited: &Variables, launch: &Launch) -> Result<Verdict, Fault> {
    let env = [inherited.clone(), slurms_variables(launch)].concat();
    let words: Vec<_> = [gpurun, "--meet", "never"].into_iter().chain(launch.options.split(' ')).collect();
    let dry_run = bed.call(&env, &[&words[..], &["--dry-run", "--json", "--", "true"]].concat());
    // A refusal, such as that of two GPUs a rank where there is one, misleads nobody. Nor does a warning that gpurun cannot tell.
    if dry_run.status == Some(125) || dry_run.plan().codes().contains("gpus-unknown") {
        return Ok(Verdict::Declined);
    }
    let Plan(plan) = dry_run.plan();
    let said = numbers(&plan["whereabouts"]["visible"]);
    let rank = &plan["ranks"][0];
    let before = [&words[..], &["--"]].concat();
    agree(&said, shown(bed, &env, &before, bed.runtime.api))?;
    if !rank["env"][ROCR].is_null() {
        agree(&said, shown(bed, &env, &before, "hsa"))?;
    }

    let mut own: Vec<_> = items(&rank["gpus"]).map(|gpu| text(&gpu["pci"])).collect();
    let goes_by_rank = ["--visible all", "--visible keep"].iter().any(|it| launch.options.contains(it));
    let first = if goes_by_rank { launch.rank.checked_rem(said.len()).unwrap_or(0) } else { 0 };
    let mut taken: Vec<_> =
        said.iter().skip(first).take(own.len()).map(|&gpu| bed.node.addresses[gpu].clone()).collect();
    if bed.runtime.api == "ze" {
        // Level Zero cannot reorder.
        own.sort();
        taken.sort();
    }
    if own == taken {
        return Ok(Verdict::Agrees);
    }
    Err(Fault { what: format!("gpurun binds beside {own:?}, the program takes {taken:?}"), shown: Some(said) })
}

fn slurms_variables(&Launch { rank, ranks, .. }: &Launch) -> Variables {
    let all: Vec<_> = (0..ranks).map(|rank| rank.to_string()).collect();
    let numbers = [
        ("SLURM_JOB_ID", 7),
        ("SLURM_STEP_ID", 0),
        ("SLURM_NODEID", 0),
        ("SLURM_LOCALID", rank),
        ("SLURM_PROCID", rank),
        ("SLURM_NTASKS", ranks),
        ("SLURM_STEP_NUM_TASKS", ranks),
        ("SLURM_STEP_TASKS_PER_NODE", ranks),
    ];
    numbers
        .into_iter()
        .map(|(name, number)| (name, number.to_string()))
        .chain([("SLURM_GTIDS", all.join(","))])
        .collect()
}
