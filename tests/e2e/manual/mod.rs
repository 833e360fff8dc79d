//! The manual's examples are run, and its references are complete.

mod wrappers;

use std::path::Path;

use crate::support::{REPOSITORY, Sandbox, assert_has, run};

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(REPOSITORY).join("docs").join(name)).unwrap()
}

fn pages() -> Vec<String> {
    run(r#"cd "$REPOSITORY/docs"; find . ../README.md -name '*.md'"#).quiet().lines().map(page).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// In the expected output, `...` stands for any text.
#[test]
fn console_examples_print_what_they_show() {
    let pages = pages();
    let examples: Vec<_> =
        pages.iter().flat_map(|page| blocks(page, "console")).flat_map(|it| it[2..].split("\n$ ")).collect();
    assert!(examples.len() > 5);
    for (line, shown) in examples.iter().map(|example| example.split_once('\n').unwrap()) {
        let ran = run(line);
        let pattern = shown.trim_end().replace("\n...", "...").replace("...", "*");
        assert!(wildmatch::WildMatch::new(&pattern).matches(ran.quiet()), "$ {line}\n{}", ran.out);
    }
}

#[test]
fn profiles_in_the_manual_are_valid() {
    let pages = pages();
    let profiles: Vec<_> = pages.iter().flat_map(|page| blocks(page, "toml")).collect();
    assert!(!profiles.is_empty());
    for profile in profiles {
        Sandbox::new().write("p.toml", profile).run("gpurun profile check p.toml").quiet();
    }
}

#[test]
fn every_command_line_in_the_manual_parses() {
    let pages = pages();
    let lines = pages.iter().flat_map(|page| blocks(page, "sh")).flat_map(str::lines);
    let mut parsed = 0;
    for command in lines.flat_map(|line| line.split(['|', '>', '&'])) {
        let words = shlex::split(command).unwrap();
        if words.first().is_some_and(|word| word == "module") {
            continue;
        }
        if let Some(start) = words.iter().position(|word| word.rsplit('/').next() == Some("gpurun")) {
            gpurun::command().try_get_matches_from(&words[start..]).unwrap();
            parsed += 1;
        }
    }
    assert!(parsed > 10);
}

#[test]
fn the_references_name_every_option_profile_and_set() {
    let options = page("reference/options.md");
    let mut commands = vec![gpurun::command()];
    while let Some(command) = commands.pop() {
        for name in command.get_arguments().filter_map(|it| it.get_long()) {
            assert_has(&options, &[&format!("`--{name}")]);
        }
        commands.extend(command.get_subcommands().cloned());
    }
    let listed = run("gpurun profile list");
    let (profiles, sets) = listed.quiet().split_once("\n\nIn force: generic\n\n").unwrap();
    for (table, name) in [(profiles, "reference/sites.md"), (sets, "reference/profiles.md")] {
        let entries: Vec<_> = table.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
        assert!(entries.len() > 10, "{table}");
        for entry in entries.into_iter().filter(|&entry| entry != "generic") {
            assert_has(&page(name), &[&format!("`{entry}`")]);
        }
    }
}

#[test]
fn the_readmes_picture_is_current() {
    assert_eq!(
        run("gpurun plan -p frontier --svg f.svg >/dev/null; cat f.svg").quiet(),
        page("frontier.svg").trim_end()
    );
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
