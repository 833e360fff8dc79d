//! The one list of the codes that name warnings, notes and findings.

use serde::Serialize;
use strum::VariantNames;

use super::text;
use crate::model::parse::deserialize_by_parsing;

/// Scripts and profiles match these names, so they never change. docs/reference/codes.md explains each, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", parse_err_ty = String, parse_err_fn = Self::unknown)]
#[serde(into = "&str")]
pub enum Code {
    // Warnings.
    BindFailed,
    ClaimLost,
    CoresBusy,
    CoresLeft,
    CoresOversubscribed,
    CoresShared,
    CpusUnknown,
    DeviceStale,
    GpuAssumed,
    GpuBusy,
    GpuFar,
    GpuIdle,
    GpuOther,
    GpuOverridden,
    GpuShared,
    GpuUnproven,
    GpuUnreachable,
    GpuUnused,
    GpuVendors,
    GpusPerDaemon,
    GpusUnknown,
    GtlMissing,
    LocalSizeUnknown,
    MemlockLow,
    MemoryLow,
    MpsUnavailable,
    NicPolicy,
    NoGpu,
    NotPlaced,
    NotWatched,
    OmpPlaces,
    OptionsConflict,
    PeersAbsent,
    PeersHidden,
    ProbeFailed,
    ProfileMismatch,
    ProfileUnread,
    ProgramStops,
    RankForeign,
    Stalled,
    SuspectSetting,
    ThreadsCrowded,
    TooManyThreads,
    TopologyUnread,
    VisibleUnmet,

    // Notes.
    CoresBorrowed,
    CoresIdle,
    GpuUnlocated,
    GpuUseUnknown,
    LauncherInside,
    MpsUnused,
    NicUnapplied,
    PicksByRank,
    ProfileLeftOut,
    ProgramPins,
    ProgramUnseen,
    PythonPinned,
    ThreadsInherited,
    TopologyPartial,
    VariableDiscouraged,
    VariableIneffective,
    VariableInvalid,
    VariableMisspelt,
    VisibleOverruled,
    WorkersFar,

    // What only `audit` finds, in a job's lines.
    LinesDamaged,
    NicFar,
    RanksMissing,
    RuntimeAbsent,
    RuntimeDiffers,
    RuntimeFails,
    VariableDiffers,

    // What only `audit` finds, by comparing nodes.
    BusyProcesses,
    CoreCount,
    DriverHangs,
    DriverVersion,
    GpuCount,
    GpuEcc,
    GpuMemoryInUse,
    GpuModel,
    GpuNoDriver,
    GpuPages,
    GpuThrottled,
    MemoryInUse,
    MemoryTotal,
    NodesDiffer,
    NodesMissing,
    NvmlFails,
    PcieWidth,
    PortCount,
    PortDown,
    PortSlow,
}

impl Code {
    fn unknown(name: &str) -> String {
        text::unknown("warning code", name, Self::VARIANTS)
    }
}

deserialize_by_parsing!(Code);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_one_entry_for_each_code() {
        let entries = crate::testing::manual_entries("reference/codes.md");
        assert_eq!(entries, Code::VARIANTS);
    }
}
