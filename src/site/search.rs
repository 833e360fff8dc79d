//! Finding a profile by its name, and all that it extends.

use std::cell::RefCell;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use indexmap::IndexSet;

use super::detect::Host;
use crate::config::profile::layer::{self, Layer};
use crate::config::profile::{BASE, Profile, built_in};
use crate::model::text::join;
use crate::model::{Code, Environment, Error, Result, Scope, Warnings};
use crate::os::file;
use crate::os::sysroot::capture;

const SYSTEM_DIRECTORY: &str = "/etc/gpurun/profiles";
/// How many files one profile may be made of.
const LAYER_LIMIT: usize = 64;

/// Stands for the profile that would be in force if none were named.
pub(super) const AUTO: &str = "auto";

/// The directories in which names are looked up before the built-in profiles.
pub(crate) struct Search<'a> {
    /// Each profile's name and path, in the order of search.
    files: Vec<(String, PathBuf)>,
    /// The names in GPURUN_PROFILE.
    listed: Vec<String>,
    /// Without one, no site is detected.
    host: Option<Host<'a>>,
    /// Why detection passed over some files.
    unread: RefCell<IndexSet<String>>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(env: &Environment) -> Self {
        let directories = std::env::split_paths(env.get("GPURUN_PROFILE_PATH").unwrap_or_default());
        let mut files = Vec::new();
        for directory in directories.chain([SYSTEM_DIRECTORY.into()]) {
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            // Every rank would wait for a named pipe.
            let paths =
                entries.filter(|entry| !entry.file_type().is_ok_and(|it| it.is_fifo())).map(|entry| entry.path());
            let named = paths
                .filter(|path| is_toml(path))
                .filter_map(|path| Some((path.file_stem()?.to_str()?.to_owned(), path)));
            // Editors and macOS leave hidden files beside the real ones.
            let mut found: Vec<_> = named.filter(|(name, _)| !name.starts_with('.')).collect();
            found.sort_unstable();
            files.extend(found);
        }
        let listed = env.get("GPURUN_PROFILE").unwrap_or_default().to_string_lossy();
        let listed =
            listed.split([',', ':']).map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect();
        Self { files, listed, host: None, unread: RefCell::default() }
    }

    pub(crate) fn on(host: Host<'a>) -> Self {
        Self { host: Some(host), ..Self::new(host.env) }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (String, PathBuf)> {
        self.files.iter().cloned()
    }

    /// The named profiles or files, later ones over earlier ones. Without any, those of GPURUN_PROFILE, or the detected one.
    pub(crate) fn load(&self, names: &[String]) -> Result<Profile> {
        let mut wanted = if names.is_empty() { self.automatic(&[])? } else { Vec::new() };
        for name in names {
            wanted.extend(self.meant_by(name, &[])?);
        }
        let mut layers = Vec::new();
        let mut named = Vec::new();
        self.descend(self.find(BASE, None)?, &mut Vec::new(), &mut layers)?;
        for layer in wanted {
            // A profile that is named twice is applied twice, so that it overrides those in between.
            if !layers.last().is_some_and(|last| last.is_same(&layer)) {
                self.descend(layer, &mut Vec::new(), &mut layers)?;
            }
            named.push(layers.len() - 1);
        }
        if named.is_empty() {
            named.push(layers.len() - 1);
        }
        Profile::merge(layers, &named)
    }

    pub(crate) fn warn_of_unread_files(&self, warnings: &mut Warnings) {
        for why in self.unread.take() {
            warnings.add(Code::ProfileUnread, Scope::Job, format!("a profile file was skipped while detecting this machine's profile: {why}. Correct or remove the file"));
        }
    }

    /// The name of a profile that would be in force, had `profile` not been named instead.
    pub(crate) fn left_out_by(&self, profile: &Profile, is_named_by_option: bool) -> Option<String> {
        let others = match (is_named_by_option, profile.kinds.is_empty()) {
            (true, _) => self.automatic(&[]),
            (false, true) => self.detected(&[]),
            // A site's module names the site's own profile in place of a built-in one.
            (false, false) => return None,
        };
        let is_left_out = |other: &Layer| !is_among(other, &profile.layers);
        others.ok()?.into_iter().find(is_left_out).map(|other| other.name)
    }

    /// Whether `name` means the automatic profile. A file named auto.toml comes first, as older profiles may rely on that.
    fn is_auto(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case(AUTO) && !self.files.iter().any(|(known, _)| known.eq_ignore_ascii_case(AUTO))
    }

    /// `children` are the profiles that led to `name` through `extends`.
    fn meant_by(&self, name: &str, children: &[Layer]) -> Result<Vec<Layer>> {
        match self.find(name, children.last()) {
            Err(Error::Unknown { .. }) if self.is_auto(name) => self.automatic(children),
            found => Ok(vec![found?]),
        }
    }

    /// The profiles in force without `--profile`. For one of those that itself extends `auto`, the ones before it.
    fn automatic(&self, children: &[Layer]) -> Result<Vec<Layer>> {
        let mut layers = Vec::new();
        for name in &self.listed {
            layers.extend(if self.is_auto(name) { self.detected(children)? } else { vec![self.find(name, None)?] });
        }
        let mut layers: Vec<_> = layers.into_iter().take_while(|layer| !is_among(layer, children)).collect();
        if layers.is_empty() {
            layers = self.detected(children)?;
        }
        Ok(layers)
    }

    /// The first profile, in the order of search, whose signs show on this host. There is at most one.
    fn detected(&self, children: &[Layer]) -> Result<Vec<Layer>> {
        let Some(host) = self.host else { return Ok(Vec::new()) };
        if host.root.is_capture() {
            // The signs of the captured node are gone, and those of this machine do not apply.
            let name = host.root.value::<String>(capture::PROFILE).filter(|name| name != BASE);
            return name.iter().map(|name| Layer::built_in(name)).collect();
        }
        for (name, path) in &self.files {
            match read_layer(path) {
                Ok(layer) if host.shows(&layer.detect) && !is_among(&layer, children) => {
                    let is_hidden =
                        self.files.iter().any(|(other, first)| other.eq_ignore_ascii_case(name) && first != path);
                    return Ok(vec![if is_hidden { self.find(name, None)? } else { layer }]);
                }
                Ok(_) => {}
                Err(why) if read_bytes(path).is_ok_and(|bytes| host.shows(&layer::signs_in_damaged(&bytes))) => {
                    return Err(why);
                }
                Err(why) => _ = self.unread.borrow_mut().insert(why.to_string()),
            }
        }
        let Some(name) = host.built_in_site() else { return Ok(Vec::new()) };
        let found = self.find(name, None)?;
        Ok(vec![if is_among(&found, children) { Layer::built_in(name)? } else { found }])
    }

    /// Adds a profile's file to `layers`, after all that it extends.
    fn descend(&self, layer: Layer, children: &mut Vec<Layer>, layers: &mut Vec<Layer>) -> Result<()> {
        let invalid = |problem| Err(Error::Profile { origin: layer.origin(), problem });
        if is_among(&layer, children) {
            let chain = join(children.iter().chain([&layer]).map(|it| &it.name), " -> ");
            return invalid(format!("`extends` goes in a cycle: {chain}. Remove one of them"));
        }
        if children.len() + layers.len() >= LAYER_LIMIT {
            return invalid(format!("the profile is made of more than {LAYER_LIMIT} files. Merge some"));
        }
        let (parents, origin) = (layer.extends(), layer.origin());
        children.push(layer);
        for parent in parents {
            let parents = self.meant_by(&parent, children).map_err(|why| match why {
                Error::Unknown { .. } => {
                    Error::Profile { origin: origin.clone(), problem: format!("in `extends`: {why}") }
                }
                other => other,
            })?;
            for parent in parents {
                if !is_among(&parent, layers) {
                    self.descend(parent, children, layers)?;
                }
            }
        }
        layers.extend(children.pop());
        Ok(())
    }

    /// `child` is the profile that extends it. Files and names are sought beside that one first.
    pub(crate) fn find(&self, name: &str, child: Option<&Layer>) -> Result<Layer> {
        let path_of_child = child.and_then(|child| child.path.as_deref());
        let beside = path_of_child.and_then(Path::parent).unwrap_or(Path::new(""));
        if name.contains('/') || is_toml(name.as_ref()) {
            return read_layer(&beside.join(name));
        }
        let sibling = path_of_child.map(|_| beside.join(format!("{name}.toml"))).filter(|path| path.is_file());
        let listed: Vec<_> =
            self.files.iter().filter(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, path)| path).collect();
        // A site's own file may extend the profile of the same name that it hides.
        let hidden = listed.iter().position(|path| Some(path.as_path()) == path_of_child).map_or(0, |own| own + 1);
        let mut paths = sibling.iter().chain(listed[hidden..].iter().copied());
        match (paths.find(|path| Some(path.as_path()) != path_of_child), path_of_child) {
            (Some(path), _) => read_layer(path),
            _ if built_in::named(name).is_some() => Layer::built_in(name),
            // It extends itself, which `descend` reports.
            (None, Some(own)) if child.is_some_and(|child| child.name.eq_ignore_ascii_case(name)) => read_layer(own),
            _ => {
                let known = self.files.iter().map(|(name, _)| name.as_str());
                // The shared parts are there to be extended, and are no choice for `--profile`.
                let built_in = built_in::ALL.iter().filter(|profile| child.is_some() || !profile.shared);
                Err(Error::unknown("profile", name, known.chain(built_in.map(|profile| profile.name))))
            }
        }
    }
}

fn is_among(layer: &Layer, others: &[Layer]) -> bool {
    others.iter().any(|other| other.is_same(layer))
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    file::read(path, layer::SIZE_LIMIT as u64 + 1)
}

pub(crate) fn read_layer(path: &Path) -> Result<Layer> {
    match read_bytes(path) {
        Ok(bytes) => Layer::of_file(path, bytes),
        Err(cause) => Err(Error::Profile {
            origin: path.display().to_string(),
            problem: format!("{cause}. Check the path, or name one from `gpurun profile list`"),
        }),
    }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}
