//! The short name of a function. C++ spells out types in names that can be thousands of characters long.

use crate::model::text::abridged;

const NAME_LIMIT: usize = 100;

/// `amrex::FabArray::FillBoundary`, from `void amrex::FabArray<…>::FillBoundary<double>(bool) const`. What gdb prints after the
/// name is dropped too. `None` if `text` has no name.
pub(super) fn short_name(text: &str) -> Option<String> {
    let plain = without_brackets(&text.replace("(anonymous namespace)::", ""));
    let mut words: Vec<_> = plain.split_whitespace().take_while(|word| !["at", "from"].contains(word)).collect();
    words.retain(|word| !["const", "volatile", "&", "&&", "??"].contains(word));
    // A return type comes before the name, and `operator new` is two words.
    let start = words.iter().position(|word| word.ends_with("operator")).unwrap_or(words.len().checked_sub(1)?);
    let name = words[start..].join(" ");
    // The linker adds a version, as in `read@GLIBC_2.2.5`, and the compiler the kind of a copy, as in `solve.isra.0`.
    let name = name.split(['@', '.']).find(|part| !part.is_empty())?;
    Some(abridged(name, NAME_LIMIT))
}

/// The text outside all brackets. The sign of an operator is no bracket.
fn without_brackets(text: &str) -> String {
    const SIGNS: [&str; 11] = ["()", "[]", "<=>", "<<=", ">>=", "->", "<<", ">>", "<=", "<", ">"];
    let mut outside = String::new();
    let mut depth = 0_usize;
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let sign = rest.strip_prefix("operator").and_then(|after| SIGNS.iter().find(|&sign| after.starts_with(sign)));
        let (token, after) = rest.split_at(sign.map_or(first.len_utf8(), |sign| "operator".len() + sign.len()));
        match token {
            "<" | "(" | "[" => depth += 1,
            ">" | ")" | "]" => depth = depth.saturating_sub(1),
            _ if depth == 0 => outside += token,
            _ => {}
        }
        rest = after;
    }
    // The name of a lambda holds that of its function, with the qualifier.
    outside.replace(" const::", "::")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn types_arguments_and_the_compilers_additions_are_dropped() {
        for (text, expected) in [
            ("main", "main"),
            ("clock_nanosleep@GLIBC_2.2.5", "clock_nanosleep"),
            ("solve.constprop.0.isra.0", "solve"),
            (".omp_outlined.", "omp_outlined"),
            (
                "void amrex::FabArray<amrex::FArrayBox>::FillBoundary<double>(bool) const",
                "amrex::FabArray::FillBoundary",
            ),
            ("(anonymous namespace)::step(int) [clone .cold]", "step"),
            ("std::function<void ()>::operator()() const", "std::function::operator()"),
            ("Box& operator<< <int>(Box&, int)", "operator<<"),
            ("operator new(unsigned long)", "operator new"),
            ("A::f(int) const::{lambda()#1}::operator()() const", "A::f::{lambda#1}::operator()"),
            ("write_checkpoint (rank=...) at /my work (old)/a.c:16", "write_checkpoint"),
            ("PMPI_Recv () from /lib/libmpi.so.40", "PMPI_Recv"),
            ("?? () from /lib/libmpi.so.40", ""),
            ("<signal handler called>", ""),
            ("", ""),
        ] {
            assert_eq!(short_name(text).unwrap_or_default(), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_text_gives_a_short_name_or_none(text in "(operator|[<>()\\[\\] .@a]|\\PC){0,150}") {
            prop_assert!(short_name(&text).is_none_or(|name| (1..=NAME_LIMIT + 3).contains(&name.chars().count())));
        }
    }
}
