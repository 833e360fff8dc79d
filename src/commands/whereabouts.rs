//! `gpurun where`.

use clap::Args;

use crate::error::Result;
use crate::gpu::{self, Reading, Vendor};
use crate::launcher::{Overrides, Rank};
use crate::machine::{Machine, Site};
use crate::output;
use crate::process::Process;
use crate::sighting::{Sighting, Subject};
use crate::variables::placed;
use crate::warning::Warnings;

#[derive(Debug, Args)]
pub struct Where {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Whose GPUs to report on a node that has several vendors'
    #[arg(long, env = "GPURUN_VENDOR")]
    vendor: Option<Vendor>,

    #[command(flatten)]
    site: Site,

    #[command(flatten)]
    overrides: Overrides,
}

impl Where {
    pub fn run(&self) -> Result<()> {
        // Whatever is amiss shows in the line, and `audit` says it once for the whole job.
        let (root, unsaid) = (self.site.root(), &mut Warnings::default());
        let process = Process::this(&root)?;
        let rank = Rank::detect(&process, &self.overrides)?;
        let mut node = Machine::observed(&root, &process.env, &self.site.profile(&process)?, unsaid)?.node;
        gpu::choose_vendor(&mut node, self.vendor.or(placed::earlier_vendor(&process.env)), |_| false, unsaid);
        let grant = rank.grant(&process, &node, gpu::listing(&node, &process.env, Reading::Intended).visible);
        let sighting = Sighting::of(&Subject {
            host: &process.host,
            rank: &rank,
            node: &node,
            env: &crate::environment::Environment::inherited(),
            cpus: &process.cpus,
            memory: &process.memory.inherited,
            granted_gpus: rank.gpus_on_node(&node, &grant),
        });
        output::print(&if self.json { output::json(&sighting)? } else { sighting.line(std::iter::empty()) })
    }
}
