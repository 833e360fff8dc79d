//! From a command line to the program behind its wrappers, and to what that program needs. Nothing here does I/O.

pub(crate) mod arguments;
pub(crate) mod entry;
mod gpus;
pub(crate) mod script;
mod shell;
mod table;
#[cfg(test)]
mod tests;
mod threads;
mod wrapper;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use self::arguments::Arguments;
use self::entry::{Entry, Language, Starts, Wrapping};
pub(crate) use self::gpus::{GpuNeeds, Layout};
use self::script::Script;
use self::shell::Scope;
pub(crate) use self::table::Table;
pub(crate) use self::threads::{OmpDefault, ThreadNeeds};
use self::wrapper::{Inside, Role};
use crate::model::{Environment, Lookup};

/// How many wrappers may stand before a program.
const WRAPPER_LIMIT: usize = 16;
/// How many of the commands after `bash -c` are searched for a container.
const COMMAND_LIMIT: usize = 256;

/// A wrapper or the program, with its own part of the command line.
#[derive(Debug, Default)]
pub(crate) struct Command {
    /// Its path or name as typed, and then its arguments.
    pub words: Vec<OsString>,
    /// The last part of that path.
    pub name: String,
    /// Its key in the table. For a program that gpurun does not know, there is none and `entry` is empty.
    pub key: Option<String>,
    pub entry: Entry,
    /// The language of a script or a module, if its interpreter or its name tells.
    pub language: Option<Language>,
}

#[derive(Debug, Default)]
pub(crate) struct KnownProgram {
    /// Outermost first.
    pub wrappers: Vec<Command>,
    /// The innermost command that can be seen. It has no words in a preview that names no program.
    pub command: Command,
    /// The container runtimes in a shell's list of several commands.
    listed_containers: Vec<Command>,
    /// The variables that wrappers set after gpurun has set its own, and without a value those that they remove. The latest is last.
    assigned: Vec<(String, Option<OsString>)>,
    pub gpus: GpuNeeds,
    pub threads: ThreadNeeds,
    /// What its scripts show, once they have been read.
    pub script: Script,
}

/// What recognition asks of the machine.
pub(crate) struct Probes<'a> {
    pub env: &'a Environment,
    pub is_executable: &'a dyn Fn(&OsStr) -> bool,
}

impl KnownProgram {
    pub(crate) fn recognise(words: &[OsString], table: Table<'_>, probes: &Probes<'_>) -> Self {
        let mut known = Self::default();
        known.command = known.look_up(Role::Executable, words.into(), table, probes.env);
        let is_program = |word: &OsStr| table.has_executable(&file_name(word)) || (probes.is_executable)(word);
        while let Some(wrapping) = &known.command.entry.wraps
            && known.wrappers.len() < WRAPPER_LIMIT
        {
            let unwrapped = wrapping.unwrap(&known.command.words[1..], &is_program);
            known.assigned.extend(unwrapped.assigned);
            let inner = match unwrapped.inside {
                Inside::Command(role, words) => Some((role, words)),
                Inside::Text { text, parameters } => known.only_command(&text, &parameters, table, probes.env),
                Inside::Code(_) | Inside::Nothing => None,
            };
            let Some((role, words)) = inner else { break };
            let inner = known.look_up(role, words, table, probes.env);
            known.wrappers.push(std::mem::replace(&mut known.command, inner));
        }
        known.with_needs(probes.env)
    }

    /// The command in a shell's `text`. Where there are several, which of them is the program cannot be told.
    fn only_command(
        &mut self,
        text: &OsStr,
        parameters: &[OsString],
        table: Table<'_>,
        env: &Environment,
    ) -> Option<(Role, Vec<OsString>)> {
        // Variables may differ between ranks, which must all recognise the same program.
        let scope = Scope { parameters, other: &|_| None };
        let commands = shell::statements(text.as_encoded_bytes()).take(COMMAND_LIMIT).map(|it| it.expand(&scope));
        let commands: Vec<_> = commands.filter(|words| !words.is_empty()).collect();
        let [only] = &commands[..] else {
            let tails =
                commands.iter().flat_map(|words| (0..words.len().min(WRAPPER_LIMIT)).map(|start| &words[start..]));
            let listed = tails.map(|words| self.look_up(Role::Executable, words.into(), table, env));
            self.listed_containers = listed.filter(|command| command.container().is_some()).collect();
            return None;
        };
        let assignments: Vec<_> = only.iter().map_while(|word| shell::assignment(word)).collect();
        for &(name, value) in &assignments {
            self.assigned.push((name.into(), Some(value.into())));
        }
        (assignments.len() < only.len()).then(|| (Role::Executable, only[assignments.len()..].into()))
    }

