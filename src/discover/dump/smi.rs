//! The text of `nvidia-smi topo -m`, as pasted from a terminal or quoted in an issue.

use std::collections::BTreeMap;

use super::cpus::node_of;
use super::{DEVICE_LIMIT, Dump};
use crate::model::{Attachment, CpuSet, Fabric, Gpu, Hardware, Nic, NumaId, NumaSet, Vendor};

/// The paths between two devices within one NUMA node, longest first. `SOC` and `SYS` leave it.
const PATHS: [&str; 4] = ["NODE", "PHB", "PXB", "PIX"];

struct Row<'a> {
    label: &'a str,
    /// To each device, as a place in [`PATHS`].
    paths: Vec<Option<usize>>,
    /// The CPU affinity and the NUMA affinity, which only GPUs have.
    affinities: &'a [&'a str],
}

/// What a GPU's row says of the CPUs near it. Either set is empty where it says nothing.
struct Affinity {
    cpus: CpuSet,
    numa: NumaSet,
}

/// `text` begins with the table's heading.
pub(super) fn parse(text: &str) -> Result<Dump, String> {
    /// A row has a few bytes for each device, and the legends are short.
    const LINES: usize = 4 * DEVICE_LIMIT;
    let text: String = text.split_inclusive('\n').take(LINES).filter(|line| line.len() < 16 * DEVICE_LIMIT).collect();
    let text = strip_ansi_escapes::strip_str(text.replace('\t', " ")).replace("[4m", "").replace("[0m", "");
    let words = |line| str::split(line, |c: char| c.is_whitespace() || ">|#`".contains(c)).flat_map(cells).collect();
    let lines: Vec<Vec<&str>> = text.lines().map(words).collect();
    let rows = rows(&lines)?;
    let (gpus, nics) = rows.split_at(rows.iter().take_while(|row| row.label.starts_with("GPU")).count());

    let columns = gpus.iter().map(|gpu| gpu.affinities.len()).max().unwrap_or(0);
    let affinities = gpus.iter().map(|gpu| Affinity::of(gpu, columns)).collect::<Result<Vec<_>, _>>()?;
    let Dump { hardware, mut gaps, .. } = node_of(numa_nodes(&affinities))?;
    if let Some((gpu, wide)) = gpus.iter().zip(&affinities).find(|(_, it)| it.numa.len() > 1) {
        gaps.push(format!(
            "the file puts {} on NUMA nodes {} at once, so which of CPUs {} are nearest to it is unknown",
            gpu.label, wide.numa, wide.cpus
        ));
    }
    let near_cpus = |it: Affinity| match it.numa.first() {
        Some(id) if it.cpus.is_empty() => hardware.cpus_near(id),
        _ => it.cpus,
    };
    let near: Vec<_> = affinities.into_iter().map(near_cpus).collect();
    let attachment = |device: usize| {
        // The first device within a path's reach names the bridge at which that path turns.
        let first_within = |path: usize| rows[device].paths.iter().position(|it| it.is_some_and(|it| it >= path));
        let bridge = |path: usize| format!("{}{}", PATHS[path].to_lowercase(), first_within(path).unwrap_or(device));
        let beside = if device < gpus.len() { Some(device) } else { first_within(0) };
        let near = beside.and_then(|gpu| near.get(gpu)).cloned().unwrap_or_default();
        Attachment { bridges: (1..PATHS.len()).map(bridge).collect(), near, ..Attachment::default() }
    };
    let nic = |(place, row): (usize, &Row<'_>)| {
        let key = format!("{}:", row.label);
        let name = lines.iter().find(|line| line.len() == 2 && line[0] == key).map_or(row.label, |legend| legend[1]);
        let fabric = Fabric::of_device_name(name).unwrap_or(Fabric::InfiniBand);
        Nic::new(name.into(), fabric, 1, attachment(gpus.len() + place))
    };
    let node = Hardware {
        gpus: (0..gpus.len()).map(|gpu| Gpu::new(Vendor::Nvidia, attachment(gpu))).collect(),
        nics: nics.iter().enumerate().map(nic).collect(),
        ..hardware
    };
    Ok(Dump { hardware: node.sorted(), gaps, ..Dump::default() })
}

