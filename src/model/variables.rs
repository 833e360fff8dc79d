//! The environment variables that gpurun knows: those that filter GPUs, those that tune communication, and path lists.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::Lookup;

pub(crate) const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub(crate) const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub(crate) const HIP: &str = "HIP_VISIBLE_DEVICES";
pub(crate) const OPENCL: &str = "GPU_DEVICE_ORDINAL";
pub(crate) const LEVEL_ZERO: &str = "ZE_AFFINITY_MASK";
/// Every variable that filters some runtime's GPUs.
pub(crate) const GPU_FILTERS: [&str; 5] = [CUDA, ROCR, HIP, OPENCL, LEVEL_ZERO];
/// Where Grid Engine lists a job's GPUs, under the names that sites give that resource. No runtime reads these.
pub(crate) const GRID_ENGINE_GPUS: [&str; 3] = ["SGE_HGR_gpu", "SGE_HGR_GPU", "SGE_HGR_gpu_card"];
/// How the variables begin that tell a program how it was placed. No option's variable begins so, and a nested gpurun
/// therefore takes none of these for one.
pub(crate) const OWN_PREFIX: &str = "GPURUN_MY_";
pub(crate) const MPS_DIRECTORY: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// Version 3 has other commands, and gpurun's daemons are of version 2.
pub(crate) const MPS_PROTOCOL: &str = "CUDA_MPS_PROTOCOL_VERSION";
pub(crate) const OMP_THREADS: &str = "OMP_NUM_THREADS";
/// With any of these, someone has chosen Cray MPICH's NICs, or has changed how it numbers them.
pub(crate) const NIC_CHOICES: [&str; 4] =
    ["MPICH_OFI_NIC_POLICY", "MPICH_OFI_NIC_MAPPING", "MPICH_OFI_NUM_NICS", "FI_CXI_DEVICE_NAME"];

/// How the names begin of variables that the ranks of a job must agree on.
const COMMON: [&str; 19] = [
    "FI_", "HCOLL_", "HSA_", "I_MPI_ADJUST_", "I_MPI_FABRICS", "I_MPI_OFFLOAD", "I_MPI_OFI", "MPICH_", "MPIR_CVAR_",
    "MV2_USE_", "NCCL_", "OMPI_MCA_btl", "OMPI_MCA_coll", "OMPI_MCA_io", "OMPI_MCA_mtl", "OMPI_MCA_osc",
    "OMPI_MCA_pml", "RCCL_", "UCX_",
];

/// Tuning variables whose values may differ between ranks or nodes, even if their names begin as in `COMMON`.
const OWN: [&str; 14] = [
    "FI_CXI_DEVICE_NAME", "FI_EFA_IFACE", "FI_OPX_HFI_SELECT", "FI_VERBS_DEVICE_NAME", "HCOLL_MAIN_IB", "HFI_UNIT",
    "HSA_CU_MASK", "MPICH_OFI_NIC_MAPPING", "NCCL_IB_HCA", "NVSHMEM_HCA_LIST", "OMP_NUM_THREADS", "OMP_PLACES",
    "OMP_PROC_BIND", "UCX_NET_DEVICES",
];

/// The suffixes of variables that only name a file, a directory or a host, and so tune nothing.
const LOCATIONS: [&str; 7] = ["_DIR", "_FILE", "_HOME", "_HOSTNAME", "_PATH", "_ROOT", "_directory"];

pub(crate) fn must_be_equal(name: &str) -> bool {
    COMMON.iter().any(|start| name.starts_with(start))
        && !OWN.contains(&name)
        && !LOCATIONS.iter().any(|end| name.ends_with(end))
}

pub(crate) fn is_tuning(name: &str) -> bool {
    must_be_equal(name) || OWN.contains(&name) || GPU_FILTERS.contains(&name)
}

/// The variable, if any, that has OpenMP bind its threads, the first one included.
pub(crate) fn openmp_binding(variable: Lookup<'_, '_>) -> Option<&'static str> {
    if variable("OMP_PROC_BIND").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        return None;
    }
    ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"]
        .into_iter()
        .find(|name| variable(name).is_some_and(|it| !it.is_empty()))
}

/// The entries of a path list. The loader also takes spaces between those of LD_PRELOAD.
pub(crate) fn path_list<'a>(name: &str, list: &'a OsStr) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let is_preload = name == "LD_PRELOAD";
    let entries = list.as_bytes().split(move |&byte| byte == b':' || is_preload && byte == b' ');
    entries.filter(move |entry| !(list.is_empty() || is_preload && entry.is_empty()))
}
