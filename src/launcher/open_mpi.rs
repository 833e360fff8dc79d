//! Open MPI's `mpirun`, versions 4 and 5.

use super::{Launcher, Traits, View};
use crate::model::{ByRank, CpuGrant, CpuSet, Environment, Id, LauncherKind, LocalRank};

/// The variables that pass a list of cores on to the ranks.
const CORE_LISTS: [&str; 3] =
    ["OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_hwloc_base_cpu_list", "PRTE_MCA_hwloc_default_cpu_list"];
const MAPPINGS: [&str; 2] = ["OMPI_MCA_rmaps_base_mapping_policy", "PRTE_MCA_rmaps_default_mapping_policy"];
const BINDINGS: [&str; 2] = ["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"];

pub(crate) struct OpenMpi;

impl Launcher for OpenMpi {
    fn traits(&self) -> &'static Traits {
        &Traits {
            kind: LauncherKind::OpenMpi,
            daemons: &["orted", "orterun", "prte", "mpirun", "mpiexec"],
            local_rank: &["OMPI_COMM_WORLD_LOCAL_RANK"],
            local_size: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
            rank: &["OMPI_COMM_WORLD_RANK"],
            size: &["OMPI_COMM_WORLD_SIZE"],
            step: &["PMIX_NAMESPACE"],
            ..Traits::PLAIN
        }
    }

    fn has_several_programs(&self, env: &Environment) -> bool {
        env.text("OMPI_NUM_APP_CTX").is_some_and(|programs| programs != "1")
    }

    fn cpus(&self, view: &View<'_>) -> CpuGrant {
        let env = view.env();
        if let Some(list) = CORE_LISTS.iter().find_map(|name| env.text(name)) {
            return view.kept(masks_of_list(view, list));
        }
        // Version 5 leaves no trace of its options in the environment.
        let arguments = if env.has("PRTE_LAUNCHED") { view.mpirun_arguments() } else { Vec::new() };
        let given = |options: &[&str]| option_value(&arguments, options);
        let mapping =
            given(&["map-by", "mapby"]).or(MAPPINGS.iter().find_map(|name| env.text(name))).unwrap_or_default();
        let mapping = mapping.to_lowercase();
        let qualifier = |name: &str| mapping.split(':').find_map(|part| part.strip_prefix(name));

        if let Some(list) = given(&["cpu-set", "cpu-list"]).or(qualifier("pe-list=")) {
            return view.kept(masks_of_list(view, list));
        }
        let binding = given(&["bind-to", "bindto"]).or(BINDINGS.iter().find_map(|name| env.text(name)));
        let has_rank_file =
            env.has("OMPI_MCA_orte_rankfile") || given(&["rankfile", "rf"]).or(qualifier("rankfile")).is_some();
        let is_beside_its_nic = mapped_nics(env).is_some();
        if has_rank_file
            || is_beside_its_nic
            || binding.is_some_and(|binding| !binding.to_lowercase().starts_with("none"))
        {
            return view.kept(None);
        }
        CpuGrant { per_task: qualifier("pe=").and_then(|count| count.parse().ok()), ..view.daemons_pool() }
    }
}

/// The NICs to which `--map-by device=nic` has tied this rank, and beside which it has bound it. Other nodes than mpirun's cannot
/// see that option, so it is told by the pair of variables that PMIx writes for it (`src/mca/pnet/nvd/pnet_nvd.c`).
///
/// `--map-by device=gpu` needs nothing here: it gives each rank a GPU list of its own, which gpurun never leaves.
pub(crate) fn mapped_nics(env: &Environment) -> Option<Vec<&str>> {
    let nics: Vec<_> = env.text("NCCL_IB_HCA").filter(|_| env.has("PRTE_LAUNCHED"))?.split(',').collect();
    let for_ucx = env.text("UCX_NET_DEVICES")?.split(',').map(|device| device.strip_suffix(":*"));
    for_ucx.eq(nics.iter().copied().map(Some)).then_some(nics)
}

fn option_value<'a>(arguments: &'a [String], options: &[&str]) -> Option<&'a str> {
    // What follows gpurun on the line is the program's.
    let mut ours = arguments.iter().take_while(|argument| !argument.ends_with("gpurun"));
    while let Some(argument) = ours.next() {
        let (name, value) = argument.split_once('=').map_or((&**argument, None), |(name, value)| (name, Some(value)));
        if name.starts_with('-') && options.contains(&name.trim_start_matches('-')) {
            return value.or_else(|| ours.next().map(String::as_str));
        }
    }
    None
}

/// Ranks get either the whole list or one core of it each, in turn. The list counts cores in hwloc's order.
fn masks_of_list(view: &View<'_>, list: &str) -> Option<ByRank<CpuSet>> {
    let own = &view.process.cpus;
    let ranges =
        list.split(',').take(LocalRank::LIMIT).map(|range| range.parse().ok()).collect::<Option<Vec<CpuSet>>>()?;
    if view.node.core_count(own) == CpuSet::union(&ranges).len() {
        return view.by_local_rank(std::slice::from_ref(own));
    }
    let cores: Vec<_> = view.node.cores.iter().filter(|core| core.overlaps(&view.process.cpuset)).collect();
    let listed = ranges.iter().flat_map(CpuSet::iter).take(LocalRank::LIMIT);
    view.by_local_rank(&listed.map(|place| cores.get(place.0).copied().cloned()).collect::<Option<Vec<_>>>()?)
}