impl Affinity {
    /// `columns` is how many the longest row has after its paths.
    fn of(&Row { label, affinities, .. }: &Row<'_>, columns: usize) -> Result<Self, String> {
        let (cpus, numa) = match *affinities {
            // Inside a job, a GPU beside none of the job's CPUs has an empty column.
            [id, ..] if affinities.len() < columns && id.parse::<NumaId>().is_ok() => ("", id),
            [id, "N/A"] if id.parse::<NumaId>().is_ok() => ("", id),
            [] | ["N/A", ..] => ("", affinities.get(1).copied().unwrap_or_default()),
            [_, "N/A"] if columns > 2 => return Err(run_together(label)),
            [cpus, ..] => (cpus, affinities.get(1).copied().unwrap_or_default()),
        };
        if is_cut(cpus) {
            return Err(format!(
                "the CPU list of {label}, {cpus}, is cut short, as nvidia-smi cuts it where the sockets' CPUs alternate"
            ));
        }
        let cpus = cpus.parse().map_err(|_| format!("the CPU affinity of {label} is no list of CPUs"))?;
        Ok(Self { cpus, numa: numa.parse().unwrap_or_default() })
    }
}

/// Whether a list of single CPUs, evenly spaced, just fills nvidia-smi's column.
fn is_cut(list: &str) -> bool {
    let cpus: Vec<usize> = list.split(',').map_while(|cpu| cpu.parse().ok()).collect();
    let is_evenly_spaced = cpus.windows(3).all(|it| it[0] + 1 < it[1] && it[0] + it[2] == 2 * it[1]);
    list.ends_with([',', '-'])
        || (10..=15).contains(&list.len()) && !list.contains('-') && cpus.len() > 3 && is_evenly_spaced
}

/// The CPUs of each NUMA node. Where a row gives it no number, it gets the first that is free.
fn numa_nodes(affinities: &[Affinity]) -> BTreeMap<NumaId, CpuSet> {
    let mut numa = BTreeMap::<NumaId, CpuSet>::new();
    let (narrow, wide): (Vec<_>, Vec<_>) = affinities.iter().partition(|it| it.numa.len() <= 1);
    for it in narrow.into_iter().chain(wide) {
        let cpus = if it.numa.len() > 1 { &it.cpus - &CpuSet::union(numa.values()) } else { it.cpus.clone() };
        if !cpus.is_empty() && numa.values().all(|known| *known != cpus) {
            let id = it.numa.iter().chain((0..).map(NumaId)).find(|id| !numa.contains_key(id)).unwrap_or_default();
            numa.insert(id, cpus);
        }
    }
    for id in affinities.iter().filter(|it| it.cpus.is_empty()).filter_map(|it| it.numa.first()) {
        numa.entry(id).or_default();
    }
    numa
}

/// The cells in a word. There are several where a terminal has lost the tabs between them.
fn cells(word: &str) -> Vec<&str> {
    const NAMES: [&str; 9] = ["SYS", "SOC", "NODE", "PHB", "PXB", "PIX", "X", "N/A", "CPU"];
    const NUMBERED: [&str; 5] = ["GPU", "NIC", "NV", "mlx4_", "mlx5_"];
    let first_cell = |text: &str| {
        let length_of = |allowed: fn(char) -> bool, text: &str| text.len() - text.trim_start_matches(allowed).len();
        let numbered = |start: &&str| Some(start.len() + length_of(|c| c.is_ascii_digit(), text.strip_prefix(start)?));
        let list =
            || text.starts_with(|c: char| c.is_ascii_digit()).then(|| length_of(|c| "0123456789,-".contains(c), text));
        let name = NAMES.iter().find(|name| text.starts_with(*name)).map(|name| name.len());
        name.or_else(|| NUMBERED.iter().find_map(numbered)).or_else(list)
    };
    let mut cells = Vec::new();
    let mut rest = word;
    while !rest.is_empty() {
        let Some(length) = first_cell(rest) else { return vec![word] };
        cells.push(&rest[..length]);
        rest = &rest[length..];
    }
    cells
}

fn run_together(label: &str) -> String {
    format!(
        "cells in the row of {label} have run together. Send nvidia-smi's output to a file, and not through a terminal"
    )
}

