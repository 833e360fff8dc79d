//! What `-h`, `--help` and `--version` print.

use std::collections::BTreeSet;

use super::page;
use crate::support::{assert_has, run};

#[test]
fn the_help_and_the_manual_put_every_command_at_the_same_time() {
    let (help, manual) = (run("gpurun --help").out, page("docs/README.md"));
    let map = manual.split("\n\n").find(|paragraph| paragraph.starts_with("| When |")).unwrap();
    let mut listed = BTreeSet::new();
    for time in ["Before", "During", "After"] {
        let heading = format!("Commands for {} a job:\n", time.to_lowercase());
        let group = help.split("\n\n").find_map(|paragraph| paragraph.strip_prefix(&heading)).unwrap();
        let rows = map.split("\n| **").find(|rows| rows.starts_with(time)).unwrap();
        for name in group.lines().filter_map(|line| line.split_whitespace().next()) {
            assert_has(rows, &[&format!("[`gpurun {name}`]")]);
            listed.insert(name.to_owned());
        }
    }
    assert_eq!(listed, gpurun::command().get_subcommands().map(|command| command.get_name().to_owned()).collect());
}

#[test]
fn the_short_help_fits_a_screen_and_opens_with_examples_that_parse() {
    for command in ["", "plan", "doctor", "where", "profile init"] {
        let ran = run(&format!("COLUMNS=80 gpurun {command} -h"));
        assert!(ran.quiet().lines().count() <= 60, "{}", ran.out);
    }
    for help in ["-h", "--help"].map(|option| run(&format!("gpurun {option}")).out) {
        let examples: Vec<_> = help.lines().take(15).filter(|line| line.contains(" # ")).collect();
        assert!(examples.len() >= 3, "{help}");
        for words in examples.iter().map(|line| shlex::split(line).unwrap()) {
            gpurun::command().try_get_matches_from(words.iter().skip_while(|word| *word != "gpurun")).unwrap();
        }
    }
}

#[test]
fn the_version_names_the_commit_of_a_checkout() {
    let commit = run(r#"cd "$REPOSITORY"; [ ! -e .git ] || git rev-parse HEAD"#).out;
    let commit = if commit.is_empty() { commit } else { format!(" ({commit:.7})") };
    assert_has(run("gpurun --version").quiet(), &[&format!("gpurun {}{commit}", env!("CARGO_PKG_VERSION"))]);
}
