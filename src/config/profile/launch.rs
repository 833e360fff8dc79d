//! `[launch]`: how jobs are started at the site, for the line that `plan` prints and for the remedies of warnings.

use serde::Deserialize;

use crate::model::one_or_many::OneOrMany;
use crate::model::{CpuUnit, GpuFlag, LauncherKind};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct LaunchKeys {
    pub launcher: Option<SiteLauncher>,
    pub cpu_unit: Option<CpuUnit>,
    pub gpu_flag: Option<GpuFlag>,
    /// Further words for that launcher.
    pub flags: OneOrMany<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SiteLauncher {
    Slurm,
    Flux,
    Pals,
}

impl From<SiteLauncher> for LauncherKind {
    fn from(launcher: SiteLauncher) -> Self {
        match launcher {
            SiteLauncher::Slurm => Self::Slurm,
            SiteLauncher::Flux => Self::Flux,
            SiteLauncher::Pals => Self::Pals,
        }
    }
}
