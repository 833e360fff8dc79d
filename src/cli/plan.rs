//! `gpurun plan`: the launch's own decision, for a grant that is made up.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgMatches, Args};

use super::args::{CommonArgs, uses};
use crate::config::profile::built_in;
use crate::diagnose::doctor::variables;
use crate::model::{CpuSet, Error, GlobalRank, GpuSet, LauncherKind, LocalRank, Result, Size};
use crate::pipeline::Preview;
use crate::report::{batch_script, json, messages, output, picture, table};

#[derive(Debug, Args)]
pub(crate) struct PlanArgs {
    /// Ranks on the node [default: one for each GPU]
    #[arg(short = 'n', long, alias = "local-size", value_name = "N")]
    ranks: Option<Size<LocalRank>>,
    /// The job's nodes, for the line to type
    #[arg(short = 'N', long, value_name = "N")]
    nodes: Option<Size<GlobalRank>>,
    /// Print only a batch script for the job
    #[arg(long)]
    script: bool,
    /// One of the profile's kinds of node, or `this` [default: its first, else this]
    #[arg(long, value_name = "KIND", conflicts_with = "topology")]
    node: Option<String>,
    /// The node of a file: lstopo's or NCCL's XML, or the output of `nvidia-smi topo -m`
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The CPUs that the launcher would grant [default: all but the site's reserved ones]
    #[arg(long, value_name = "LIST")]
    allowed_cpus: Option<CpuSet>,
    /// The GPUs that the launcher would grant [default: all]
    #[arg(long, value_name = "LIST")]
    allowed_gpus: Option<GpuSet>,
    /// Also draw the node
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// The launcher whose flags the warnings name
    #[arg(long, env = "GPURUN_LAUNCHER", value_name = "NAME")]
    launcher: Option<LauncherKind>,
    /// A program, for the variables that depend on what it links
    #[arg(value_name = "PROGRAM", last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    common: CommonArgs,
    #[arg(skip)]
    options: Vec<OsString>,
}

impl PlanArgs {
    /// Keeps the options that a launch takes too, for the launch line.
    pub(super) fn remember_options(&mut self, matches: &ArgMatches) {
        let is_detected_there = match &self.common.site.profile[..] {
            [only] => built_in::named(only).is_some_and(|profile| !profile.signatures.is_empty()),
            _ => false,
        };
        let is_kept = |option: &&clap::Arg| match option.get_id().as_str() {
            "json" | "sysroot" => false,
            "profile" => !is_detected_there,
            _ => true,
        };
        let typed = CommonArgs::typed(matches);
        self.options = typed.iter().filter(is_kept).flat_map(|option| uses(option, matches)).flatten().collect();
    }

    pub(crate) fn run(self) -> Result<()> {
        let Self { node: node_kind, topology, allowed_cpus, allowed_gpus, launcher, options, common, .. } = self;
        let (ranks, nodes) = (self.ranks.map(Size::get), self.nodes.map(Size::get));
        let preview = Preview {
            ranks,
            nodes,
            node_kind,
            topology,
            hardware: None,
            allowed_cpus,
            allowed_gpus,
            launcher,
            options,
        };
        let (launch, mut warnings) = preview.decide(&common.site.into(), &common.options.into(), &self.command)?;
        warnings.enforce(common.strict)?;
        variables::add_notes(&launch.setup, &mut warnings);
        if let Some(path) = &self.svg {
            svg::save(path, &picture::draw(&launch)).map_err(Error::io("write", path))?;
        }
        match (self.script, common.json) {
            (true, _) => output::print(&batch_script::write(&launch, &preview)?)?,
            (false, true) => return output::print(&json::of_preview(&launch, &preview, &warnings)?),
            (false, false) => output::print(&table::render(&launch, &preview, warnings.notes())?)?,
        }
        if !common.quiet {
            if self.script {
                messages::announce_all(&warnings);
            }
            messages::warn_all(&warnings);
        }
        Ok(())
    }
}
