//! The cgroup's limit on CPU time, as `docker run --cpus` and Kubernetes set it. Threads beyond it only get throttled.

use std::path::Path;

use crate::os::sysroot::Sysroot;

const MOUNT: &str = "sys/fs/cgroup";

/// The tightest quota of this process's cgroup and those above it, in whole CPUs and at least one.
pub(crate) fn cpus(root: &Sysroot) -> Option<usize> {
    // A captured tree need not have the file.
    let memberships = root.read("proc/self/cgroup").unwrap_or_else(|_| "1:cpu:/\n0::/".into());
    tightest(root, &memberships)
}

/// The same for a running process.
pub(crate) fn of_process(pid: i32) -> Option<usize> {
    let root = Sysroot::new(None);
    tightest(&root, &root.read(&format!("proc/{pid}/cgroup")).ok()?)
}

fn tightest(root: &Sysroot, memberships: &str) -> Option<usize> {
    let entries = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let with_cpu = entries.filter(|(controllers, _)| controllers.split(',').any(|it| it == "cpu" || it.is_empty()));
    let quotas = with_cpu.flat_map(|(controllers, path)| {
        // In a container the mount shows only the container's own cgroup, so the longer paths do not exist.
        Path::new(path).ancestors().filter_map(move |cgroup| match (controllers, cgroup.display()) {
            ("", cgroup) => of_version_2(root, &format!("{MOUNT}{cgroup}")),
            // `cpu` is a link to the directory of all that are mounted with it.
            (_, cgroup) => {
                [controllers, "cpu"].iter().find_map(|it| of_version_1(root, &format!("{MOUNT}/{it}{cgroup}")))
            }
        })
    });
    quotas.min().map(|cpus| cpus.max(1))
}

/// `cpu.max` reads `650000 100000`, or `max 100000` without a limit.
fn of_version_2(root: &Sysroot, directory: &str) -> Option<usize> {
    let text: String = root.value(&format!("{directory}/cpu.max"))?;
    let (quota, period) = text.split_once(' ')?;
    quota.parse::<usize>().ok()?.checked_div(period.parse().ok()?)
}

/// The quota is -1 without a limit.
fn of_version_1(root: &Sysroot, directory: &str) -> Option<usize> {
    let number = |file| root.value::<usize>(&format!("{directory}/{file}"));
    number("cpu.cfs_quota_us")?.checked_div(number("cpu.cfs_period_us")?)
}
