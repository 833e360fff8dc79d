//! Reading Python and Julia programs, and then what they import, breadth first.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::code::{Searcher, Shown, SignInFile};
use super::files::Budget;
use super::modules::Modules;
use super::signs::modules;
use super::source::{Import, Source};
use super::{GpuChoice, GpuList, Place, Reader, Script, Sign};
use crate::program::entry::Language;

const FILE_LIMIT: usize = 128;
const BYTE_LIMIT: usize = 2 << 20;
/// How many imports lie at most between the program and a file that is read.
const DEPTH_LIMIT: usize = 3;
/// An installed command that is no longer than this only calls into its package.
const CONSOLE_SCRIPT_LIMIT: usize = 1 << 10;

/// A program in Python or Julia, and where it finds its modules.
pub(super) struct CodeProgram {
    pub language: Language,
    pub code: Code,
    /// Those that may be its working directory, the likeliest first.
    pub directories: Vec<PathBuf>,
    pub python_path: Vec<PathBuf>,
    /// Where its interpreter may be. The first of these files that exists is the one.
    pub interpreters: Vec<PathBuf>,
}

pub(super) enum Code {
    File(PathBuf),
    /// After `python -m`.
    Module(String),
    /// After `python -c`, and where that stands.
    Text(Vec<u8>, Place),
}

#[derive(Clone, Copy)]
pub(super) enum Signs {
    /// Only the files with which the programs begin are read.
    Ignored,
    /// `has_rank` says that the programs are passed their rank.
    Weighed { has_rank: bool },
}

/// Adds what the `programs` show to `script`.
pub(super) fn read(reader: &Reader<'_>, programs: &[CodeProgram], signs: Signs, script: &mut Script) {
    if programs.is_empty() {
        return;
    }
    let mut walk = Walk::new(reader, programs);
    let entries = walk.entries();
    for file in &entries {
        script.is_mpi |= file.imports.iter().any(is_mpi);
        // It may come too late, after the runtime has read the variable.
        script.lists.extend(file.shown.list.iter().map(|&(variable, ref list, line)| GpuList {
            variable,
            value: Some(list.into()),
            place: file.place(line),
            is_firm: false,
        }));
    }
    if let Signs::Weighed { has_rank } = signs {
        script.sign = walk.find_sign(entries, has_rank);
    }
    script.files_read += walk.budget.files_read;
}

fn is_mpi(import: &Import) -> bool {
    matches!(import, Import::Module { is_indented: false, .. })
        && import.package().is_some_and(|package| modules::MPI.contains(&package))
}

struct Walk<'a> {
    programs: &'a [CodeProgram],
    /// One for each program.
    modules: Vec<Modules<'a>>,
    searcher: Searcher<'a>,
    budget: Budget<'a>,
    tried: BTreeSet<OsString>,
}

struct File<'a> {
    /// The number of the program that it belongs to.
    program: usize,
    origin: Origin<'a>,
    size: usize,
    shown: Shown,
    imports: Vec<Import>,
}

enum Origin<'a> {
    Path(PathBuf),
    Command(&'a Place),
}

impl<'a> Walk<'a> {
    fn new(reader: &Reader<'a>, programs: &'a [CodeProgram]) -> Self {
        let budget = Budget::new(reader.files, FILE_LIMIT, BYTE_LIMIT);
        let searcher = Searcher::new(reader.gpu_variables);
        Self { programs, searcher, modules: programs.iter().map(Modules::of).collect(), budget, tried: BTreeSet::new() }
    }

    /// The strongest sign at the first depth that has any.
    fn find_sign(&mut self, entries: Vec<File<'a>>, is_passed_rank: bool) -> Option<Sign> {
        let mut by_depth = vec![entries];
        loop {
            let files: Vec<_> = by_depth.iter().flatten().collect();
            // What runs the program, such as an installed command, may call any function of its first files.
            let unused = self.unused_helpers(&files[by_depth[0].len()..], &files);
            let sign = by_depth.iter().find_map(|at_depth| strongest_sign(at_depth, &unused));
            // A rank that may be a mere default needs more reading, to see whether the launcher is asked for it.
            let is_rank_real = is_passed_rank
                || files.iter().any(|file| file.shown.has_launchers_rank)
                || !files.iter().any(|file| file.shown.has_other_origin);
            let sign = sign.filter(|sign| sign.choice != GpuChoice::ByRank || is_rank_real);
            if sign.is_some() || by_depth.len() > DEPTH_LIMIT {
                return sign;
            }
            by_depth.push(self.imported_by(&by_depth[by_depth.len() - 1]));
        }
    }

