//! Whether a line shows a failure, judged by its wording alone.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::{STALLED, harmless};
use crate::diagnose::explain::search::WordHit;

/// How much a line says. A line that has several signs counts as the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sign {
    /// A traceback follows, or a C++ exception's message.
    Opening,
    /// An error that the job may have survived.
    Error,
    /// An error that ends a process.
    Fatal,
    /// A process has ended, and the line does not say why.
    Ended,
    /// A rank has noticed that another is gone, or is being ended because of it.
    Echo,
}

type Judge = fn(before: &[u8], word: &[u8], after: &[u8]) -> Option<Sign>;

/// What a word means where it is found. Some need the text before it and after it.
#[derive(Clone, Copy)]
enum Rule {
    Always(Sign),
    Around(Judge),
    /// The line says who ran where.
    NamesRanks,
    /// The program says that it has succeeded, if the rule agrees.
    Success(fn(before: &[u8]) -> bool),
    /// Something else begins.
    Start,
    /// The line may be one with which gpurun reports a stall.
    Stall,
}

/// They count in upper or lower case.
const WORDS: &[(&str, Rule)] = {
    use Rule::{Always, Around, NamesRanks, Stall, Start, Success};
    use Sign::{Echo, Ended, Error, Fatal, Opening};
    &[
        ("error", Around(error)),
        ("exception", Around(exception)),
        ("fatal", Around(fatal)),
        ("abort", Around(abort)),
        ("assertion", Around(assertion)),
        ("killed", Around(killed)),
        (": line ", Around(of_shell)),
        ("traceback (most recent call last)", Always(Opening)),
        ("terminate called ", Always(Opening)),
        ("what():", Always(Fatal)),
        ("panicked at", Always(Fatal)),
        ("segmentation fault", Always(Fatal)),
        ("segmentation violation", Always(Fatal)),
        // A list of modules may have `libsigsegv`.
        ("sigsegv", Around(|before, _, _| (!ends_with(before, "lib")).then_some(Fatal))),
        ("segfault", Around(|before, _, after| (is_blank(after) && opens(before)).then_some(Fatal))),
        ("erroneous arithmetic operation", Always(Fatal)),
        ("see backtrace.", Always(Fatal)),
        ("illegal instruction", Always(Fatal)),
        ("memory access fault", Always(Fatal)),
        ("double free or corruption", Always(Fatal)),
        ("(): invalid ", Always(Fatal)),
        ("(): corrupted ", Always(Fatal)),
        ("corrupted size vs", Always(Fatal)),
        ("corrupted double-linked", Always(Fatal)),
        ("stack smashing", Always(Fatal)),
        ("forrtl: severe", Always(Fatal)),
        ("nccl warn", Around(|_, _, after| holds(after, "fail").then_some(Error))),
        ("failed with ", Always(Error)),
        ("no space left on device", Always(Error)),
        ("quota exceeded", Always(Error)),
        ("core dumped", Always(Ended)),
        ("execution halted", Always(Ended)),
        ("exited with ", Around(|_, _, after| is_bad_status(after).then_some(Ended))),
        // A site's epilogue says so, long after the error.
        ("exit status:", Around(|_, _, after| is_bad_status(after).then_some(Echo))),
        ("failed (exitcode", Always(Ended)),
        ("process rank", NamesRanks),
        ("process name:", NamesRanks),
        ("running at ", NamesRanks),
        ("died from signal", Always(Ended)),
        (" exit signal ", Always(Ended)),
        ("rank      : ", NamesRanks),
        ("gpurun-where host=", NamesRanks),
        ("unexpected socket eof", NamesRanks),
        (" complete", Success(is_of_whole_run)),
        (" finished", Success(is_of_whole_run)),
        (" done", Success(is_of_whole_run)),
        (") finalized", Success(|_| true)),
        ("exits successfully", Success(|_| true)),
        ("finished training", Success(|_| true)),
        ("finished mdrun", Success(|_| true)),
        ("total wall time", Success(|_| true)),
        ("program ended at", Success(|_| true)),
        ("out of bounds values : 0 ok", Success(|_| true)),
        ("starting ", Start),
        ("running ", Start),
        ("launching ", Start),
        (STALLED, Stall),
        (": stacks: ", Stall),
    ]
};

/// A line with one of these tells of another rank's failure.
const ECHOES: [&str; 23] = [
    "reset by remote",
    "communication error with rank",
    "job step aborted",
    "closed by peer",
    "reset by peer",
    "broken pipe",
    "closed by remote",
    "remote process exited",
    "got signal: 15",
    "sigterm",
    "signal 15",
    "signal: terminated",
    "keyboardinterrupt",
    "childfailederror",
    "signalexception",
    "recv, got 0 bytes",
    "mca_btl_tcp",
    "mpi/pmi",
    "pmi_abort",
    "pmix error",
    "hydu_",
    "hydt_",
    "hyd_pmc",
];

