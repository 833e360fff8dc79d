//! Which files an import names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::files::Budget;
use super::imports::{Code, CodeProgram};
use super::signs::modules::LIBRARIES;
use super::source::Import;
use crate::program::entry::Language;

const INSTALLED: [&str; 2] = ["site-packages", "dist-packages"];
/// No more of a file that points to an editable installation is read.
const POINTER_LIMIT: usize = 16 << 10;

/// The modules of one program.
pub(super) struct Modules<'a> {
    program: &'a CodeProgram,
    /// The directories that hold the user's own code.
    roots: Vec<PathBuf>,
    /// For each package that has been looked for, the directory that holds it.
    packages: BTreeMap<String, Option<PathBuf>>,
}

impl<'a> Modules<'a> {
    pub(super) fn of(program: &'a CodeProgram) -> Self {
        let folder = match &program.code {
            Code::File(path) => path.parent(),
            Code::Module(_) | Code::Text(..) => None,
        };
        let mut roots: Vec<PathBuf> = Vec::new();
        let by_path = program.python_path.iter().filter(|directory| !is_installed(directory)).cloned();
        // The last two are where a project that adds to its own path, or was installed in place, usually has its package.
        let of_project = [program.directories[0].join("src")].into_iter().chain(folder.map(|it| it.join("..")));
        for root in
            folder.map(PathBuf::from).into_iter().chain(program.directories.clone()).chain(by_path).chain(of_project)
        {
            if !roots.contains(&root) {
                roots.push(root);
            }
        }
        Self { program, roots, packages: BTreeMap::new() }
    }

    /// The files that `import` may run, some of which need not exist. It stands in a file of the directory `here`.
    pub(super) fn files(&mut self, import: &Import, here: &Path, budget: &mut Budget<'_>) -> Vec<PathBuf> {
        let (module, names) = match import {
            Import::File(name) => return vec![here.join(name)],
            Import::Module { module, names, .. } => (module, names),
        };
        let parts = module.trim_start_matches('.');
        if self.program.language == Language::Julia {
            return self.roots.iter().map(|root| root.join("src").join(parts).with_extension("jl")).collect();
        }
        let start = match module.len() - parts.len() {
            0 => self.root_of(import.package().unwrap_or_default(), budget),
            dots => Some((1..dots).fold(here.to_owned(), |directory, _| directory.join(".."))),
        };
        let Some(mut path) = start else { return Vec::new() };
        let mut files = Vec::new();
        for part in parts.split('.').filter(|part| !part.is_empty()) {
            path.push(part);
            files.push(path.join("__init__.py"));
        }
        if !parts.is_empty() && !budget.is_directory(&path) {
            files.pop();
            files.push(path.with_extension("py"));
        } else {
            for submodule in names.iter().map(|name| path.join(name)) {
                let file = submodule.with_extension("py");
                files.push(if budget.size(&file).is_some() { file } else { submodule.join("__init__.py") });
            }
        }
        files
    }

    fn root_of(&mut self, package: &str, budget: &mut Budget<'_>) -> Option<PathBuf> {
        if LIBRARIES.contains(&package) {
            return None;
        }
        let find = || self.roots.iter().find(|root| holds(root, package, budget)).cloned();
        self.packages.entry(package.into()).or_insert_with(find).clone()
    }

    /// Looks for `package` among the installed ones too. Only the package that is being run is read there: a library's code
    /// for ranks says nothing of the script that imports it.
    pub(super) fn allow_installed(&mut self, package: &str, budget: &mut Budget<'_>) {
        if LIBRARIES.contains(&package) || self.root_of(package, budget).is_some() {
            return;
        }
        let directories = self.installation_directories(budget);
        let root = directories.iter().find(|directory| holds(directory, package, budget)).cloned();
        let root = root.or_else(|| directories.iter().find_map(|directory| editable_root(directory, package, budget)));
        self.packages.insert(package.into(), root);
    }

    /// Those on PYTHONPATH, and each `lib/python*/site-packages` beside the `bin` of the script or its interpreter.
    fn installation_directories(&self, budget: &mut Budget<'_>) -> Vec<PathBuf> {
        let mut directories: Vec<_> = self.program.python_path.iter().filter(|it| is_installed(it)).cloned().collect();
        let script = if let Code::File(path) = &self.program.code { Some(path) } else { None };
        let interpreter = self.program.interpreters.iter().find(|path| budget.size(path).is_some());
        for prefix in script.into_iter().chain(interpreter).filter_map(|path| path.parent()?.parent()) {
            let lib = prefix.join("lib");
            let versions =
                budget.source.list(&lib).into_iter().filter(|it| it.as_encoded_bytes().starts_with(b"python"));
            directories.extend(versions.flat_map(|version| INSTALLED.map(|name| lib.join(&version).join(name))));
        }
        directories
    }
}

fn is_installed(directory: &Path) -> bool {
    INSTALLED.iter().any(|name| directory.ends_with(name))
}

fn holds(root: &Path, package: &str, budget: &mut Budget<'_>) -> bool {
    let path = root.join(package);
    budget.size(&path.with_extension("py")).is_some() || budget.is_directory(&path)
}

/// Where `pip install -e` left `package`. It names the directory in a `.pth` file, or in quotes in a generated finder.
fn editable_root(installed: &Path, package: &str, budget: &mut Budget<'_>) -> Option<PathBuf> {
    let is_pointer = |name: &str| name.ends_with(".pth") || name.starts_with("__editable__");
    let names = budget.source.list(installed).into_iter().filter(|name| name.to_str().is_some_and(is_pointer));
    for path in names.map(|name| installed.join(name)) {
        let text =
            budget.size(&path).and_then(|size| budget.source.read(&path, size.min(POINTER_LIMIT))).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        for directory in text.split(['\n', '\r', '\'', '"']).map(Path::new).filter(|it| it.is_absolute()) {
            let root = if directory.ends_with(package) { directory.parent() } else { None };
            if let Some(root) = [directory].into_iter().chain(root).find(|root| holds(root, package, budget)) {
                return Some(root.into());
            }
        }
    }
    None
}
