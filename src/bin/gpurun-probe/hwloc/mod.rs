//! A node from hwloc: its cores, caches and memory here, and its devices in `devices`.

mod devices;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use gpurun::hardware::{Cpu, CpuSet, Hardware, Numa, NumaId};
use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TypeFilter};

use crate::Result;

/// The dump of the largest nodes is under 2 MiB.
const DUMP_LIMIT: u64 = 64 << 20;

/// Without a file, it reads standard input.
fn read_text(file: Option<&Path>) -> io::Result<String> {
    let source: Box<dyn Read> = match file {
        Some(file) => Box::new(File::open(file)?),
        None => Box::new(io::stdin()),
    };
    let text = io::read_to_string(source.take(DUMP_LIMIT + 1))?;
    if text.len() as u64 > DUMP_LIMIT { Err(io::Error::other("it is over the limit of 64 MiB")) } else { Ok(text) }
}

pub(crate) fn read(dump: Option<&Path>) -> Result<Hardware> {
    let builder = Topology::builder().with_io_type_filter(TypeFilter::KeepAll)?;
    let topology = match dump {
        // gpurun reads the whole node whatever its cpuset, and so must the second opinion.
        None => builder.with_flags(BuildFlags::INCLUDE_DISALLOWED)?.build().map_err(|_| {
            "hwloc finds no CPUs in these files. It needs more of /sys than gpurun does, such as each CPU's core_siblings"
        })?,
        Some(dump) => {
            // gpurun gives a dump on standard input, and names the file itself.
            let file = Some(dump).filter(|&dump| dump != Path::new("-"));
            let refuse = |why: String| {
                let subject = file.map(|file| format!("cannot read {}: ", file.display())).unwrap_or_default();
                format!("{subject}{why}. Make a dump with `lstopo FILE.xml`")
            };
            let text = read_text(file).map_err(|why| refuse(why.to_string()))?;
            // hwloc's own XML reader knows neither a byte-order mark nor CRLF.
            let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            let built = builder.from_xml(&text).ok().and_then(|builder| builder.build().ok());
            built.ok_or_else(|| {
                refuse(format!("it is not XML that hwloc {} can read", hwlocality::hwloc_api_version() >> 16))
            })?
        }
    };
    let groups = |kind| topology.objects_with_type(kind).map(cpus).collect::<Result<Vec<_>>>();
    let mut cores = groups(ObjectType::Core)?;
    if cores.is_empty() {
        cores = groups(ObjectType::PU)?;
    }
    let mut l3 = groups(ObjectType::L3Cache)?;
    for groups in [&mut cores, &mut l3] {
        groups.retain(|group| !group.is_empty());
    }
    let mut node = Hardware { cores, l3, numa: numa(&topology, dump.is_some())?, ..Hardware::default() }.sorted();
    devices::add(&topology, &mut node)?;
    Ok(node)
}

fn cpus(object: &TopologyObject) -> Result<CpuSet> {
    let Some(set) = object.cpuset() else { return Ok(CpuSet::default()) };
    Ok(set.iter_set().map(|cpu| Cpu::try_from(usize::from(cpu))).collect::<std::result::Result<_, _>>()?)
}

/// hwloc gives a NUMA node the CPUs that are near it. The kernel gives each CPU to one node, as this does.
fn numa(topology: &Topology, is_dump: bool) -> Result<Vec<Numa>> {
    let mut objects: Vec<_> = topology.objects_with_type(ObjectType::NUMANode).collect();
    objects.sort_by_key(|object| object.os_index());
    let distances = topology.distances_with_type(Default::default(), ObjectType::NUMANode).unwrap_or_default();
    let distance = |from, to| Some(distances.first()?.object_pair_distance((from, to))?.0 as u32);
    let mut nodes = Vec::new();
    for &object in &objects {
        let bytes = match object.attributes() {
            Some(ObjectAttributes::NUMANode(memory)) => memory.local_memory().map(u64::from),
            _ => None,
        };
        let id = NumaId::try_from(object.os_index().unwrap_or(0))?;
        let distances = objects.iter().map(|&other| distance(object, other)).collect::<Option<_>>().unwrap_or_default();
        nodes.push(Numa { id, cpus: cpus(object)?, has_memory: bytes.is_some(), bytes, distances });
    }
    // A synthetic topology states no sizes at all.
    if nodes.iter().all(|numa| !numa.has_memory) {
        nodes.iter_mut().for_each(|numa| numa.has_memory = true);
    }

    let mut narrowest_first: Vec<_> = nodes.iter_mut().collect();
    narrowest_first.sort_by_key(|numa| numa.cpus.len());
    let mut taken = CpuSet::default();
    for numa in narrowest_first {
        numa.cpus = &numa.cpus - &taken;
        taken = &taken | &numa.cpus;
    }
    // Version 1 dumps lose NUMA nodes that have no memory, and leave a group of CPUs in the place of each.
    for group in topology.objects_with_type(ObjectType::Group).chain([topology.root_object()]).filter(|_| is_dump) {
        let cpus = &cpus(group)? - &taken;
        let id = (0..).map(NumaId).find(|&id| nodes.iter().all(|numa| numa.id != id));
        if let Some(id) = id.filter(|_| !cpus.is_empty()) {
            taken = &taken | &cpus;
            nodes.iter_mut().for_each(|numa| numa.distances.clear());
            nodes.push(Numa { id, cpus, has_memory: false, bytes: None, distances: Vec::new() });
        }
    }
    Ok(nodes)
}