/// A line with one of these tells only that a process has ended.
const ENDINGS: [&str; 8] = [
    "signal: aborted",
    "signal sigabrt",
    "fatal python error: aborted",
    "calledprocesserror",
    "failed (exitcode",
    "exits with return code",
    "mpi_errors_are_fatal",
    "error termination",
];

/// These mark no failure by themselves, but just before a process ends they are its last words.
const COMPLAINTS: [&str; 16] = [
    "cannot", "can't", "could not", "couldn't", "unable to", "failed", "failure", "invalid", "not found", "no such",
    "denied", "out of ", "missing", "too many", "too large", "not enough",
];

pub(in crate::diagnose::explain) fn words() -> Vec<&'static str> {
    WORDS.iter().map(|&(word, _)| word).collect()
}

/// The sign that the `hits` of [`words`] give a line, and where that is. This runs for millions of lines.
pub(super) fn of_words(line: &[u8], hits: &[WordHit]) -> Option<(Sign, usize)> {
    let sign = |&WordHit { start, word }: &WordHit| match WORDS[word] {
        (_, Rule::Always(sign)) => Some((sign, start)),
        (word, Rule::Around(rule)) => {
            let (word, after) = line[start..].split_at_checked(word.len())?;
            let before = &line[start.saturating_sub(REACH)..start];
            let after = &after[..after.len().min(REACH)];
            Some((rule(before, word, after)?, start))
        }
        (_, Rule::NamesRanks | Rule::Success(_) | Rule::Start | Rule::Stall) => None,
    };
    // Where a line both ends and says why, as `Segmentation fault (core dumped)` does, the reason counts.
    hits.iter().filter_map(sign).max_by_key(|&(sign, _)| (sign == Sign::Fatal, sign))
}

/// How much on each side of a word its rule sees.
const REACH: usize = 200;

pub(super) fn names_ranks(hits: &[WordHit]) -> bool {
    hits.iter().any(|hit| matches!(WORDS[hit.word].1, Rule::NamesRanks))
}

pub(super) fn may_be_of_stall(hits: &[WordHit]) -> bool {
    hits.iter().any(|hit| matches!(WORDS[hit.word].1, Rule::Stall))
}

pub(super) fn tells_of_start(hits: &[WordHit]) -> bool {
    hits.iter().any(|hit| matches!(WORDS[hit.word].1, Rule::Start))
}

pub(super) fn tells_of_success(line: &[u8], hits: &[WordHit]) -> bool {
    hits.iter().any(|hit| matches!(WORDS[hit.word].1, Rule::Success(agrees) if agrees(&line[..hit.start])))
}

/// Whether what is said to be complete is the whole run, and not a step of it.
fn is_of_whole_run(before: &[u8]) -> bool {
    const WHOLES: [&str; 8] = ["training", "simulation", "calculation", "benchmark", "program", "job", "run", "all"];
    let mut words = before.rsplit(|byte| !byte.is_ascii_alphanumeric());
    let is_filler = |word: &&[u8]| [&b"is"[..], b"has", b"successfully"].contains(word);
    words
        .find(|word| !is_filler(word))
        .is_some_and(|word| WHOLES.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes())))
}

/// Whether it is a launcher, the scheduler or the shell that speaks.
pub(super) fn is_launchers(message: &str) -> bool {
    const NAMES: [&str; 10] =
        ["srun:", "slurmstepd", "sbatch:", "flux-", "job.exception", "PBS:", "mpirun", "mpiexec", "gpurun:", ": line "];
    is_cancellation(message) || NAMES.iter().any(|name| message.contains(name))
}

/// Whether Slurm says that it has ended a job or a step, for whatever reason.
pub(super) fn is_cancellation(message: &str) -> bool {
    message.contains(" CANCELLED AT ")
}

pub(in crate::diagnose::explain) fn is_time_limit(message: &str) -> bool {
    ["TIME LIMIT", "killed: walltime", "type=timeout"].iter().any(|words| message.contains(words))
}

/// Whether it tells of a signal that a process brings on itself. No other rank and no launcher sends those.
pub(super) fn is_crash(message: &str) -> bool {
    const SIGNALS: [&str; 11] = [
        "segmentation",
        "segfault",
        "sigsegv",
        "signal 11",
        "exitcode: -11",
        "bus error",
        "sigbus",
        "signal 7",
        "illegal instruction",
        "floating point exception",
        ": out of memory",
    ];
    SIGNALS.iter().any(|signal| holds(message.as_bytes(), signal))
}

