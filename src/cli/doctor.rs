//! `gpurun doctor`: its options, of which `--report` takes only a few.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgMatches, Args};

use super::args::CommonArgs;
use crate::diagnose::doctor::{Doctor, report};
use crate::model::Result;

/// The options of a launch that agree with what `--report` does. It prints JSON, and no warnings.
const FOR_REPORT: [&str; 4] = ["profile", "sysroot", "json", "quiet"];

#[derive(Debug, Args)]
pub(crate) struct DoctorArgs {
    /// The program, which is examined but not run
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Instead print one line of facts about this node, which `gpurun audit` compares with the other nodes'
    #[arg(long, conflicts_with = "command")]
    report: bool,
    /// Also write what a bug report needs: the kernel's files that gpurun reads, without UUIDs, addresses or host names
    #[arg(long, value_name = "FILE.tar.gz", conflicts_with = "report")]
    capture: Option<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
}

impl DoctorArgs {
    /// What is wrong if an option was typed that would have no effect. A variable may be meant for the job's launches.
    pub(super) fn mistake(&self, matches: &ArgMatches) -> Option<String> {
        if !self.report {
            return None;
        }
        let typed = CommonArgs::typed(matches);
        let idle = typed.iter().filter_map(clap::Arg::get_long).find(|name| !FOR_REPORT.contains(name))?;
        Some(format!("--{idle} has no effect on doctor --report, which only lists facts for `gpurun audit`. Drop it"))
    }

    /// Returns whether the node is sound, as far as this command judges it.
    pub(super) fn run(self) -> Result<bool> {
        let CommonArgs { site, options, json, strict, .. } = self.common;
        if self.report {
            return report::run(&site.into()).map(|()| true);
        }
        Doctor { site: site.into(), options: options.into(), command: self.command, capture: self.capture }
            .run(json, strict)
    }
}
