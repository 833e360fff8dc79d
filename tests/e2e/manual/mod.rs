//! The manual's examples are run, its links are followed, and its references are complete.

mod examples;
mod help;
mod links;
mod references;
mod tutorial;
mod wrappers;

use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::support::{REPOSITORY, run};

/// A page's text, by its path in the repository.
fn page(path: &str) -> String {
    std::fs::read_to_string(Path::new(REPOSITORY).join(path)).unwrap()
}

/// The paths of all files that the packages install as the manual.
fn files() -> Vec<String> {
    let listed = "README.md CHANGELOG.md CONTRIBUTING.md LICENSE-* docs packaging/plugins/README.md";
    run(&format!(r#"cd "$REPOSITORY"; find {listed} -type f"#)).quiet().lines().map(String::from).collect()
}

fn pages() -> Vec<String> {
    files().into_iter().filter(|path| path.ends_with(".md")).collect()
}

struct Block {
    language: String,
    text: String,
}

fn blocks(page: &str) -> Vec<Block> {
    let events: Vec<_> = Parser::new(page).collect();
    let block = |pair: &[Event<'_>]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(text)] => {
            Some(Block { language: language.to_string(), text: text.to_string() })
        }
        _ => None,
    };
    events.windows(2).filter_map(block).collect()
}

/// Each command of a `console` block, and the output that it shows.
fn transcript(block: &str) -> Vec<(&str, &str)> {
    let examples = block.strip_prefix("$ ").unwrap().split("\n$ ");
    examples.map(|example| example.split_once('\n').unwrap_or((example, ""))).collect()
}

/// Whether `output` is what an example shows, in which `...` stands for any text.
fn is_as_shown(output: &str, shown: &str) -> bool {
    let pattern = shown.trim_end().replace("\n...", "...").replace("...", "*");
    wildmatch::WildMatch::new(&pattern).matches(output.trim_end())
}
