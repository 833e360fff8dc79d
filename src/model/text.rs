//! Small pieces of message writing that several modules share.

use std::fmt::Display;

pub(crate) fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `1 rank`, `2 ranks`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn bytes(amount: u64) -> String {
    match amount {
        ..0x10_0000 => format!("{} KiB", amount >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", amount >> 20),
        _ => format!("{:.1} GiB", amount as f64 / f64::from(1 << 30)),
    }
}

/// The value, or a dash where it would print as nothing.
pub(crate) fn or_dash(value: impl Display) -> String {
    Some(value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

/// At most `limit` characters of `text`, and three dots if it has more.
pub(crate) fn abridged(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// Text from a profile, a dump or a log, made harmless to a terminal and legal in XML.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// Matches a pattern with `*` and `?`. Every launch tests its program's name against many, so most are ruled out unparsed.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    match pattern.bytes().position(|byte| byte == b'*' || byte == b'?') {
        Some(0) if !pattern[1..].contains(['*', '?']) && pattern.starts_with('*') => name.ends_with(&pattern[1..]),
        Some(wild) => name.starts_with(&pattern[..wild]) && wildmatch::WildMatch::new(pattern).matches(name),
        None => pattern == name,
    }
}

/// The known name that `unknown` is most likely a misspelling of, if any is near enough.
pub(crate) fn nearest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let unknown: String = unknown.to_lowercase().chars().take(100).collect();
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(&unknown, &name.to_lowercase()), name));
    let (distance, name) = distances.min()?;
    (distance <= 1 + name.len() / 3).then_some(name)
}

/// The remedy for an unknown name: the nearest known one if any is near, else all of them.
pub(crate) fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(unknown, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "none is defined.".into(),
        None => format!("choose from {}.", known.join(", ")),
    }
}

/// The whole message for a `name` that is not among the `known` ones of its kind.
pub(crate) fn unknown(kind: &str, name: &str, known: &[&str]) -> String {
    format!("unknown {kind} `{name}`; {}", suggest(name, known.iter().copied()))
}
