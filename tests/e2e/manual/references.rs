//! The reference pages leave nothing out.

use super::page;
use crate::support::{assert_has, run};

#[test]
fn the_references_name_every_option_profile_and_set() {
    let options = page("docs/reference/options.md");
    let mut commands = vec![gpurun::command()];
    while let Some(command) = commands.pop() {
        for name in command.get_arguments().filter_map(|it| it.get_long()) {
            assert_has(&options, &[&format!("`--{name}")]);
        }
        commands.extend(command.get_subcommands().cloned());
    }
    let listed = run("gpurun profile list");
    let (profiles, sets) = listed.quiet().split_once("\n\nIn force: generic\n\n").unwrap();
    for (table, name) in [(profiles, "docs/reference/sites.md"), (sets, "docs/reference/profiles.md")] {
        let entries: Vec<_> = table.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
        assert!(entries.len() > 10, "{table}");
        for entry in entries.into_iter().filter(|&entry| entry != "generic") {
            assert_has(&page(name), &[&format!("`{entry}`")]);
        }
    }
}
