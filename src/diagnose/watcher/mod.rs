//! The watcher that `--watch` leaves beside a rank.
//!
//! It holds the rank's standard error, and launchers count a rank as alive until that closes. So its first thread does nothing
//! but wait for the rank's end, and others do all that might hang: on NVML, on a full pipe, or on a file system.

mod activity;
mod agreement;
pub(super) mod examiner;
mod log;
mod stall;
mod warning_printer;

use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use self::agreement::{Agreement, Evidence};
use self::examiner::Examiner;
use self::log::Log;
use self::stall::{Abort, StallGuard};
use self::warning_printer::WarningPrinter;
use super::finding::Finding;
use super::running::findings::{self, Processes};
use super::running::sample::{Sample, Shortage};
use super::running::sampler::Sampler;
use crate::discover::processes::ProcessTable;
use crate::launcher::{self, RunningRank};
use crate::model::{Code, GpuSet, LauncherKind};
use crate::os::sys::{Disposition, SignalGuard};
use crate::os::sysroot::Sysroot;
use crate::os::wait::{self, Watchdog};
use crate::os::{detach, process};
use crate::pipeline::watcher::Orders;
use crate::render::exported;

/// The first look is no later than this, and no sooner, so as not to delay the program's start.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// A watcher that has been stopped would hold the rank's standard error for ever. So it shows signs of life this often, and
/// has the kernel continue it if it does not.
const PULSE: Duration = Duration::from_secs(2);
const PULSE_LIMIT: Duration = Duration::from_secs(5);
/// For the log's last line.
const LAST_LINE_LIMIT: Duration = Duration::from_millis(500);

/// What the watcher's threads share.
struct Watcher {
    orders: Orders,
    printer: WarningPrinter,
    log: Option<Log>,
    examiner: Examiner,
    abort: Abort,
}

/// The watcher's whole life. `orders` are JSON.
pub(crate) fn run(orders: &str) -> io::Result<()> {
    let orders: Orders = serde_json::from_str(orders)?;
    // They last until the process ends, as the other threads do.
    std::mem::forget((detach::ignore_launchers_signals(), SignalGuard::new(Signal::SIGXFSZ, Disposition::Ignore)));
    orders.ask_to_be_tracer();
    let mut watchdog = Watchdog::new(Signal::SIGCONT)?;
    let watcher: &Watcher = Box::leak(Box::new(Watcher {
        printer: WarningPrinter::new(&orders),
        log: Log::new(&orders),
        examiner: Examiner::default(),
        abort: Abort::default(),
        orders,
    }));
    for work in [Watcher::sample, Watcher::guard, Watcher::answer_questions] {
        std::thread::Builder::new().spawn(move || work(watcher))?;
    }
    while watcher.orders.rank.living().is_some() {
        watchdog = watchdog.armed(PULSE_LIMIT);
        wait::for_an_end(&[watcher.orders.rank], &[], PULSE);
    }
    wait::at_most(LAST_LINE_LIMIT, || watcher.log.as_ref().map(Log::write_end));
    WarningPrinter::close();
    watcher.abort.wait_for_its_end();
    Ok(())
}

impl Watcher {
    fn root(&self) -> Sysroot {
        Sysroot::new(Some(self.orders.sysroot.as_ref()))
    }

    /// Samples the rank until the process ends.
    fn sample(&'static self) {
        if let Some(log) = &self.log {
            log.begin();
        }
        let interval = self.orders.spec.interval;
        std::thread::sleep(interval.min(FIRST_LOOK));
        let mut sampler = match Sampler::new(self.root(), exported::outer_vendor(&process::environment())) {
            Ok(sampler) => sampler,
            Err(why) => return self.printer.warn(Code::NotWatched, &why.to_string()),
        };
        let mut agreement = Agreement::default();
        loop {
            let started = Instant::now();
            self.sample_once(&mut sampler, &mut agreement);
            // After a slow look there is still a pause, or every thread would seem idle or busy by chance.
            std::thread::sleep(interval.saturating_sub(started.elapsed()).max(interval / 2));
        }
    }

