//! Laying one profile's TOML over another's.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

use super::batch::Directive;
use crate::model::text::join;

pub(crate) type Table = DeTable<'static>;
type Value = Spanned<DeValue<'static>>;

/// These describe one file, and are not inherited.
fn describes_one_file(path: &[&str]) -> bool {
    matches!(path, ["format" | "description" | "extends" | "detect"])
}

/// Whether the table at `path` is replaced whole: half of one rule and half of another would mean neither.
fn is_replaced_whole(path: &[&str]) -> bool {
    matches!(
        path,
        ["env" | "symptom" | "advice" | "trial" | "launcher" | "program", _]
            | ["set", _, "env", _]
            | ["set", _, "when" | "unless"]
    )
}

/// Lists that grow from layer to layer. Any other list is replaced.
fn grows(path: &[&str]) -> bool {
    match path {
        [.., "batch", key] | [.., "batch", "part-of-node" | "smt", key]
            if matches!(*key, "directives" | "comments") =>
        {
            true
        }
        [key] | ["set", _, key] => matches!(*key, "with" | "without" | "silence" | "mkdir"),
        _ => false,
    }
}

pub(crate) fn overlay(base: &mut Table, layer: &Table) {
    if let Some(directives) = value_at(layer, &["batch", "directives"]) {
        let later: Vec<_> = items(directives).iter().filter_map(as_directive).collect();
        for key in ["batch", "node"] {
            if let Some(earlier) = base.get_mut(key) {
                drop_overridden_directives(earlier, &later);
            }
        }
    }
    overlay_at(base, layer, &mut Vec::new());
}

/// Within a file, a node kind's directive overrides the site's. But a user's `--partition` must override that of an inherited kind.
fn drop_overridden_directives(value: &mut Value, later: &[Directive]) {
    let DeValue::Table(table) = value.get_mut() else { return };
    let is_overridden =
        |item: &Value| as_directive(item).is_some_and(|earlier| later.iter().any(|it| it.has_option_of(&earlier)));
    for (key, value) in table.iter_mut() {
        if key.get_ref() == "directives" && !value.get_ref().is_table() {
            let kept = items(value).iter().filter(|item| !is_overridden(item)).cloned().collect();
            *value.get_mut() = DeValue::Array(kept);
        } else {
            drop_overridden_directives(value, later);
        }
    }
}

fn as_directive(item: &Value) -> Option<Directive> {
    item.get_ref().as_str()?.to_owned().try_into().ok()
}

fn overlay_at<'a>(base: &mut Table, layer: &'a Table, path: &mut Vec<&'a str>) {
    for (key, above) in layer {
        path.push(key.get_ref());
        match (base.get_mut(key), above.get_ref()) {
            _ if describes_one_file(path) => {}
            (Some(below), _) if grows(path) => *below = joined(below, above),
            (Some(below), DeValue::Table(table)) if !is_replaced_whole(path) => match below.get_mut() {
                DeValue::Table(below) => overlay_at(below, table, path),
                _ => *below = above.clone(),
            },
            _ => drop(base.insert(key.clone(), above.clone())),
        }
        path.pop();
    }
}

/// The entries of a list, which may be written as its one entry.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array)
}

fn joined(below: &Value, above: &Value) -> Value {
    Spanned::new(above.span(), DeValue::Array(items(below).iter().chain(items(above)).cloned().collect()))
}

/// How many keys the table under `key` has.
pub(crate) fn entries_of(table: &Table, key: &str) -> usize {
    table.get(key).and_then(|value| value.get_ref().as_table()).map_or(0, DeTable::len)
}

/// One value of a merged profile.
pub(crate) struct Leaf<'a> {
    pub path: Vec<&'a str>,
    value: Value,
    /// The places, among the layers, of those that it came from.
    pub layers: Vec<usize>,
}

impl Leaf<'_> {
    /// As TOML, on one line.
    pub(crate) fn value(&self) -> String {
        let value = toml::Value::deserialize(ValueDeserializer::from(self.value.clone()));
        value.map(|value| in_basic_strings(&value)).unwrap_or_default()
    }
}

/// `value` as TOML, with control characters escaped. The library would choose literal strings, which have no escapes.
fn in_basic_strings(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) if text.contains(char::is_control) => {
            TomlStringBuilder::new(text).as_basic().to_toml_value()
        }
        toml::Value::Array(items) => format!("[{}]", join(items.iter().map(in_basic_strings), ", ")),
        toml::Value::Table(table) if !table.is_empty() => {
            let pairs = table.iter().map(|(key, value)| format!("{} = {}", key.to_toml_key(), in_basic_strings(value)));
            format!("{{ {} }}", join(pairs, ", "))
        }
        other => other.to_string(),
    }
}

/// The values that `layers` come to, in the order of their first mention, and where each came from.
pub(crate) fn leaves<'a>(layers: impl Iterator<Item = &'a Table>) -> Vec<Leaf<'a>> {
    let (mut merged, mut sources) = (Table::new(), IndexMap::<_, Vec<usize>>::new());
    for (layer, table) in layers.enumerate() {
        overlay(&mut merged, table);
        for path in leaf_paths(table, &[]) {
            let is_replaced = !grows(&path);
            let layers = sources.entry(path).or_default();
            if is_replaced {
                layers.clear();
            }
            layers.push(layer);
        }
    }
    let leaf =
        |(path, layers): (Vec<&'a str>, _)| Some(Leaf { value: value_at(&merged, &path)?.clone(), path, layers });
    sources.into_iter().filter_map(leaf).collect()
}

/// The paths of the values that `table`, which lies at `prefix`, sets.
fn leaf_paths<'a>(table: &'a Table, prefix: &[&'a str]) -> Vec<Vec<&'a str>> {
    let paths = table.iter().flat_map(|(key, value)| {
        let path = [prefix, &[&**key.get_ref()]].concat();
        match value.get_ref() {
            DeValue::Table(table) if !is_replaced_whole(&path) => leaf_paths(table, &path),
            _ => vec![path],
        }
    });
    paths.collect()
}

fn value_at<'t>(table: &'t Table, path: &[&str]) -> Option<&'t Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(table.get(*first)?, |value, key| value.get_ref().as_table()?.get(*key))
}
