//! The examples that need nothing but gpurun.

use super::{blocks, is_as_shown, page, pages, transcript, tutorial};
use crate::support::{Sandbox, run};

fn blocks_of(pages: &[String], languages: &[&str]) -> Vec<String> {
    let all = pages.iter().flat_map(|path| blocks(&page(path)));
    all.filter(|block| languages.contains(&block.language.as_str())).map(|block| block.text).collect()
}

#[test]
fn console_examples_print_what_they_show() {
    let pages: Vec<_> = pages().into_iter().filter(|path| path != tutorial::PAGE).collect();
    let blocks = blocks_of(&pages, &["console"]);
    assert!(blocks.len() > 10);
    for (line, shown) in blocks.iter().flat_map(|block| transcript(block)) {
        let ran = run(line);
        assert!(is_as_shown(ran.quiet(), shown), "$ {line}\n{}", ran.out);
    }
}

#[test]
fn profiles_are_valid() {
    let profiles = blocks_of(&pages(), &["toml"]);
    assert!(!profiles.is_empty());
    for profile in profiles {
        Sandbox::new().write("p.toml", profile).run("gpurun profile check p.toml").quiet();
    }
}

#[test]
fn every_command_line_parses() {
    let lines = blocks_of(&pages(), &["sh", "bash"]).concat().replace("\\\n", "");
    let mut parsed = 0;
    for command in lines.lines().filter(|line| line.contains("gpurun")).flat_map(|line| line.split(['|', '>', '&'])) {
        let words = shlex::split(command).unwrap();
        if words.first().is_some_and(|word| word == "module") {
            continue;
        }
        if let Some(start) = words.iter().position(|word| word.rsplit('/').next() == Some("gpurun")) {
            gpurun::command().try_get_matches_from(&words[start..]).unwrap_or_else(|why| panic!("{command}\n{why}"));
            parsed += 1;
        }
    }
    assert!(parsed > 50);
}

#[test]
fn the_readmes_picture_is_current() {
    assert_eq!(
        run("gpurun plan -p frontier --svg f.svg >/dev/null; cat f.svg").quiet(),
        page("docs/frontier.svg").trim_end()
    );
}
