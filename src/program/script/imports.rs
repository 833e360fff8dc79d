//! Reading Python and Julia programs, and then what they import, breadth first.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::code::Searcher;
use super::files::Budget;
use super::modules::Modules;
use super::signs::{SIGNS, has};
use super::source::{Import, Source};
use super::{GpuChoice, Place, Reader, Sign};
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

/// Whether one of the `programs` always imports MPI.
pub(super) fn uses_mpi(reader: &Reader<'_>, programs: &[CodeProgram]) -> bool {
    let is_mpi = |import: &Import| {
        matches!(import, Import::Module { is_indented: false, .. })
            && import.package().is_some_and(|package| has(&SIGNS.modules.mpi, package))
    };
    Walk::new(reader, programs).entries().iter().any(|file| file.imports.iter().any(is_mpi))
}

/// The strongest sign at the first depth that has any, and the number of files read. `has_rank` says that the programs are
/// passed their rank.
pub(super) fn find_sign(reader: &Reader<'_>, programs: &[CodeProgram], has_rank: bool) -> (Option<Sign>, usize) {
    if programs.is_empty() {
        return (None, 0);
    }
    let searcher = Searcher::new(reader.gpu_variables);
    let mut walk = Walk::new(reader, programs);
    let mut files = walk.entries();
    let mut sign: Option<Sign> = None;
    let mut knows_rank = has_rank;
    let mut has_other_origin = false;
    for depth in 0..=DEPTH_LIMIT {
        let mut at_this_depth = None;
        for file in &files {
            let shown = searcher.search(&file.source, &file.imports);
            knows_rank |= shown.asks_launcher;
            has_other_origin |= shown.has_other_origin;
            if let Some((choice, line)) = shown.sign {
                Sign { choice, place: file.place(line) }.compete(&mut at_this_depth);
            }
        }
        sign = sign.or(at_this_depth);
        // A rank that may be a mere default needs more reading, to see whether the launcher is asked for it.
        if sign.as_ref().is_some_and(|it| it.choice == GpuChoice::DeviceZero || knows_rank || !has_other_origin) {
            return (sign, walk.budget.files_read);
        }
        if depth < DEPTH_LIMIT {
            files = walk.imported_by(&files);
        }
    }
    (None, walk.budget.files_read)
}

struct Walk<'a> {
    programs: &'a [CodeProgram],
    /// One for each program.
    modules: Vec<Modules<'a>>,
    budget: Budget<'a>,
    tried: HashSet<PathBuf>,
}

struct File<'a> {
    /// The number of the program that it belongs to.
    program: usize,
    origin: Origin<'a>,
    source: Source,
    imports: Vec<Import>,
}

enum Origin<'a> {
    Path(PathBuf),
    Command(&'a Place),
}

impl<'a> Walk<'a> {
    fn new(reader: &Reader<'a>, programs: &'a [CodeProgram]) -> Self {
        let budget = Budget::new(reader.files, FILE_LIMIT, BYTE_LIMIT);
        Self { programs, modules: programs.iter().map(Modules::of).collect(), budget, tried: HashSet::new() }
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
                    if is_installed && file.source.text.len() <= CONSOLE_SCRIPT_LIMIT {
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
        if !self.tried.insert(path.clone()) {
            return None;
        }
        let size = self.budget.size(&path)?;
        let text = self.budget.text(&path, size)?;
        Some(self.file(program, Origin::Path(path), text))
    }

    fn file(&self, program: usize, origin: Origin<'a>, text: Vec<u8>) -> File<'a> {
        let source = Source::new(text, self.programs[program].language);
        File { program, origin, imports: source.imports(), source }
    }
}

impl File<'_> {
    fn place(&self, line: usize) -> Place {
        match &self.origin {
            Origin::Path(path) => Place::File { path: path.clone(), line },
            Origin::Command(place) => (*place).clone(),
        }
    }
}
