//! Lines that hold an alarming word and tell of no failure: warnings, the frames of backtraces, and counts.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::sign::{in_either_case, is_exception};

/// A line with one of these says that the program goes on.
const GOES_ON: [&str; 25] = [
    "signal handlers",
    "nccl info",
    "ucx  debug",
    "ucx  diag",
    "no error",
    "without error",
    "non-fatal",
    "nonfatal",
    "not fatal",
    "ignored",
    "ignoring",
    "retrying",
    "will retry",
    "falling back",
    "fallback to",
    "already been registered",
    "already registered",
    "going to /tmp instead",
    "exceptions are signalling",
    "set nccl_debug",
    "gpurun-where",
    "enable traceback see",
    "module cannot be loaded",
    "lmod has detected",
    "sent help message",
];

/// NCCL and libfabric log their errors at this level.
const ERRORS_CALLED_WARNINGS: [&str; 2] = ["NCCL WARN", "<warn>"];

pub(super) fn is_harmless(message: &str) -> bool {
    is_warning(message) || is_frame(message) || counts_no_failures(message) || is_statistic(message)
}

/// Whether it calls itself a warning, or says that the program goes on. An exception's own text may hold any word.
pub(super) fn is_warning(message: &str) -> bool {
    static PHRASES: LazyLock<AhoCorasick> = LazyLock::new(|| in_either_case(&GOES_ON));
    let has_level = has_warnings_level(message) && !is_error_called_warning(message);
    (has_level || PHRASES.is_match(message)) && !is_exception(message)
}

pub(super) fn is_error_called_warning(message: &str) -> bool {
    ERRORS_CALLED_WARNINGS.iter().any(|level| message.contains(level))
}

/// `UserWarning:`, `WARN`, or the letter by which glog, PyTorch and TensorFlow give the level: `W1231`, `[W file]`, `: W file]`.
fn has_warnings_level(message: &str) -> bool {
    let mut words = message.split(|c: char| !c.is_ascii_alphabetic());
    let is_spelt_out = words.any(|word| {
        let word = word.to_ascii_lowercase();
        word == "warn" || word.ends_with("warning") || word == "warnings" && message.contains("warnings.warn")
    });
    let is_letter = |rest: &str| {
        let after_date = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        [0, 4, 8].contains(&(rest.len() - after_date.len())) && after_date.starts_with(' ') && after_date.contains("] ")
    };
    let after_letter = [message.strip_prefix('W'), message.split_once("[W").map(|(_, rest)| rest)];
    let after_time = message.split_once(": W").filter(|(time, _)| time.ends_with(|c: char| c.is_ascii_digit()));
    is_spelt_out || after_letter.into_iter().flatten().chain(after_time.map(|(_, rest)| rest)).any(is_letter)
}

/// Whether it is a line of a backtrace, or of a script that is being traced. The names of functions may hold any word.
fn is_frame(message: &str) -> bool {
    const STARTS: [&str; 7] = ["File \"", "raise ", "except ", "os.", "+ ", "frame #", "Exception raised from "];
    let message = message.trim_start();
    // Open MPI puts `[host:pid]` before the number.
    let after_origin = message.strip_prefix('[').and_then(|rest| rest.split_once("] [")).map_or(message, |it| it.1);
    let numbered = after_origin.trim_start_matches(['#', '[', ' ']);
    let after_number = numbered.trim_start_matches(|c: char| c.is_ascii_digit());
    let has_number = after_number.len() < numbered.len() && after_number.starts_with([' ', ']', ':', '#']);
    let is_address_next = after_number.trim_start_matches([' ', ']', ':', '#']).starts_with("0x");
    let has_offset = message.contains("+0x") && message.ends_with([')', ']']) || message.contains(" + 0x");
    let is_gdbs = message.starts_with('#') && has_number;
    STARTS.iter().any(|start| message.starts_with(start)) || has_offset || is_gdbs || has_number && is_address_next
}

/// Whether it is a row of a table of counts, as a solver prints at its end: `Error test fails      = 22`.
fn is_statistic(message: &str) -> bool {
    let Some((name, figure)) = message.split_once(['=', ':']) else { return false };
    name.trim_end().ends_with('s') && name.ends_with("  ") && figure.trim().parse::<u64>().is_ok()
}

