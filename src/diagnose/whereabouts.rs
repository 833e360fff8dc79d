//! `gpurun where`.

use crate::config::options::Options;
use crate::launcher::Overrides;
use crate::model::{Result, Vendor, Warnings};
use crate::os::process;
use crate::pipeline::{self, Facts};
use crate::render::exported;
use crate::report::output;
use crate::report::whereabouts::{Subject, Whereabouts};
use crate::site::Site;

pub(crate) fn run(site: &Site, overrides: &Overrides, vendor: Option<Vendor>, json: bool) -> Result<()> {
    // Whatever is amiss shows in the line, and `audit` says it once for the whole job.
    let unsaid = &mut Warnings::default();
    let facts = Facts::as_found(site, overrides, &[], unsaid)?;
    let mut options = Options::default();
    options.placement.vendor = vendor.or(exported::outer_vendor(&facts.process.env));
    let setup = pipeline::configure(facts, &options, unsaid)?;
    let (rank, grant) = setup.grant(unsaid)?;
    let whereabouts = Whereabouts::of(&Subject {
        host: &setup.process.host,
        rank: &rank,
        node: &setup.node,
        env: &process::environment(),
        cpus: &setup.process.cpus,
        memory: &setup.process.memory.inherited,
        granted_gpus: grant.gpus_of_step,
    });
    output::print(&if json { output::json(&whereabouts)? } else { whereabouts.line(std::iter::empty()) })
}
