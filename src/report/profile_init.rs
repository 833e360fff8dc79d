//! `gpurun profile init`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::profile_draft::{self, SiteDetails};
use super::{messages, output};
use crate::config::profile::layer::{self, Layer};
use crate::discover;
use crate::discover::dump::{self, Dump};
use crate::launcher::{self, Process};
use crate::model::text::{count, join};
use crate::model::{Error, Result, Warnings};
use crate::os::file;
use crate::os::sysroot::Sysroot;

/// The name of a new profile's only kind of node.
const ONLY_KIND: &str = "compute";

pub(crate) struct ProfileInit {
    /// A file for each kind of node. Without any, this node is the one kind.
    pub topologies: Vec<PathBuf>,
    /// The kinds' names, in the same order, if the user gave any.
    pub names: Vec<String>,
    pub output: Option<PathBuf>,
    /// Whether `output` is a profile already, to which the kinds are added.
    pub append: bool,
}

impl ProfileInit {
    pub(crate) fn run(&self, root: &Sysroot) -> Result<()> {
        let (process, names) = (Process::this(root)?, self.kind_names()?);
        let mut nodes = Vec::new();
        let mut site = SiteDetails::default();
        for file in &self.topologies {
            let node = dump::read(file)?;
            for gap in &node.gaps {
                messages::say("gpurun", &format!("note: {}: {gap}", file.display()));
            }
            nodes.push(node);
        }
        let mut description = match &self.topologies[..] {
            [only] => format!("The node of {}", stem(only)),
            _ => format!("Nodes of the kinds {}", join(&names, ", ")),
        };
        if nodes.is_empty() {
            let node = this_node(root, &process)?;
            site = SiteDetails {
                host: Some(&process.host),
                cluster: process.env.filled("SLURM_CLUSTER_NAME"),
                launcher: launcher::site_launcher(&process.env).map(Into::into),
                cpu_unit: launcher::cpu_unit(&process, &node.hardware),
            };
            nodes = vec![node];
            description = format!("Nodes like {}", process.host);
        }
        let kinds = join(names.iter().zip(&nodes).map(|(name, node)| profile_draft::kind(name, node)), "\n");
        match &self.output {
            Some(path) if self.append => append(path, &names, &kinds),
            Some(path) => create(path, &profile_draft::profile(&kinds, &description, &site)),
            None => output::print(&profile_draft::profile(&kinds, &description, &site)),
        }
    }

    /// The user's names, or else those of the files.
    fn kind_names(&self) -> Result<Vec<String>> {
        let kinds = self.topologies.len().max(1);
        let names = match &self.topologies[..] {
            _ if !self.names.is_empty() => self.names.clone(),
            [] => vec![ONLY_KIND.into()],
            [_] if !self.append => vec![ONLY_KIND.into()],
            files => files.iter().map(|file| stem(file)).collect(),
        };
        let mut uses = IndexMap::<&str, usize>::new();
        for name in &names {
            *uses.entry(name).or_default() += 1;
        }
        let mistake = match uses.iter().find(|&(&name, &uses)| uses > 1 || name.is_empty() || name == "this") {
            _ if names.len() != kinds => format!("{} for {}", count(names.len(), "name"), count(kinds, "node")),
            Some((name, 1)) => format!("a kind cannot be named `{name}`"),
            Some((name, _)) => format!("two kinds would be named `{name}`"),
            None => return Ok(names),
        };
        Err(Error::Usage(format!("{mistake}. Give one --node KIND for each --topology, in the same order")))
    }
}

/// A file's name up to its first dot, so without `.xml.gz`.
fn stem(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').find(|part| !part.is_empty()).unwrap_or_default().into()
}

fn this_node(root: &Sysroot, process: &Process) -> Result<Dump> {
    let mut warnings = Warnings::default();
    let mut hardware = discover::hardware(root, &process.env, &mut warnings)?;
    discover::add_memory_sizes(root, &mut hardware);
    messages::warn_all(&warnings);
    Ok(Dump { speeds: discover::port_speeds(root, &hardware), hardware: hardware.sorted(), gaps: Vec::new() })
}

fn create(path: &Path, text: &str) -> Result<()> {
    match file::create_new(path, text.as_bytes()) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Err(Error::Usage(format!(
            "cannot create {}, as it exists. Give another name, or --append to add a kind of node to it",
            path.display()
        ))),
        outcome => outcome.map_err(Error::io("create", path)),
    }
}

/// Adds `kinds` at the end of a profile. Jobs may be reading that, so it stays as it was unless the whole is valid.
fn append(path: &Path, names: &[String], kinds: &str) -> Result<()> {
    let before = file::read(path, layer::SIZE_LIMIT as u64 + 1).map_err(Error::io("read", path))?;
    let profile = Layer::of_file(path, before.clone())?;
    if let Some(name) = names.iter().find(|name| profile.has_kind(name)) {
        let path = path.display();
        return Err(Error::Usage(format!("{path} has a kind `{name}` already. Name the new one with --node KIND")));
    }
    let added = format!("\n{kinds}");
    Layer::of_file(path, [&before, added.as_bytes()].concat())?;
    let mut file = File::options().append(true).open(path).map_err(Error::io("write", path))?;
    let written = file.write_all(added.as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = file.set_len(before.len() as u64)).map_err(Error::io("write", path))
}