fn rows<'a>(lines: &'a [Vec<&'a str>]) -> Result<Vec<Row<'a>>, String> {
    let is_heading = |line: &Vec<&str>| line.first() == Some(&"GPU0") && line.contains(&"CPU");
    let heading = lines.iter().position(is_heading).ok_or("it is none of the known formats")?;
    let labels: Vec<_> = lines[heading].iter().copied().take_while(|&word| word != "CPU").collect();
    if labels.len() > DEVICE_LIMIT {
        return Err(format!("it has over {DEVICE_LIMIT} devices"));
    }
    let mut rest = lines[heading + 1..].iter();
    let row = |(place, &label): (usize, &&'a str)| {
        let line = rest.find(|line| line.first() == Some(&label));
        let cells =
            line.and_then(|line| line[1..].split_at_checked(labels.len())).filter(|(cells, _)| cells[place] == "X");
        let (cells, affinities) = cells.ok_or_else(|| format!("the row of {label} is missing or cut short"))?;
        if !cells.iter().all(|cell| cell.starts_with(char::is_uppercase) && !cell.contains(['-', ','])) {
            return Err(run_together(label));
        }
        let path = |&cell: &&str| PATHS.iter().position(|&path| path == if cell == "X" { "PIX" } else { cell });
        Ok(Row { label, paths: cells.iter().map(path).collect(), affinities })
    };
    let mut rows = labels.iter().enumerate().map(row).collect::<Result<Vec<_>, String>>()?;
    // Between GPUs, an NVLink hides the PCI path. It is at least as short as their paths to any one NIC.
    let gpus = labels.iter().take_while(|label| label.starts_with("GPU")).count();
    for (a, b) in (0..gpus).flat_map(|a| (0..gpus).map(move |b| (a, b))) {
        let through_nics = (gpus..labels.len()).map(|nic| rows[a].paths[nic].min(rows[b].paths[nic])).max().flatten();
        rows[a].paths[b] = rows[a].paths[b].max(through_nics);
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        /// Switches 0 and 1 are on NUMA node 1, and 2 and 3 on node 0.
        #[test]
        fn devices_share_a_bridge_where_the_matrix_says_so_however_it_was_pasted(
            gpus in vec(0..4usize, 1..6),
            nics in vec(0..4usize, 0..6),
            gap in prop::sample::select(&["\t", "   ", " | "][..]),
            end in prop::sample::select(&["\n", "\r\n", "\n> "][..]),
        ) {
            let switches = [&gpus[..], &nics].concat();
            let label = |it: usize| if it < gpus.len() { format!("GPU{it}") } else { format!("NIC{}", it - gpus.len()) };
            let labels: Vec<_> = (0..switches.len()).map(label).collect();
            let mut text = format!("$ nvidia-smi topo -m{end}{gap}\x1b[4m{}{gap}CPU Affinity{gap}NUMA Affinity\x1b[0m{end}", labels.join(gap));
            for (a, &switch) in switches.iter().enumerate() {
                let path = |b: usize| match switches[b] {
                    _ if a == b => " X ",
                    _ if a.max(b) < gpus.len() => "NV12",
                    other if other == switch => "PXB",
                    other => if other / 2 == switch / 2 { "NODE" } else { "SYS" },
                };
                let affinities = if a < gpus.len() { ["4-7,12-15 1", "0-3,8-11 0"][switch / 2] } else { "" };
                text += &format!("{}{gap}{}{gap}{affinities}{end}", labels[a], (0..switches.len()).map(path).collect::<Vec<_>>().join(gap));
            }
            text.extend((0..nics.len()).map(|nic| format!("  NIC{nic}: mlx5_{nic}{end}")));

            let node = parse(&text).unwrap().hardware;
            prop_assert_eq!((node.gpus.len(), node.nics.len()), (gpus.len(), nics.len()));
            for (gpu, switch) in node.gpus.iter().zip(&gpus) {
                prop_assert_eq!(node.numa_of(&gpu.attachment.near).first(), Some(NumaId(1 - switch / 2)));
                for (place, nic) in node.nics.iter().enumerate() {
                    prop_assert_eq!(&nic.name, &format!("mlx5_{place}"));
                    prop_assert_eq!(nic.attachment.bridges[1] == gpu.attachment.bridges[1], nics[place] == *switch);
                }
            }
            prop_assert!(parse(&text[..text.rfind(" X ").unwrap()]).is_err());
        }
    }
}
