//! `gpurun profile check`: whether profiles are valid, and whether they describe the hardware.

use std::path::PathBuf;

use super::doctor::{self, Status};
use crate::config::profile::{Profile, mistakes};
use crate::launcher::Process;
use crate::model::text::printable;
use crate::model::{Result, Warnings};
use crate::os::sysroot::Sysroot;
use crate::pipeline::machine::Machine;
use crate::report::{output, profiles};
use crate::site::Site;
use crate::site::detect::Host;
use crate::site::search::Search;

pub(crate) struct ProfileCheck {
    pub site: Site,
    /// Compare with the nodes of these files, and not with this node.
    pub topologies: Vec<PathBuf>,
    /// Compare even a profile whose `[detect]` table does not match this node.
    pub hardware: bool,
}

impl ProfileCheck {
    /// Checks each of `names` or, without any, the profile in force. Returns whether all passed.
    pub(crate) fn run(&self, names: &[String]) -> Result<bool> {
        let root = self.site.root();
        let process = &Process::this(&root)?;
        if names.is_empty() {
            let profile = profiles::in_force(&self.site)?;
            return Ok(has_no_mistake(&profile)? && self.compare(&profile, process)?);
        }
        let here = Host::of(process, &root);
        let search = Search::on(here);
        let mut is_sound = true;
        for name in names {
            let profile = search.load(std::slice::from_ref(name))?;
            let is_asked = self.hardware || !self.topologies.is_empty() || self.site.sysroot.is_some();
            if !has_no_mistake(&profile)? {
                is_sound = false;
            } else if is_asked
                || !profile.kinds.is_empty() && profile.layers.last().is_some_and(|own| here.is_named_by(own))
            {
                is_sound &= self.compare(&profile, process)?;
            } else if profile.kinds.is_empty() {
                print(&profile, "valid; it describes no node")?;
            } else {
                print(
                    &profile,
                    "valid. It was not compared with this node, because its [detect] section does not match this node. \
                     Use --hardware to compare anyway",
                )?;
            }
        }
        Ok(is_sound)
    }

    fn compare(&self, profile: &Profile, process: &Process) -> Result<bool> {
        if profile.kinds.is_empty() {
            let fault = "valid, but it has no [node.NAME] section, so it was not compared with the hardware. If you expected \
                 another profile, select it with --profile, or add a rule to its [detect] section that also matches \
                 outside a job, such as `host`";
            return print(profile, fault).map(|()| false);
        }
        let (root, ignored) = (self.site.root(), &mut Warnings::default());
        if self.topologies.is_empty() {
            return judge(profile, &Machine::observed(&root, &process.env, profile, ignored)?, &root, "");
        }
        let mut is_sound = true;
        for dump in &self.topologies {
            let of = if self.topologies.len() > 1 { format!(" ({})", dump.display()) } else { String::new() };
            is_sound &= judge(profile, &Machine::dumped(dump, profile, ignored)?, &Sysroot::empty(), &of)?;
        }
        Ok(is_sound)
    }
}

/// Prints how the profile fits a machine, and then `suffix`. Returns whether it does.
fn judge(profile: &Profile, machine: &Machine, root: &Sysroot, suffix: &str) -> Result<bool> {
    let verdict = doctor::profile_against_hardware(profile, machine, root);
    let is_sound = verdict.status != Status::Failed;
    print(profile, &format!("valid{} {}{suffix}", if is_sound { ";" } else { ", but" }, verdict.detail))?;
    Ok(is_sound)
}

/// Prints the settings that are probably mistakes, and returns whether there are none.
fn has_no_mistake(profile: &Profile) -> Result<bool> {
    let mistakes = mistakes::of(profile);
    mistakes.iter().try_for_each(|mistake| print(profile, mistake))?;
    Ok(mistakes.is_empty())
}

fn print(profile: &Profile, verdict: &str) -> Result<()> {
    output::print(&(printable(&format!("{}: {verdict}", profile.name)) + "\n"))
}