/// Whether it speaks of failures and errors only to count none: `12 ok, 0 failed`, or `Failed steps: 0`.
fn counts_no_failures(message: &str) -> bool {
    let message = message.to_ascii_lowercase();
    let names_failure =
        |word: &str| ["fail", "error", "faults"].iter().any(|it| word.replace("default", "").contains(it));
    let mut clauses = message.split([',', ';', '|', '(', ')']).filter(|clause| names_failure(clause)).peekable();
    let counts_none = |clause: &str| {
        let words: Vec<_> = clause.split([' ', '\t', ':', '=', '.']).filter(|word| !word.is_empty()).collect();
        let mut places = (0..words.len()).filter(|&place| names_failure(words[place]));
        places.all(|place| is_counted_as_none(&words[..place], words[place], &words[place + 1..]))
    };
    clauses.peek().is_some() && clauses.all(counts_none)
}

/// Whether a `word` for failures has a count of zero beside it. In `rank 0 failed` and `failed on GPU: 0`, that is no count.
fn is_counted_as_none(before: &[&str], word: &str, after: &[&str]) -> bool {
    const BEFORE_A_COUNT: [&str; 7] = ["ok", "passed", "succeeded", "converged", "with", "and", "summary"];
    let is_plural = |word: &str| word.ends_with('s') && word != "status" && word != "process";
    let is_none = |word: &str| ["0", "no", "zero", "none"].contains(&word);
    let follows_count = match before {
        [.., count] if is_none(count) && is_plural(word) => true,
        [.., count, noun] if is_none(count) && is_plural(noun) => true,
        [count] => is_none(count),
        [.., earlier, count] => is_none(count) && (BEFORE_A_COUNT.contains(earlier) || is_plural(earlier)),
        [] => false,
    };
    let is_tally = || before.last().is_none_or(|last| is_plural(last) || last.parse::<u64>().is_ok());
    let precedes_count = match after {
        [count, ..] if is_none(count) && is_plural(word) => true,
        ["0"] => word == "failed" && is_tally(),
        [noun, "0", ..] => is_plural(noun) || ["count", "summary"].contains(noun),
        _ => false,
    };
    follows_count || precedes_count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_frames_and_counts_of_zero_are_harmless() {
        for message in [
            "WARN: Error in the mesh was corrected",
            "train.py:3: FutureWarning: error: gone",
            "[W1231 10:00:00.1 socket.cpp:204] [c10d] Error: cannot resolve",
            "[W socket.cpp:204] Error: cannot resolve",
            "W0407 18:14:07.293000 896819 api.py:897] Error: cannot resolve",
            "2026-01-01 10:00:00.1: W tensorflow/loader.cc:64] Error: cannot load",
            "frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x96 (0x7f in /libc10.so)",
            "Exception raised from checkTimeout at /a.cpp:609 (most recent call first):",
            "[n1:77] [ 3] ./app(fatal_error+0x1f)[0x40]",
            " 2 0x0000000000043e40 ucs_fatal_error_message()  /src/assert.c:32",
            "#4  0x55d in fatal error handler",
            "#5  Error::raise (this=0x1) at a.cpp:3",
            "converged: 12 ok, 0 failed",
            "12 passed 0 failed",
            "0 tests failed out of 12",
            "Failed steps: 0",
            "Passed: 5, Failed: 0",
            "Fatal errors: 0",
            "ERROR SUMMARY: 0 errors from 0 contexts",
            "assertion failures = 0",
            "Segmentation faults: 0",
            "Error test fails             = 22",
        ] {
            assert!(is_harmless(message), "{message}");
        }
    }

    #[test]
    fn failures_that_resemble_those_are_not() {
        for message in [
            "RuntimeError: too many warning signs",
            "Fatal error: Too many warnings (1)",
            "NCCL WARN Cuda failure 1",
            "What failed: the [Writer] of 3 files",
            "Error: 0x7f00 is no device pointer",
            "12 ok, 1 failed",
            "rank 0 failed",
            "process 0 failed",
            "cudaSetDevice failed on GPU: 0",
            "open failed: 0",
            "Error: 0 GPUs found",
            "0 errors in the input, but the solver failed",
            "# Out of bounds values : 2 FAILED",
        ] {
            assert!(!is_harmless(message), "{message}");
        }
    }
}
