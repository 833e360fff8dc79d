//! The descriptions of a node that people have: hwloc's XML, NCCL's and RCCL's, and the text of `nvidia-smi topo -m`.

pub(super) mod nccl;
mod smi;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::probe;
use crate::model::{Cpu, CpuSet, Error, Hardware, Numa, NumaId, PortSpeeds, Result};

/// The dump of the largest nodes is under 2 MiB.
const SIZE_LIMIT: u64 = 64 << 20;
/// More GPUs, or more NICs, than any node has.
const DEVICE_LIMIT: usize = 1024;

/// `path` may be a pipe, so it is read once.
pub(crate) fn read(path: &Path) -> Result<(Hardware, PortSpeeds)> {
    let unreadable = |why: String| Error::Probe(format!("cannot read {}: {why}", path.display()));
    let formats = "Give a dump made by `lstopo FILE.xml`, NCCL's XML, or the output of `nvidia-smi topo -m`";
    let text = read_text(path).map_err(|why| unreadable(format!("{why}. {formats}")))?;
    let without_speeds = |hardware| (hardware, PortSpeeds::default());
    if text.contains("<topology") {
        return probe::dump(&text).map(without_speeds).map_err(|why| {
            unreadable(if text.contains("<topology version=\"3.") {
                "it is hwloc 3's XML. Convert it with that hwloc's `lstopo -i FILE.xml --of v2xml NEW.xml`".into()
            } else {
                why.to_string()
            })
        });
    }
    let described = if text.contains("<system") {
        nccl::parse(&text).and_then(nccl::System::into_hardware)
    } else {
        smi::parse(&text).map(without_speeds)
    };
    described.map_err(|why| unreadable(format!("{why}. {formats}")))
}

pub(super) fn read_text(path: &Path) -> std::result::Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|why| why.to_string())?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err("it is over the limit of 64 MiB".into());
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// A node of which only the NUMA nodes' CPUs are known. Linux numbers every core's second thread after all first ones, so
/// where each NUMA node has the same CPUs in both halves, those are taken for the threads of one core.
fn node_of(numa: BTreeMap<NumaId, CpuSet>) -> std::result::Result<Hardware, String> {
    let all = CpuSet::union(numa.values());
    let half = all.iter().last().ok_or("it names no CPUs")?.0.div_ceil(2);
    if numa.values().map(CpuSet::len).sum::<usize>() > all.len() {
        return Err("it puts a CPU in two NUMA nodes".into());
    }
    let sibling = |cpu: Cpu| Cpu(if cpu.0 < half { cpu.0 + half } else { cpu.0 - half });
    let has_smt = numa.values().all(|cpus| cpus.iter().all(|cpu| cpus.contains(sibling(cpu))) && cpus.len() < 2 * half);
    let core = |cpu: Cpu| [cpu].into_iter().chain(has_smt.then(|| sibling(cpu))).collect();
    Ok(Hardware {
        cores: all.iter().filter(|cpu| !has_smt || cpu.0 < half).map(core).collect(),
        numa: numa.into_iter().map(|(id, cpus)| Numa::new(id, cpus)).collect(),
        ..Hardware::default()
    })
}
