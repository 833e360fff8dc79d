//! What slurm.conf says of this node. Only a launch whose variables leave a doubt reads it.

use std::path::Path;

use crate::model::{Environment, hosts};
use crate::os::sysroot::read_text;

/// Where the file lies unless SLURM_CONF names it. The last is slurmd's copy on a configless cluster.
const PLACES: [&str; 3] = ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"];
/// How many files may be included in all.
const INCLUDE_LIMIT: usize = 64;

/// The settings of a node's `NodeName` line, after those of the `NodeName=DEFAULT` lines before it.
#[derive(Debug, Default)]
pub(super) struct NodeLine(Vec<(String, String)>);

impl NodeLine {
    /// `None` if the file cannot be read or does not name this node.
    pub(super) fn read(env: &Environment) -> Option<Self> {
        let node = env.filled("SLURMD_NODENAME")?;
        let mut places = env.filled("SLURM_CONF").into_iter().chain(PLACES).map(Path::new);
        let (path, text) = places.find_map(|path| Some((path, read_text(path).ok()?)))?;
        Self::find(node, &text, |name| read_text(&path.parent()?.join(name)).ok())
    }

    fn find(node: &str, text: &str, include: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let mut pending = lines_last_first(text);
        let mut includes = 0;
        let mut settings = Vec::new();
        while let Some(line) = pending.pop() {
            let words: Vec<_> = line.split_whitespace().collect();
            match words[..] {
                [word, file] if word.eq_ignore_ascii_case("include") && includes < INCLUDE_LIMIT => {
                    includes += 1;
                    pending.extend(lines_last_first(&include(file).unwrap_or_default()));
                }
                _ => {
                    let pairs = words.iter().filter_map(|word| word.split_once('='));
                    let mut pairs = pairs.map(|(key, value)| (key.to_lowercase(), value.trim_matches('"').to_owned()));
                    let Some((_, names)) = pairs.next().filter(|(key, _)| key == "nodename") else { continue };
                    if names.eq_ignore_ascii_case("DEFAULT") {
                        settings.extend(pairs);
                    } else if hosts::contains(&names, node) {
                        settings.extend(pairs);
                        return Some(Self(settings));
                    }
                }
            }
        }
        None
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// Whether Slurm hands out the node's GPUs.
    pub(super) fn has_gpus(&self) -> bool {
        let is_gpus = |gres: &str| gres.split(':').next() == Some("gpu") && !gres.ends_with(":0");
        self.get("gres").is_some_and(|list| list.split(',').any(is_gpus))
    }

    pub(super) fn cpus(&self) -> Option<usize> {
        self.get("cpus").or(self.get("procs"))?.parse().ok()
    }
}

/// Without comments, and with continued lines joined.
fn lines_last_first(text: &str) -> Vec<String> {
    let lines: Vec<_> = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim_end()).collect();
    lines.join("\n").replace("\\\n", " ").lines().rev().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_line_is_found_through_defaults_includes_and_continuations() {
        let main =
            "NodeName=login CPUs=4\nnodename=DEFAULT Gres=gpu:a100:4 # not Gres=nic\nInclude nodes\nInclude loop";
        let nodes = "NodeName=g[01-12],h1 \\\r\n CPUs=64\nNodeName=c[1-9] Gres=\"nic:1,gpu:0\"";
        let read = |node| {
            let include = |name: &str| Some(if name == "nodes" { nodes } else { "Include loop" }.to_owned());
            NodeLine::find(node, main, include).map(|line| (line.has_gpus(), line.cpus()))
        };
        assert_eq!(read("g07"), Some((true, Some(64))));
        assert_eq!(read("login"), Some((false, Some(4))));
        assert_eq!((read("c3"), read("g7")), (Some((false, None)), None));
    }
}
