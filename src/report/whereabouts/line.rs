//! A process's whereabouts as one line of `key=value` words, which survives being mixed into a job's output.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Whereabouts;
use crate::model::Memory;
use crate::model::text::join;

/// Opens the line, after whatever label a launcher puts first.
pub(crate) const MARK: &str = "gpurun-where";
/// Closes it, so that a line cut short is not taken for one with fewer variables.
const END: &str = "end";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub(crate) fn pair(key: &str, value: &str) -> String {
    format!("{}={}", utf8_percent_encode(key, ESCAPED), utf8_percent_encode(value, ESCAPED))
}

fn decoded(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// Reads a list with commas. A dash is the empty list.
fn list<T: FromStr>(text: &str) -> Option<Vec<T>> {
    if text == "-" { Some(Vec::new()) } else { text.split(',').map(|item| item.parse().ok()).collect() }
}

fn set<T: FromStr + Default>(text: &str) -> Option<T> {
    if text == "-" { Some(T::default()) } else { text.parse().ok() }
}

impl Whereabouts {
    /// `extra` words are for people; `parse` passes over them.
    pub(crate) fn line(&self, extra: impl Iterator<Item = String>) -> String {
        fn word(key: &str, items: impl IntoIterator<Item = impl Display>) -> String {
            pair(key, &crate::model::text::or_dash(join(items, ",")))
        }
        let flag = |is_so| [if is_so { "yes" } else { "no" }];
        let mut words = vec![
            word("host", [&self.host]),
            word("rank", self.rank),
            word("size", self.size),
            word("local-rank", [self.local_rank]),
            word("local-size", self.local_size),
            word("cpus", [&self.cpus]),
            word("cores", [&self.cores]),
            word("numa", [&self.numa]),
            word("memory", [&self.memory]),
            word("gpus", &self.gpus),
            word("gpus-chosen", flag(self.gpus_chosen)),
            word("cpu-rank", flag(self.cpu_rank)),
            word("placed", flag(self.placed)),
            word("report", flag(self.report)),
            word("gpu-pci", &self.gpu_pci),
            word("gpu-numa", [&self.gpu_numa]),
            word("gpu-far", flag(self.gpu_far)),
            word("visible", &self.visible),
            word("granted-gpus", self.granted_gpus),
            word("node-gpus", [self.node_gpus]),
            word("nics", &self.nics),
            word("nics-by", &self.nics_by),
            word("nic-far", flag(self.nic_far)),
            word("launcher", [&self.launcher]),
            word("job", [&self.job]),
        ];
        if let Some(runtime) = &self.runtime {
            words.extend([
                word("runtime", [&runtime.name]),
                word("runtime-status", [runtime.status]),
                word("runtime-gpus", &runtime.gpus),
                word("runtime-pci", &runtime.pci),
                word("runtime-far", flag(runtime.far)),
            ]);
            words.extend(runtime.error.iter().map(|error| pair("runtime-error", error)));
        }
        let variables = self.env.iter().map(|(name, value)| pair(&format!("env.{name}"), value));
        format!("{MARK} {} {END}\n", join(words.into_iter().chain(variables).chain(extra), " "))
    }

    /// Reads the line or the JSON in `text`. `None` if it holds neither, `Some(None)` if it is damaged.
    pub(crate) fn parse(text: &str) -> Option<Option<Self>> {
        if let Some((_, rest)) = text.split_once(&format!("{MARK} host=")) {
            return Some(Self::parse_words(rest));
        }
        crate::report::json::record_in(text.as_bytes(), MARK)
    }

    /// `text` begins with the host's name.
    fn parse_words(text: &str) -> Option<Self> {
        let mut words = text.split_ascii_whitespace();
        let mut it = Self { host: decoded(words.next()?).into(), ..Self::default() };
        for word in words {
            let Some((key, value)) = word.split_once('=') else {
                // `job` is the last of the keys that every line has.
                return (word == END && !it.job.is_empty()).then_some(it);
            };
            let value = &*decoded(value);
            match key {
                "rank" => it.rank = list(value)?.pop(),
                "size" => it.size = list(value)?.pop(),
                "local-rank" => it.local_rank = value.parse().ok()?,
                "local-size" => it.local_size = list(value)?.pop(),
                "cpus" => it.cpus = set(value)?,
                "cores" => it.cores = set(value)?,
                "numa" => it.numa = set(value)?,
                "memory" => {
                    let (policy, nodes) = value.split_once(':')?;
                    it.memory = Memory { policy: policy.parse().ok()?, nodes: nodes.parse().ok()? };
                }
                "gpus" => it.gpus = list(value)?,
                "gpus-chosen" => it.gpus_chosen = value == "yes",
                "cpu-rank" => it.cpu_rank = value == "yes",
                "placed" => it.placed = value == "yes",
                "report" => it.report = value == "yes",
                // Only `--report` has this key, in every release.
                "profile" => (it.placed, it.report) = (true, true),
                "gpu-pci" => it.gpu_pci = list(value)?,
                "gpu-numa" => it.gpu_numa = set(value)?,
                "gpu-far" => it.gpu_far = value == "yes",
                "visible" => it.visible = list(value)?,
                "granted-gpus" => it.granted_gpus = list(value)?.pop(),
                "node-gpus" => it.node_gpus = value.parse().ok()?,
                "nics" => it.nics = list(value)?,
                "nics-by" => it.nics_by = list(value)?.pop(),
                "nic-far" => it.nic_far = value == "yes",
                "launcher" => it.launcher = value.into(),
                "job" => it.job = value.into(),
                "runtime" => it.runtime.get_or_insert_default().name = value.into(),
                "runtime-status" => it.runtime.as_mut()?.status = value.parse().ok()?,
                "runtime-gpus" => it.runtime.as_mut()?.gpus = list(value)?,
                "runtime-pci" => it.runtime.as_mut()?.pci = list(value)?,
                "runtime-far" => it.runtime.as_mut()?.far = value == "yes",
                "runtime-error" => it.runtime.as_mut()?.error = Some(value.into()),
                // Another rank's line has been written into this one.
                "host" => return None,
                _ => it.env.extend(key.strip_prefix("env.").map(|name| (decoded(name).into(), value.into()))),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::GpuIndex;
    use crate::report::whereabouts::{RuntimeStatus, RuntimeView};
    use crate::testing::{seeded, set};

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_line_reads_back_whole_or_not_at_all(value in "\\PC{0,12}|[ %=\n-]{0,6}", cut in 0..700usize) {
            let whereabouts = Whereabouts {
                host: "n 1".into(),
                job: "7.0".into(),
                launcher: "slurm".into(),
                cpus: set("1-7,65"),
                gpus: vec![GpuIndex(4), GpuIndex(2)],
                gpu_far: true,
                runtime: Some(Box::new(RuntimeView {
                    name: "Level Zero".into(),
                    status: RuntimeStatus::Differs,
                    pci: vec!["0000:c1:00.0".parse().unwrap()],
                    gpus: vec![GpuIndex(3)],
                    far: true,
                    error: Some(value.clone()),
                })),
                env: [("UCX_TLS".into(), value)].into(),
                ..Whereabouts::default()
            };
            for line in [whereabouts.line([pair("set.A", "b c")].into_iter()), crate::report::output::json(&whereabouts).unwrap()] {
                prop_assert_eq!(Whereabouts::parse(&format!("  3: {line}")), Some(Some(whereabouts.clone())));
                let short = line.trim_end().get(..cut).filter(|short| short.len() < line.trim_end().len());
                prop_assert_eq!(short.and_then(Whereabouts::parse).flatten(), None);
            }
        }
    }
}
