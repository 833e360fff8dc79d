//! `gpurun where`.

use crate::config::options::Options;
use crate::launcher::{self, Overrides, Process};
use crate::model::{Result, Vendor, Warnings};
use crate::os::process;
use crate::pipeline::{self, Facts, Purpose};
use crate::render::exported;
use crate::report::output;
use crate::report::whereabouts::Whereabouts;
use crate::site::Site;

pub(crate) fn run(site: &Site, overrides: &Overrides, vendor: Option<Vendor>, json: bool) -> Result<()> {
    // Whatever is amiss shows in the line, and `audit` says it once for the whole job.
    let ignored = &mut Warnings::default();
    let (facts, rank) = Facts::gather(Purpose::Diagnosis, site, overrides, &[], ignored)?;
    let mut options = Options::default();
    options.choices.placement.vendor = vendor.or(exported::outer_vendor(&facts.process.env)).into();
    let setup = pipeline::configure(facts, &options, ignored)?;
    let grant = launcher::read_grant(&rank, &setup.process, &setup.node, ignored);
    let Process { cpus, memory, .. } = &setup.process;
    let whereabouts = Whereabouts::of(&setup, &rank, &grant, &process::environment(), cpus, &memory.inherited);
    output::print(&if json { output::json(&whereabouts)? } else { whereabouts.line(std::iter::empty()) })
}