    /// The helpers with a sign in the `imported` files that none of the other `files` names. Those are read again for this:
    /// keeping every text in memory would cost more.
    fn unused_helpers<'f>(&self, imported: &[&'f File<'a>], files: &[&File<'a>]) -> Vec<&'f [u8]> {
        let helpers_of = |&owner: &&'f File<'a>| {
            owner.shown.signs.iter().filter_map(move |sign| Some((owner, sign.helper.as_deref()?)))
        };
        let mut unused: Vec<_> = imported.iter().flat_map(helpers_of).collect();
        for &file in files {
            let Origin::Path(path) = &file.origin else { continue };
            if !unused.is_empty() {
                let text = self.budget.source.read(path, file.size).unwrap_or_default();
                let source = Source::new(text, self.programs[file.program].language);
                unused.retain(|&(owner, name)| std::ptr::eq(owner, file) || !source.mentions(name));
            }
        }
        unused.into_iter().map(|(_, name)| name).collect()
    }

    /// The files with which the programs begin.
    fn entries(&mut self) -> Vec<File<'a>> {
        let mut files = Vec::new();
        for (number, program) in self.programs.iter().enumerate() {
            match &program.code {
                Code::Text(text, place) => files.push(self.file(number, Origin::Command(place), text.clone())),
                Code::Module(module) => {
                    let names = vec!["__main__".into()];
                    let import = Import::Module { module: module.clone(), names, is_indented: false };
                    files.extend(self.package_to_run(number, &import));
                    // The module itself may be MPI's, as in `python -m mpi4py`.
                    files.push(File {
                        imports: vec![import],
                        ..self.file(number, Origin::Command(&Place::CommandLine), Vec::new())
                    });
                }
                Code::File(path) => {
                    let Some(file) = self.open(number, path.clone()) else { continue };
                    let is_installed = path.parent().is_some_and(|directory| directory.ends_with("bin"));
                    if is_installed && file.size <= CONSOLE_SCRIPT_LIMIT {
                        file.imports.iter().for_each(|import| files.extend(self.package_to_run(number, import)));
                    }
                    files.push(file);
                }
            }
        }
        files
    }

    fn package_to_run(&mut self, program: usize, import: &Import) -> Vec<File<'a>> {
        self.modules[program].allow_installed(import.package().unwrap_or_default(), &mut self.budget);
        self.open_all(program, import, &self.programs[program].directories[0])
    }

    fn imported_by(&mut self, files: &[File<'a>]) -> Vec<File<'a>> {
        let mut imported = Vec::new();
        for file in files {
            let here = match &file.origin {
                Origin::Path(path) => path.parent().unwrap_or(path),
                Origin::Command(_) => &self.programs[file.program].directories[0],
            };
            for import in &file.imports {
                imported.extend(self.open_all(file.program, import, here));
            }
        }
        imported
    }

    fn open_all(&mut self, program: usize, import: &Import, here: &Path) -> Vec<File<'a>> {
        if self.budget.is_spent() {
            return Vec::new();
        }
        let paths = self.modules[program].files(import, here, &mut self.budget);
        paths.into_iter().filter_map(|path| self.open(program, path)).collect()
    }

    fn open(&mut self, program: usize, path: PathBuf) -> Option<File<'a>> {
        if !self.tried.insert(path.clone().into()) {
            return None;
        }
        let size = self.budget.size(&path)?;
        let text = self.budget.text(&path, size)?;
        Some(self.file(program, Origin::Path(path), text))
    }

    fn file(&self, program: usize, origin: Origin<'a>, text: Vec<u8>) -> File<'a> {
        let size = text.len();
        let source = Source::new(text, self.programs[program].language);
        let imports = source.imports();
        File { program, origin, size, shown: self.searcher.search(&source, &imports), imports }
    }
}

fn strongest_sign(files: &[File<'_>], unused_helpers: &[&[u8]]) -> Option<Sign> {
    let mut strongest = None;
    for file in files {
        let is_used = |sign: &&SignInFile| sign.helper.as_deref().is_none_or(|name| !unused_helpers.contains(&name));
        for sign in file.shown.signs.iter().filter(is_used) {
            Sign { choice: sign.choice, place: file.place(sign.line) }.compete(&mut strongest);
        }
    }
    strongest
}

impl File<'_> {
    fn place(&self, line: usize) -> Place {
        match &self.origin {
            Origin::Path(path) => Place::File { path: path.clone(), line },
            Origin::Command(place) => (*place).clone(),
        }
    }
}
