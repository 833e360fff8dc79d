//! Laying one profile's TOML over another's.

use toml::{Table, Value};

/// These describe one file, and are not inherited.
const OF_THE_FILE: [&str; 4] = ["format", "description", "extends", "detect"];
/// Lists that grow from layer to layer. Any other list is replaced.
const GROWING: [&str; 4] = ["with", "without", "silence", "mkdir"];

/// Whether the table at `path` is replaced whole: half of one rule and half of another would mean neither.
fn is_whole(path: &[&str]) -> bool {
    matches!(path, ["env" | "symptom", _] | ["set", _, "env", _] | ["set", _, "when" | "unless"])
}

fn grows(path: &[&str]) -> bool {
    matches!(path, [key] | ["set", _, key] if GROWING.contains(key))
}

pub fn overlay(base: &mut Table, layer: &Table) {
    overlay_at(base, layer, &mut Vec::new());
}

fn overlay_at<'a>(base: &mut Table, layer: &'a Table, path: &mut Vec<&'a str>) {
    let is_top = path.is_empty();
    for (key, value) in layer.iter().filter(|(key, _)| !(is_top && OF_THE_FILE.contains(&key.as_str()))) {
        path.push(key);
        match (base.get_mut(key), value) {
            (Some(Value::Table(below)), Value::Table(above)) if !is_whole(path) => overlay_at(below, above, path),
            (Some(below), above) if grows(path) => *below = Value::Array([items(below), items(above)].concat()),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
        path.pop();
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// One value of a merged profile.
pub struct Leaf<'a> {
    pub path: Vec<&'a str>,
    pub value: Value,
    /// The places, among the layers, of those that it came from.
    pub layers: Vec<usize>,
}

/// The values that `layers` come to, and where each came from.
pub fn leaves<'a>(layers: impl Iterator<Item = &'a Table>) -> Vec<Leaf<'a>> {
    let mut found: indexmap::IndexMap<Vec<&str>, (Value, Vec<usize>)> = Default::default();
    for (layer, table) in layers.enumerate() {
        let top = table.iter().filter(|(key, _)| !OF_THE_FILE.contains(&key.as_str()));
        let mut pending: Vec<_> = top.rev().map(|(key, value)| (vec![key.as_str()], value)).collect();
        while let Some((path, value)) = pending.pop() {
            match (value, found.get_mut(&path)) {
                (Value::Table(table), _) if !is_whole(&path) => {
                    pending
                        .extend(table.iter().rev().map(|(key, value)| ([&path[..], &[key.as_str()]].concat(), value)));
                }
                (_, Some((below, from))) if grows(&path) => {
                    *below = Value::Array([items(below), items(value)].concat());
                    from.push(layer);
                }
                _ => drop(found.insert(path, (value.clone(), vec![layer]))),
            }
        }
    }
    found.into_iter().map(|(path, (value, layers))| Leaf { path, value, layers }).collect()
}