/// Whether it tells of a process that had no chance to say why it ended.
pub(super) fn is_sudden_death(message: &str) -> bool {
    is_crash(message) || ["killed", "signal 9", "exitcode: -9"].iter().any(|it| holds(message.as_bytes(), it))
}

/// What the rest of a message makes of a sign. `None` if it shows that nothing failed.
pub(super) fn in_view_of(message: &str, sign: Sign) -> Option<Sign> {
    static LISTS: LazyLock<[AhoCorasick; 2]> = LazyLock::new(|| [&ECHOES[..], &ENDINGS].map(in_either_case));
    let [echoes, endings] = &*LISTS;
    let is_cancelled = is_cancellation(message) && !message.contains("DUE TO");
    if harmless::is_harmless(message) {
        None
    } else if echoes.is_match(message) {
        Some(Sign::Echo)
    } else if endings.is_match(message) || is_cancelled {
        Some(Sign::Ended)
    } else {
        Some(sign)
    }
}

pub(super) fn in_either_case(words: &[&str]) -> AhoCorasick {
    AhoCorasick::builder().ascii_case_insensitive(true).build(words).expect("a few short words fit an automaton")
}

pub(super) fn is_complaint(message: &str) -> bool {
    COMPLAINTS.iter().any(|word| holds(message.as_bytes(), word))
        && in_view_of(message, Sign::Error) == Some(Sign::Error)
}

/// Whether it begins as Python prints an exception: `torch.OutOfMemoryError: …`.
pub(super) fn is_exception(message: &str) -> bool {
    let name = message.split(':').next().unwrap_or_default();
    name.bytes().all(|byte| is_word(byte) || byte == b'.')
        && (name.len() > "Error".len() && name.ends_with("Error") || name.ends_with("Exception"))
}

fn error(before: &[u8], word: &[u8], after: &[u8]) -> Option<Sign> {
    let is_joined = before.last().copied().is_some_and(is_word);
    let next = after.first().copied();
    if is_joined && word == b"Error" && next.is_some_and(|it| it.is_ascii_uppercase()) {
        return (before.ends_with(b"cuda") || before.ends_with(b"hip")).then_some(Sign::Error);
    }
    if next.is_some_and(is_word) || is_joined && word != b"Error" {
        return None;
    }
    if is_joined {
        // `KeyError: 3` is an exception, `MaxError: 3e-07` a figure, and `Grid_InitError: reset` a routine.
        let name = before.rsplit(|&byte| !is_word(byte)).next().unwrap_or_default();
        if name.iter().skip(1).any(|&byte| byte == b'_') {
            return None;
        }
        let is_alone = |rest: &[u8]| !rest.trim_ascii().contains(&b' ');
        let is_figure = starts_with_figure(after) && is_alone(&after[1..]);
        let has_message = next == Some(b':') && !is_figure;
        let is_bare_name = is_blank(after) && !before.ends_with(b" ") && opens(before);
        // `Mesh::EstimateError: done` may be a routine too.
        let is_scoped = before[..before.len() - name.len()].ends_with(b"::");
        return (has_message || is_bare_name).then_some(if is_scoped { Sign::Error } else { Sign::Fatal });
    }
    if ["bus ", "runtime ", "symbol lookup "].iter().any(|it| ends_with(before, it)) && next != Some(b'=') {
        return Some(Sign::Fatal);
    }
    const GOES_ON: [&str; 14] = [
        ":", "]", "!", " : ", " in ", " at ", " on ", " while ", " when ", " during ", " occurred", " code",
        " detected", " #",
    ];
    const MEASURES: [&str; 14] = [
        "max ", "maximum ", "mean ", "average ", "relative ", "absolute ", "rms ", "l1 ", "l2 ", "squared ",
        "standard ", "test ", "training ", "estimated ",
    ];
    let is_shouted = word == b"ERROR" && after.iter().any(u8::is_ascii_lowercase);
    let opens_sentence =
        word == b"Error" && next == Some(b' ') && !before.trim_ascii_start().iter().any(u8::is_ascii_alphabetic);
    let is_message = is_shouted || opens_sentence || GOES_ON.iter().any(|it| after.starts_with(it.as_bytes()));
    let is_measure = || word != b"ERROR" && MEASURES.iter().any(|it| ends_with(before, it));
    let is_success = after.trim_ascii_end() == b" code 0";
    (is_message && !starts_with_figure(after) && !is_measure() && !is_success).then_some(Sign::Error)
}