    fn sample_once(&self, sampler: &mut Sampler, agreement: &mut Agreement) {
        let (ranks, own_pids) = self.ranks(&mut sampler.table, self.orders.compares_ranks);
        let gpus = sampler.gpu_use(ranks.iter().flat_map(|rank| &rank.processes));
        let mut samples = sampler.look(ranks, &gpus);
        for sample in &mut samples {
            sample.used_before = agreement.used_gpus.clone();
        }
        let own: Vec<_> = samples.iter().filter(|sample| own_pids.contains(&sample.of.pid())).collect();

        let mut findings = findings::of(&sampler.node, &samples);
        findings
            .retain(|finding| is_ours_to_report(finding, &own_pids) && !self.orders.silenced.contains(&finding.code));
        let news = agreement.add_sample(Evidence {
            findings,
            gpus_in_use: GpuSet::union(&Vec::from_iter(samples.iter().map(Sample::gpus_in_use))),
            shows_kill: own.iter().any(|sample| sample.shortage == Some(Shortage::Killed)),
        });
        let mut logged = Ok(());
        if let Some(log) = &self.log {
            for finding in &news.believed {
                let first_at_fault = samples.iter().find(|sample| finding.subject.pids.contains(&sample.of.pid()));
                log.write_finding(finding, first_at_fault.map(|sample| &sample.of));
            }
            news.refuted.iter().for_each(|&code| log.write_refutation(code));
            logged = log.write_samples(&own, &Vec::from_iter(agreement.standing()), sampler.energy());
        }

        for Finding { code, message, remedy, .. } in news.believed {
            self.printer.warn(code, &format!("{message}. {remedy}"));
        }
        if let Some(why) = agreement.add_unseen(own.iter().find_map(|sample| sample.unseen.as_ref())) {
            let message = format!("GPU use is unknown, so only cores and memory are watched: {why}");
            self.printer.note(Code::GpuUseUnknown, message);
        }
        if let Err(why) = logged {
            self.printer.warn(
                Code::NotWatched,
                &format!("{why}. The job continues, but its samples are not being written to the --watch-log file"),
            );
        }
    }

    /// Guards against a stall, if that was asked for.
    fn guard(&'static self) {
        let Some(spec) = &self.orders.spec.stall else { return };
        StallGuard { watcher: self, spec }.run();
    }

    /// The watched rank, or the ranks that it has started, even if gpurun has not placed those, as under `gpurun -- mpirun`.
    fn innermost_ranks(&self, table: &mut ProcessTable) -> Vec<RunningRank> {
        let (ranks, _) = self.ranks(table, false);
        let inner = launcher::ranks_among(table, &table.tree(self.orders.rank.pid));
        if inner.len() > 1 { inner } else { ranks }
    }

    /// The watched rank, or the ranks that it has started, and `with_others` the node's other ranks. The pids are those of the
    /// watched process and its descendants.
    fn ranks(&self, table: &mut ProcessTable, with_others: bool) -> (Vec<RunningRank>, Vec<i32>) {
        table.refresh();
        let own = table.tree(self.orders.rank.pid);
        let own_pids: Vec<_> = own.iter().map(|process| process.pid).collect();
        let is_own = |rank: &RunningRank| own_pids.contains(&rank.pid());
        let mut ranks = match self.orders.daemon {
            Some(daemon) if with_others => launcher::ranks_among(table, &table.tree(daemon.pid)),
            _ => launcher::ranks_among(table, &own),
        };
        // A program may clear or overwrite its environment, of which the watcher has a copy.
        let is_recognised = |rank: &RunningRank| rank.given.is_some() || rank.rank.launcher == LauncherKind::Torchrun;
        if !own.is_empty() && !ranks.iter().any(|rank| is_own(rank) && is_recognised(rank)) {
            ranks.retain(|rank| !own_pids.iter().any(|&pid| rank.has(pid)));
            let first = RunningRank::new(table, &own[0], process::environment());
            ranks.push(RunningRank { processes: own, ..first });
        }
        // The daemon may have started other launches too.
        let is_of_launch = |rank| ranks.iter().any(|other| is_own(other) && other.is_beside(rank));
        let pids_of_launch: Vec<_> = ranks.iter().filter(|rank| is_of_launch(rank)).map(RunningRank::pid).collect();
        ranks.retain(|rank| pids_of_launch.contains(&rank.pid()));
        (ranks, own_pids)
    }
}

/// A finding about one rank is for that rank's own watcher to report.
fn is_ours_to_report(finding: &Finding<Processes>, own_pids: &[i32]) -> bool {
    let pids = &finding.subject.pids;
    pids.len() > 1 || pids.iter().any(|pid| own_pids.contains(pid))
}
