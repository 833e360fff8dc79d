//! The layers of docs/contributors/architecture.md: imports go one way, the first five do no I/O, and clap, `unsafe` and each mode stay in
//! their places.

use std::path::{Path, PathBuf};

use crate::support::REPOSITORY;

const LAYERS: [&str; 15] = [
    "model", "plan", "program", "config", "render", "os", "discover", "launcher", "site", "peers", "pipeline",
    "report", "diagnose", "trials", "cli",
];
const PURE: usize = 5;

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// Each file of a layer, without its comments and its tests.
fn code_of(layer: &str) -> Vec<(PathBuf, String)> {
    let code = |path: PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        let lines = text.lines().take_while(|&line| line != "mod tests {");
        (path, lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))
    };
    let files = sources(&Path::new(REPOSITORY).join("src").join(layer));
    assert!(!files.is_empty());
    files.into_iter().filter(|path| !path.ends_with("tests.rs")).map(code).collect()
}

/// The top-level modules that `code` names, as `crate::a` or in `crate::{a, b::c}`.
fn imports(code: &str) -> Vec<&str> {
    let paths = code.split("crate::").skip(1).flat_map(|path| match path.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(str::trim).collect(),
        None => vec![path],
    });
    paths.map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()).collect()
}

#[track_caller]
fn assert_absent(layers: &[&str], words: &[&str]) {
    for (path, code) in layers.iter().flat_map(|layer| code_of(layer)) {
        assert_eq!(words.iter().find(|&word| code.contains(word)), None, "{}", path.display());
    }
}

#[test]
fn src_holds_the_layers_and_nothing_else() {
    let entries = Path::new(REPOSITORY).join("src").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut others: Vec<_> = entries.filter(|name| !LAYERS.iter().any(|layer| name == layer)).collect();
    others.sort();
    assert_eq!(others, ["bin", "lib.rs", "scenarios", "testing.rs"]);
}

#[test]
fn a_layer_imports_only_from_those_before_it() {
    assert_eq!(imports("use crate::{a, b::c};\nuse crate::d::{e, f};"), ["a", "b", "d"]);
    for (place, layer) in LAYERS.iter().enumerate() {
        for (path, code) in code_of(layer) {
            let later = imports(&code).into_iter().find(|name| !LAYERS[..=place].contains(name));
            assert_eq!(later, None, "{}", path.display());
        }
    }
}

#[test]
fn the_first_layers_do_no_io() {
    let files =
        ["fs::", "File::open", ".exists()", ".is_file()", ".is_dir()", ".metadata()", ".read_dir()", ".canonicalize()"];
    let system = [
        "std::env", "std::process", "std::net", "std::thread", "Instant", "SystemTime", " nix::", "print!", "println!",
    ];
    assert_absent(&LAYERS[..PURE], &[&files[..], &system].concat());
}

#[test]
fn clap_and_unsafe_code_each_stay_in_one_layer() {
    let except = |allowed| LAYERS.into_iter().filter(|&layer| layer != allowed).collect::<Vec<_>>();
    assert_absent(&except("cli"), &["clap"]);
    assert_absent(&except("os"), &["unsafe"]);
}

/// The files of `src/` whose code holds `word`.
fn files_with(word: &str) -> Vec<String> {
    let src = Path::new(REPOSITORY).join("src");
    let files = LAYERS.into_iter().flat_map(code_of).filter(|(_, code)| code.contains(word));
    let mut names: Vec<_> = files.map(|(path, _)| path.strip_prefix(&src).unwrap().display().to_string()).collect();
    names.sort();
    names
}

/// The table's rows read ``| MODE | `WORD` | `FILE` does this, and `FILE` that |``. The command line may name any mode.
#[test]
fn each_mode_is_named_only_in_the_files_that_the_manual_lists() {
    let page = std::fs::read_to_string(Path::new(REPOSITORY).join("docs/contributors/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Mode |")).skip(2);
    let rows: Vec<_> = table.take_while(|line| line.starts_with('|')).collect();
    assert_eq!(rows.len(), 4);
    for row in rows {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let mut listed: Vec<_> = cells[3].split('`').filter(|part| part.ends_with(".rs")).collect();
        listed.sort_unstable();
        let mut found = files_with(cells[2].trim_matches('`'));
        found.retain(|file| !file.starts_with("cli/"));
        assert_eq!(found, listed, "{}", cells[1]);
    }
}