fn exception(before: &[u8], word: &[u8], after: &[u8]) -> Option<Sign> {
    let is_signal = ends_with(before, "point ") && !after.starts_with(b"s");
    let is_named = word == b"Exception" && (after.starts_with(b":") || after.starts_with(b" in thread \"main"));
    let is_uncaught = ends_with(before, "unhandled ") || ends_with(before, "uncaught ");
    let is_fluxs = before.ends_with(b"job.");
    (is_signal || is_named || is_uncaught || is_fluxs).then_some(Sign::Fatal)
}

fn fatal(before: &[u8], word: &[u8], after: &[u8]) -> Option<Sign> {
    let is_word_alone = !before.last().copied().is_some_and(is_word) && !after.first().copied().is_some_and(is_word);
    // git says this wherever a training script asks for its commit outside a repository.
    let is_gits = ["git repository", "dubious ownership"].iter().any(|it| holds(after, it));
    if !is_word_alone || is_gits {
        return None;
    }
    let is_shouted = word == b"FATAL" && !is_blank(after);
    (is_shouted || after.starts_with(b":") || holds(after, "error")).then_some(Sign::Fatal)
}

/// `Assertion failed`, and not a count of `assertions`.
fn assertion(_: &[u8], _: &[u8], after: &[u8]) -> Option<Sign> {
    let is_plural = after.starts_with(b"s");
    (!is_plural && holds(after, "fail")).then_some(Sign::Fatal)
}

/// A shell's `Killed`, with at most a label before it.
fn killed(before: &[u8], _: &[u8], after: &[u8]) -> Option<Sign> {
    let is_alone = is_blank(after) && before.trim_ascii_start().len() < 8;
    is_alone.then_some(Sign::Ended)
}

fn abort(before: &[u8], word: &[u8], after: &[u8]) -> Option<Sign> {
    match after {
        _ if before.ends_with(b"amrex::") => after.starts_with(b"::").then_some(Sign::Fatal),
        [b'(', b'0'..=b'9' | b'-', ..] if word == b"Abort" => Some(Sign::Ended),
        [b'e', b'd', rest @ ..] if word == b"Abort" && is_blank(rest) => Some(Sign::Ended),
        [b'i' | b'I', b'n' | b'N', b'g' | b'G', ..] => Some(Sign::Error),
        _ => None,
    }
}

/// `job.sh: line 7: 4711 Killed ./app`, or `job.sh: line 7: ./app: No such file or directory`.
fn of_shell(_: &[u8], _: &[u8], after: &[u8]) -> Option<Sign> {
    let digits = after.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let rest = after[digits..].strip_prefix(b": ").filter(|_| digits > 0)?.trim_ascii_start();
    Some(if rest.first()?.is_ascii_digit() && holds(rest, "  ") { Sign::Ended } else { Sign::Error })
}

/// Whether a measurement follows, at once or after a few words: ` = 3e-07`, `: 0`, ` in energy: 0.2 %`.
fn starts_with_figure(after: &[u8]) -> bool {
    let Some(sign) = after.iter().take(40).position(|byte| b":=".contains(byte)) else {
        return number_at(after.trim_ascii_start()).is_some_and(|number| !number.bytes().all(|it| it.is_ascii_digit()));
    };
    let is_status =
        |number: &str| number.trim_start_matches('-').bytes().all(|it| it.is_ascii_digit()) && number != "0";
    let is_count = sign <= 1 && after[sign] == b'=';
    let is_spaced = after[sign] == b'=' || after.get(sign + 1) == Some(&b' ');
    is_spaced && number_at(after[sign + 1..].trim_ascii_start()).is_some_and(|number| is_count || !is_status(number))
}

fn number_at(text: &[u8]) -> Option<&str> {
    let word = text.split(|byte| byte.is_ascii_whitespace() || b",;%)]".contains(byte)).next()?;
    let word = str::from_utf8(word).ok()?.trim_start_matches(['[', '(']).trim_end_matches('.');
    word.parse::<f64>().is_ok().then_some(word)
}

/// `exit code 1` or `status 2`, and not 0.
fn is_bad_status(after: &[u8]) -> bool {
    after.iter().take(25).find(|byte| byte.is_ascii_digit()).is_some_and(|&digit| digit != b'0')
}

/// Whether only labels and the start of a name come before.
fn opens(before: &[u8]) -> bool {
    let rest = before.rsplitn(2, |&byte| byte == b' ').nth(1).unwrap_or(b":");
    rest.ends_with(b":") || rest.ends_with(b"]")
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn is_blank(text: &[u8]) -> bool {
    text.trim_ascii().is_empty()
}

fn holds(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
}

fn ends_with(text: &[u8], end: &str) -> bool {
    text.len() >= end.len() && text[text.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes())
}
