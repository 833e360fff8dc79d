//! The watcher that `--watch` leaves beside a rank.
//!
//! It holds the rank's standard error, and launchers count a rank as alive until that closes. So its first thread does nothing
//! but wait for the rank's end, and a second does all that might hang: on NVML, on a full pipe, or on a file system.

mod log;
mod stall;
mod warning_printer;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use self::log::Log;
use self::stall::{Abort, StallGuard};
use self::warning_printer::WarningPrinter;
use super::finding::Finding;
use super::running::findings::{self, Processes};
use super::running::sample::{Sample, Shortage};
use super::running::sampler::Sampler;
use crate::launcher::{self, RunningRank};
use crate::model::Code;
use crate::os::sys::{Disposition, SignalGuard};
use crate::os::sysroot::Sysroot;
use crate::os::wait::{self, Watchdog};
use crate::os::{detach, process};
use crate::pipeline::watcher::Orders;
use crate::render::exported;

/// How many samples in a row must show a finding.
const AGREEING: usize = 3;
/// The first look is no later than this, and no sooner, so as not to delay the program's start.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// The watcher shows signs of life this often. If it does not, as when it has been stopped, the kernel kills it.
const PULSE: Duration = Duration::from_secs(2);
const PULSE_LIMIT: Duration = Duration::from_secs(5);
/// For the log's last line.
const LAST_LINE_LIMIT: Duration = Duration::from_millis(500);

/// What the watcher's threads share.
struct Watcher {
    orders: Orders,
    printer: WarningPrinter,
    log: Log,
    abort: Abort,
}

/// The watcher's whole life. `orders` are JSON.
pub(crate) fn run(orders: &str) -> io::Result<()> {
    let orders: Orders = serde_json::from_str(orders)?;
    // They last until the process ends, as the other threads do.
    std::mem::forget((detach::ignore_launchers_signals(), SignalGuard::new(Signal::SIGXFSZ, Disposition::Ignore)));
    let mut watchdog = Watchdog::new()?;
    let watcher = Arc::new(Watcher {
        printer: WarningPrinter::new(&orders),
        log: Log::new(&orders),
        abort: Abort::default(),
        orders,
    });
    for work in [Watcher::sample, Watcher::guard] {
        let watcher = Arc::clone(&watcher);
        std::thread::Builder::new().spawn(move || work(&watcher))?;
    }
    while watcher.orders.rank.living().is_some() {
        watchdog = watchdog.armed(PULSE_LIMIT);
        wait::for_an_end(&[watcher.orders.rank], &[], PULSE);
    }
    let watchdog = watchdog.armed(LAST_LINE_LIMIT);
    watcher.log.write_end();
    WarningPrinter::close();
    drop(watchdog);
    watcher.abort.finish();
    Ok(())
}

impl Watcher {
    fn sampler(&self) -> Option<Sampler> {
        let root = Sysroot::new(Some(self.orders.sysroot.as_ref()));
        let sampler = Sampler::new(root, exported::outer_vendor(&process::environment()));
        sampler.inspect_err(|why| self.printer.warn(Code::NotWatched, &why.to_string())).ok()
    }

    /// Samples the rank until the process ends.
    fn sample(&self) {
        let interval = self.orders.spec.interval;
        std::thread::sleep(interval.min(FIRST_LOOK));
        let (Some(mut sampler), mut streaks) = (self.sampler(), HashMap::<Code, usize>::new()) else { return };
        let mut standing = Vec::new();
        loop {
            let started = Instant::now();
            let (ranks, own_pids) = self.ranks(&mut sampler, self.orders.compares_ranks);
            let gpus = sampler.gpu_use(ranks.iter().flat_map(|rank| &rank.processes));
            let samples = sampler.look(ranks, &gpus);
            let own: Vec<_> = samples.iter().filter(|it| own_pids.contains(&it.of.pid())).collect();
            // Each rank's faults are for its own watcher to report.
            let is_ours = |it: &Finding<Processes>| {
                it.subject.pids.len() > 1 || it.subject.pids.iter().any(|pid| own_pids.contains(pid))
            };
            let mut found: Vec<_> = findings::of(&sampler.node, &samples).into_iter().filter(is_ours).collect();
            found.retain(|it| !self.orders.silenced.contains(&it.code));
            let streak = |it: &Finding<Processes>| (it.code, streaks.get(&it.code).unwrap_or(&0) + 1);
            streaks = found.iter().map(streak).collect();
            for finding in found.into_iter().filter(|it| streaks[&it.code] >= AGREEING || is_certain(it, &own)) {
                self.printer.warn(finding.code, &format!("{}. {}", finding.message, finding.remedy));
                if !standing.contains(&finding.code) {
                    standing.push(finding.code);
                }
            }
            if let Err(why) = self.log.write(&own, &standing, sampler.energy()) {
                self.printer.warn(Code::NotWatched, &format!("{why}. The job goes on without its figures"));
            }
            // After a slow look there is still a pause, or every thread would seem idle or busy by chance.
            std::thread::sleep(interval.saturating_sub(started.elapsed()).max(interval / 2));
        }
    }

    /// Guards against a stall, if that was asked for.
    fn guard(&self) {
        let Some(spec) = &self.orders.spec.stall else { return };
        StallGuard { watcher: self, spec }.run();
    }

    /// The watched rank, or the ranks that it has started, and `with_others` the node's other ranks. The pids are those of the
    /// watched process and its descendants.
    fn ranks(&self, sampler: &mut Sampler, with_others: bool) -> (Vec<RunningRank>, Vec<i32>) {
        sampler.table.refresh();
        let (table, own) = (&sampler.table, sampler.table.tree(self.orders.rank.pid));
        let daemon = self.orders.daemon.filter(|_| with_others);
        let mut ranks = launcher::ranks_among(table, &daemon.map_or_else(|| own.clone(), |it| table.tree(it.pid)));
        let own_pids: Vec<_> = own.iter().map(|it| it.pid).collect();
        // A program may clear or overwrite its environment, of which the watcher has a copy.
        if !own.is_empty() && !ranks.iter().any(|it| own_pids.contains(&it.pid()) && it.given.is_some()) {
            ranks.retain(|it| !it.processes.iter().any(|process| own_pids.contains(&process.pid)));
            let first = RunningRank::new(table, &own[0], process::environment());
            ranks.push(RunningRank { processes: own, ..first });
        }
        let are_own: Vec<_> = ranks.iter().filter(|it| own_pids.contains(&it.pid())).collect();
        let are_kept: Vec<_> = ranks.iter().map(|it| are_own.iter().any(|own| own.is_beside(it))).collect();
        (ranks.into_iter().zip(are_kept).filter_map(|(rank, is_kept)| is_kept.then_some(rank)).collect(), own_pids)
    }
}

/// A kill is a fact, and the job may not last for two more samples.
fn is_certain(finding: &Finding<Processes>, own: &[&Sample]) -> bool {
    finding.code == Code::MemoryLow && own.iter().any(|it| matches!(it.shortage, Some(Shortage::Killed)))
}
