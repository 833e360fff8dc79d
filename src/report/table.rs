//! A plan as tables: the ranks, then the variables.

use std::collections::HashSet;

use comfy_table::Color;
use indexmap::IndexMap;

use super::allocation::SiteNeeds;
use super::json;
use super::launch_line::LaunchLine;
use super::program::Recognised;
use crate::config::changes::{Change, Source};
use crate::config::profile::compare::ProfileMatch;
use crate::model::text::{bytes, count, join, or_dash, printable};
use crate::model::variables::GPU_FILTERS;
use crate::model::{GpuSet, LauncherKind, Note, Placement, Result};
use crate::pipeline::{Launch, Preview};
use crate::render::LaunchSpec;
use crate::report::output::{self, cell};

/// One line that says what is being placed where.
pub(crate) fn heading(launch: &Launch) -> String {
    let (setup, node) = (&launch.setup, &launch.setup.node);
    let kind =
        if let ProfileMatch::Kind(kind) = &setup.profile_match { format!(", node {kind}") } else { String::new() };
    let cores = count(node.cores.len(), "core");
    let gpus = count(node.gpus.len(), "GPU");
    printable(&format!(
        "Profile {}{kind}: {} on {cores} and {gpus}",
        setup.profile.name,
        count(launch.plan.known().len(), "rank")
    ))
}

pub(crate) fn render(launch: &Launch, preview: &Preview, notes: &[Note]) -> Result<String> {
    let specs: Vec<_> = launch.ranks.iter().map(|(_, spec)| spec).collect();
    let program: String =
        Recognised::of(launch).iter().flat_map(Recognised::lines).map(|line| printable(&line) + "\n").collect();
    let mut text = format!("{}\n{program}\n{}", heading(launch), ranks(launch));
    if launch.setup.node.unified_memory {
        text +=
            "CPU and GPU draw on one memory here: a rank's share must hold its host and its device data together.\n";
    }
    text += &output::lines(notes);
    text += &format!("\n{}", variables(&specs));
    for (rank, LaunchSpec { directories, tool, .. }) in specs.iter().enumerate() {
        let directories = directories.iter().map(|it| format!("rank {rank} makes {}", it.path.display()));
        let tool = (!tool.is_empty())
            .then(|| format!("rank {rank} runs under {}", join(tool.iter().map(|it| it.display()), " ")));
        text.extend(directories.chain(tool).map(|line| printable(&line) + "\n"));
    }
    if let Some(line) = LaunchLine::of(launch, preview) {
        let needs = SiteNeeds::of(&launch.setup, &line.wanted, preview.nodes.unwrap_or(1))?;
        text += &format!("\n{}{}", output::lines(&needs.comments), launch_line(&line));
    }
    Ok(text)
}

fn launch_line(LaunchLine { text, is_guessed, is_partial, launcher, wanted }: &LaunchLine) -> String {
    let gpus = if wanted.omits_idle_gpus { " without the idle GPUs" } else { "" };
    let guess = if *is_guessed { " under Slurm (the profile names no launcher)" } else { "" };
    let caveat = if *is_partial {
        " (the launcher decides which cores and GPUs you get, so they may differ from the table)"
    } else {
        ""
    };
    let advice = if *launcher == LauncherKind::Slurm && !wanted.is_whole_node && wanted.gpus > 0 {
        "On a shared node, give sbatch or salloc --gres-flags=enforce-binding, to get cores beside the GPUs.\n"
    } else {
        ""
    };
    format!("{advice}To launch it{gpus}{guess}{caveat}:\n{}\n", printable(text))
}

fn ranks(launch: &Launch) -> String {
    let node = &launch.setup.node;
    let row = |placement: &Placement| {
        let gpus = or_dash(placement.gpus.iter().copied().collect::<GpuSet>());
        let mut cards: Vec<_> = placement.gpus.iter().filter_map(|&gpu| node.gpu(gpu).attachment.pci).collect();
        cards.dedup();
        let share =
            json::memory_share(launch, placement).map_or_else(String::new, |share| format!("{} ", bytes(share)));
        vec![
            cell(placement.local_rank),
            cell(&placement.cpus),
            cell(or_dash(node.numa_of(&placement.cpus))),
            if placement.is_far { cell(format!("{gpus} (far)")).fg(Color::Red) } else { cell(gpus) },
            cell(or_dash(join(cards, " "))),
            cell(or_dash(join(placement.nics.iter().map(|nic| &nic.name), ","))),
            cell(format!("{share}{}", placement.memory)),
        ]
    };
    let rows: Vec<_> = launch.plan.known().iter().map(row).collect();
    let says_anything = |column: usize| rows.iter().any(|row| row[column].content() != "-");
    let titles = ["rank", "cores", "NUMA", "GPU", "PCI", "NIC", "memory"].into_iter().enumerate();
    let (columns, titles): (Vec<_>, Vec<_>) = titles.filter(|&(column, _)| says_anything(column)).unzip();
    output::table(&titles, rows.iter().map(|row| columns.iter().map(|&column| row[column].clone()).collect()))
}

/// Whether a change is made in every launch, to keep other vendors' runtimes and MPI libraries from undoing the placement.
fn is_routine(name: &str, change: &Change) -> bool {
    const MPI_BINDING: [&str; 3] = ["I_MPI_PIN", "MV2_ENABLE_AFFINITY", "MVP_ENABLE_AFFINITY"];
    match &change.value {
        None => change.source == Source::Placement && GPU_FILTERS.contains(&name),
        Some(value) => change.source == Source::Profile && MPI_BINDING.contains(&name) && value == "0",
    }
}

fn variables(specs: &[&LaunchSpec]) -> String {
    let all = specs.iter().flat_map(|spec| json::shown_changes(spec));
    let shown: HashSet<_> = all.filter(|(name, change)| !is_routine(name, change)).map(|(name, _)| name).collect();
    let mut variables = IndexMap::new();
    for (rank, spec) in specs.iter().enumerate() {
        for (name, change) in json::shown_changes(spec).filter(|(name, _)| shown.contains(name)) {
            let (values, _) = variables.entry(name).or_insert_with(|| (Vec::new(), &change.source));
            values.resize(rank, "(inherited)".into());
            values.push(change.value.as_ref().map_or("(unset)".into(), |value| value.to_string_lossy()));
        }
    }
    let rows = variables.into_iter().map(|(name, (mut values, source))| {
        values.resize(specs.len(), "(inherited)".into());
        let is_common = values.iter().all(|value| *value == values[0]);
        vec![cell(name), cell(source), cell(if is_common { values[0].to_string() } else { values.join(" | ") })]
    });
    output::table(&["variable", "from", "value, by rank where it differs"], rows)
}
