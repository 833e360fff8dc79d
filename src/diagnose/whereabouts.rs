//! `gpurun where`.

use crate::config::options::Options;
use crate::discover::probe;
use crate::launcher::{self, Overrides, Process};
use crate::model::{Result, Vendor, Warnings};
use crate::os::process;
use crate::pipeline::{self, Facts, Purpose};
use crate::render::exported;
use crate::report::output;
use crate::report::whereabouts::{RuntimeView, Whereabouts};
use crate::site::Site;

pub(crate) struct Where {
    pub site: Site,
    pub overrides: Overrides,
    pub vendor: Option<Vendor>,
    pub asks_runtime: bool,
}

impl Where {
    pub(crate) fn run(&self, json: bool) -> Result<()> {
        // Whatever is amiss shows in the line, and `audit` says it once for the whole job.
        let ignored = &mut Warnings::default();
        let (facts, rank) = Facts::gather(Purpose::Diagnosis, &self.site, &self.overrides, &[], ignored)?;
        let mut options = Options::default();
        options.choices.placement.vendor = self.vendor.or(exported::outer_vendor(&facts.process.env)).into();
        let setup = pipeline::configure(facts, &options, ignored)?;
        let grant = launcher::read_grant(&rank, &setup.process, &setup.node, ignored);
        let Process { cpus, memory, .. } = &setup.process;
        let env = process::environment();
        let mut whereabouts = Whereabouts::of(&setup, &rank, &grant, &env, cpus, &memory.inherited);
        if self.asks_runtime
            && let Some(vendor) = setup.node.vendor().or(self.vendor)
        {
            let answer = probe::runtime(vendor, &env);
            whereabouts.runtime = Some(Box::new(RuntimeView::of(vendor, answer, &setup.node, &whereabouts)));
        }
        output::print(&if json { output::json(&whereabouts)? } else { whereabouts.line(std::iter::empty()) })
    }
}
