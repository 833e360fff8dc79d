//! Links lead somewhere, both in the repository and in an installed manual.

use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::{files, page, pages};
use crate::support::{REPOSITORY, run};

fn real_path(path: impl AsRef<Path>) -> Option<PathBuf> {
    Path::new(REPOSITORY).join(path).canonicalize().ok()
}

/// The file and the anchor of each link and picture on a page. Links to the web are left out, as tests use no network.
fn links(path: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for event in Parser::new_ext(&page(path), Options::ENABLE_TABLES) {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            && !dest_url.starts_with("https://")
        {
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let file = if file.is_empty() { path.into() } else { Path::new(path).with_file_name(file) };
            let file = real_path(file).unwrap_or_else(|| panic!("{path} links to {dest_url}, which does not exist"));
            found.push((file, anchor.to_owned()));
        }
    }
    found
}

/// The anchors that GitHub and its like make of a page's headings.
fn anchors(file: &Path) -> Vec<String> {
    let (mut found, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(&std::fs::read_to_string(file).unwrap()) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let words = heading.to_lowercase().replace(' ', "-");
                found.push(words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect());
            }
            _ => {}
        }
    }
    found
}

#[test]
fn every_link_resolves_within_the_installed_manual() {
    let installed: Vec<_> = files().iter().filter_map(real_path).collect();
    let mut followed = 0;
    for path in pages() {
        for (file, anchor) in links(&path) {
            assert!(installed.contains(&file), "{path} links to {file:?}, which the packages do not install");
            assert!(anchor.is_empty() || anchors(&file).contains(&anchor), "{path}: {file:?} has no #{anchor}");
            followed += 1;
        }
    }
    assert!(followed > 100);
}

#[test]
fn the_first_page_lists_all_others() {
    let listed: Vec<_> = links("docs/README.md").into_iter().map(|(file, _)| file).collect();
    for path in pages().iter().filter(|path| path.starts_with("docs/") && *path != "docs/README.md") {
        assert!(listed.contains(&real_path(path).unwrap()), "{path}");
    }
}

#[test]
fn the_pages_that_the_sources_cite_exist() {
    let ran = run(r#"cd "$REPOSITORY"; grep -rhoP '(?<![\w/])docs/[\w/-]+\.md' src site-configs benches packaging"#);
    for path in ran.quiet().lines() {
        assert!(real_path(path).is_some(), "{path}");
    }
}