    /// Recognises a program whose name says nothing by a library that it `links`.
    pub(crate) fn with_libraries(mut self, table: Table<'_>, env: &Environment, links: &dyn Fn(&str) -> bool) -> Self {
        let variable = &|name: &str| self.variable(name, env.get(name));
        let Some((key, entry)) = table.find_by_library(links, |entry| entry.applies(variable)) else { return self };
        self.command.key = Some(key);
        self.command.entry = entry;
        self.with_needs(env)
    }

    fn look_up(&self, role: Role, words: Vec<OsString>, table: Table<'_>, env: &Environment) -> Command {
        Command::look_up(role, words, table, &|name| self.variable(name, env.get(name)))
    }

    fn with_needs(self, env: &Environment) -> Self {
        let (entry, arguments) = (&self.command.entry, self.command.arguments());
        let gpus = GpuNeeds::of(entry, arguments, &|name| self.variable(name, env.get(name)));
        Self { gpus, threads: ThreadNeeds::of(entry, arguments), ..self }
    }

    /// What the program will find in a variable that is `outside` before its wrappers run.
    pub(crate) fn variable<'a>(&'a self, name: &str, outside: Option<&'a OsStr>) -> Option<&'a OsStr> {
        let latest = self.assigned.iter().rev().find(|(other, _)| other == name);
        latest.map_or(outside, |(_, value)| value.as_deref())
    }

    /// The wrappers, and then the program.
    pub(crate) fn commands(&self) -> impl Iterator<Item = &Command> {
        self.wrappers.iter().chain([&self.command]).filter(|command| !command.words.is_empty())
    }

    /// The names that `when.program` is tested against.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.commands().chain(&self.listed_containers).map(|command| command.name.as_str())
    }

    /// The container runtime that the program runs under.
    pub(crate) fn container(&self) -> Option<&Wrapping> {
        self.commands().chain(&self.listed_containers).find_map(Command::container)
    }

    /// Whether it is usually the only process that a launcher starts on a node.
    pub(crate) fn runs_alone(&self) -> bool {
        self.command.entry.starts.is_some() || self.gpus.layout(true) == Layout::Whole
    }

    /// Whether the table says nothing of its GPUs: it has no entry, or is a script or an interpreter.
    pub(crate) fn is_unknown(&self) -> bool {
        let Command { key, entry, .. } = &self.command;
        key.is_none() || entry.interpreter || entry.wraps.is_some()
    }

    /// Whether several of its processes are known to be ranks of one job. Its libraries may say so too.
    pub(crate) fn is_mpi(&self) -> bool {
        self.command.entry.mpi || self.script.is_mpi
    }

    pub(crate) fn is_launcher(&self) -> bool {
        self.command.entry.starts == Some(Starts::Ranks)
    }

    pub(crate) fn is_python(&self) -> bool {
        self.commands().any(Command::is_python) || self.script.runs_python
    }
}

impl Command {
    fn look_up(role: Role, words: Vec<OsString>, table: Table<'_>, variable: Lookup<'_, '_>) -> Self {
        let Some((first, arguments)) = words.split_first() else { return Self::default() };
        let name = file_name(first);
        let (key, entry) = table.find((role, &name), Arguments(arguments), |entry| entry.applies(variable)).unzip();
        let language = match role {
            Role::Executable => Language::of_file(&name),
            Role::Script(language) => Some(language),
            Role::PythonModule => Some(Language::Python),
        };
        Self { words, name, key, entry: entry.unwrap_or_default(), language }
    }

    fn is_python(&self) -> bool {
        self.entry.python || self.language == Some(Language::Python)
    }

    /// Its own arguments, without those of a script that it runs.
    pub(crate) fn arguments(&self) -> Arguments<'_> {
        let all = Arguments(self.words.get(1..).unwrap_or_default());
        if self.entry.switches.is_empty() { all } else { all.before_script(&self.entry.switches) }
    }

    /// The option that would keep it in the foreground, if it is about to go into the background.
    pub(crate) fn missing_foreground_flag(&self) -> Option<&str> {
        let has = |word: &str| self.words.iter().any(|it| it == word);
        self.entry.foreground.as_deref().filter(|&flag| self.entry.detaches.as_deref().is_some_and(has) && !has(flag))
    }

    pub(crate) fn container(&self) -> Option<&Wrapping> {
        self.entry.wraps.as_ref().filter(|wrapping| wrapping.container)
    }
}

fn file_name(path: &OsStr) -> String {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
