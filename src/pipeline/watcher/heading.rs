//! What a watch log says first of a launch.

use std::ffi::OsString;

use super::{Launch, Ties};
use crate::launcher;
use crate::model::variables::OWN_PREFIX;
use crate::model::watch_log::{self, Placed, Run, Start, Who};
use crate::os::process::{self, ProcessId};

/// About how many bytes of a command, or of the options, are kept.
const TEXT_LIMIT: usize = 4096;
/// The value of an option or a variable whose name ends in one of these stays out of the log.
const SECRETS: [&str; 5] = ["key", "passwd", "password", "secret", "token"];
const LEFT_OUT: &str = "...";

/// `typed` are gpurun's options on the command line.
pub(super) fn of(launch: &Launch, typed: &[OsString], me: ProcessId, ties: Ties) -> Start {
    let Launch { setup, rank, .. } = launch;
    let (placement, _) = launch.mine();
    let variables = setup.process.env.iter().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    let exported = variables.filter(|it| it.starts_with("GPURUN_") && !it.starts_with(OWN_PREFIX));
    let text = |word: &OsString| word.to_string_lossy().into_owned();
    let run = Run {
        version: env!("GPURUN_VERSION").into(),
        command: fit_for_a_log(setup.program.command.iter().map(text)),
        options: fit_for_a_log(exported.chain(typed.iter().map(text))),
        launch: match ties {
            Ties::None => Some(format!("{}:{me}", setup.process.host)),
            Ties::WithinNode | Ties::AcrossNodes => launcher::launch_name(rank, &setup.process),
        },
    };
    let time = process::time_of_day();
    Start {
        date: watch_log::date(time),
        time,
        run,
        who: Who {
            host: setup.process.host.clone(),
            job: rank.job_and_step(),
            rank: rank.global,
            local_rank: rank.local,
            pid: me.pid,
        },
        placement: Some(Placed {
            cpus: placement.cpus.clone(),
            gpus: placement.gpus.iter().copied().collect(),
            nics: placement.nics.iter().map(|nic| nic.name.clone()).collect(),
        }),
        started_by: None,
    }
}

/// `words` without secrets, and cut short if they are very long. A log outlasts the job, and gets passed around.
fn fit_for_a_log(words: impl Iterator<Item = String>) -> Vec<String> {
    let names_secret = |name: &str| SECRETS.iter().any(|secret| name.to_ascii_lowercase().ends_with(secret));
    let mut kept = Vec::new();
    let mut length = 0;
    let mut follows_name = false;
    for word in words {
        length += word.len() + 1;
        if length > TEXT_LIMIT {
            kept.push(LEFT_OUT.into());
            break;
        }
        let is_name = word.starts_with('-') && names_secret(&word) && !word.contains('=');
        // A word may be a whole line for a shell, so all that follows a secret's name in it goes.
        let mut separators = word.match_indices(['=', ' ']).map(|(place, _)| place);
        kept.push(match separators.find(|&place| names_secret(&word[..place])) {
            _ if follows_name => LEFT_OUT.into(),
            Some(place) => format!("{}{LEFT_OUT}", &word[..=place]),
            None => word,
        });
        follows_name = is_name;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_and_the_rest_of_a_very_long_command_are_left_out() {
        let long = format!("app|{}|in", "x".repeat(TEXT_LIMIT));
        for (words, expected) in [
            ("app|--max-tokens|9|--tokenizer=t|key|in", "app|--max-tokens|9|--tokenizer=t|key|in"),
            ("-e|HF_TOKEN=abc|--env=WANDB_API_KEY=abc|-q", "-e|HF_TOKEN=...|--env=WANDB_API_KEY=...|-q"),
            ("vllm|--api-key|abc|--password=abc|serve", "vllm|--api-key|...|--password=...|serve"),
            ("sh|-c|app --token abc in", "sh|-c|app --token ..."),
            (&long, "app|..."),
        ] {
            assert_eq!(fit_for_a_log(words.split('|').map(String::from)).join("|"), expected);
        }
    }
}
