//! Sets of ids, as bits.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::ids::{checked, parse_id};
use super::{Cpu, GpuIndex, Id, NumaId};

/// A set of ids, written as the kernel writes CPU lists: `0-3,8`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IdSet<T> {
    /// Never ends in a zero word, so that equal sets compare equal. Up to 256 CPUs take no allocation.
    words: SmallVec<[u64; 4]>,
    id: PhantomData<T>,
}

pub type CpuSet = IdSet<Cpu>;
pub(crate) type NumaSet = IdSet<NumaId>;
pub(crate) type GpuSet = IdSet<GpuIndex>;

impl<T> Default for IdSet<T> {
    fn default() -> Self {
        Self { words: SmallVec::new(), id: PhantomData }
    }
}

impl<T: Id> IdSet<T> {
    /// The set whose members are the bits of `words`, lowest first.
    pub fn from_words(words: &[u64]) -> Self {
        let length = words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        Self { words: words[..length].into(), id: PhantomData }
    }

    /// Reads a hexadecimal mask, with or without `0x` and the kernel's commas.
    pub fn from_mask(text: &str) -> Option<Self> {
        let digits = text.trim().trim_start_matches("0x").trim_start_matches("0X");
        let mut set = Self::default();
        for (place, digit) in digits.chars().rev().filter(|&c| c != ',').enumerate() {
            let digit = digit.to_digit(16)?;
            for bit in (0..4).filter(|bit| digit >> bit & 1 == 1) {
                set.insert(checked(place * 4 + bit).ok()?);
            }
        }
        Some(set)
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self
    where
        T: 'a,
    {
        sets.into_iter().fold(Self::default(), |all, set| &all | set)
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn insert(&mut self, id: T) {
        match self.words.get_mut(id.get() / 64) {
            Some(word) => *word |= 1 << (id.get() % 64),
            None => self.insert_range(id.get(), id.get()),
        }
    }

    fn insert_range(&mut self, first: usize, last: usize) {
        if self.words.len() <= last / 64 {
            self.words.resize(last / 64 + 1, 0);
        }
        for index in first / 64..=last / 64 {
            let (low, high) = (first.max(index * 64) % 64, last.min(index * 64 + 63) % 64);
            self.words[index] |= (u64::MAX << low) & (u64::MAX >> (63 - high));
        }
    }

    pub fn contains(&self, id: T) -> bool {
        self.word(id.get() / 64) >> (id.get() % 64) & 1 == 1
    }

    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn first(&self) -> Option<T> {
        self.iter().next()
    }

    pub fn last(&self) -> Option<T> {
        let word = self.words.last()?;
        Some(T::new(self.words.len() * 64 - 1 - word.leading_zeros() as usize))
    }

    pub fn iter(&self) -> impl Iterator<Item = T> + '_ {
        let mut words = self.words.iter();
        let mut base = 0;
        let mut rest = 0u64;
        std::iter::from_fn(move || {
            while rest == 0 {
                rest = *words.next()?;
                base += 64;
            }
            let id = base - 64 + rest.trailing_zeros() as usize;
            rest &= rest - 1;
            Some(T::new(id))
        })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.words(), other.words());
        (0..ours.len().min(theirs.len())).any(|index| ours[index] & theirs[index] != 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.words.iter().enumerate().all(|(index, word)| word & !other.word(index) == 0)
    }

    fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let len = self.words.len().max(other.words.len());
        let words: SmallVec<[u64; 4]> = (0..len).map(|index| operation(self.word(index), other.word(index))).collect();
        Self::from_words(&words)
    }
}

macro_rules! operators {
    ($($operator:ident, $method:ident, $on_words:expr;)+) => {$(
        impl<T: Id> $operator for &IdSet<T> {
            type Output = IdSet<T>;
            fn $method(self, other: Self) -> IdSet<T> {
                self.combine(other, $on_words)
            }
        }
    )+};
}

operators! {
    BitAnd, bitand, |a, b| a & b;
    BitOr, bitor, |a, b| a | b;
    Sub, sub, |a, b| a & !b;
}

impl<T: Id> FromIterator<T> for IdSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        let mut set = Self::default();
        for id in ids {
            set.insert(id);
        }
        set
    }
}

impl<T: Id> FromStr for IdSet<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut set = Self::default();
        if text.trim().is_empty() {
            return Ok(set);
        }
        let mut ranges = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let end = |text| parse_id::<T>(text).map_err(|why| format!("{why} (write a list such as 0-3,8)"));
            let (first, last) = (end(first)?, end(last)?);
            if first > last {
                return Err(format!("the range {first}-{last} runs backwards; write {last}-{first}"));
            }
            ranges.push((first.get(), last.get()));
        }
        // No id is inserted twice, however many wide ranges there are.
        ranges.sort_unstable();
        let mut next = 0;
        for (first, last) in ranges {
            if last >= next {
                set.insert_range(first.max(next), last);
                next = last + 1;
            }
        }
        Ok(set)
    }
}

impl<T: Id> fmt::Display for IdSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ranges(self.iter().map(Id::get), 0))
    }
}

impl<T: Id> fmt::Debug for IdSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl<T: Id> Serialize for IdSet<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: Id> Deserialize<'de> for IdSet<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::model::parse::deserialize_parsed(deserializer)
    }
}

/// Writes ascending numbers as `0-3,8`, each padded with zeros to `width`.
pub(crate) fn ranges(numbers: impl Iterator<Item = usize>, width: usize) -> String {
    let numbers: Vec<usize> = numbers.collect();
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first:0width$}-{last:0width$}"),
        _ => format!("{:0width$}", run[0]),
    });
    crate::model::text::join(runs, ",")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn lists_read_and_print() {
        for (text, printed) in [("", ""), ("3\n", "3"), ("8, 0-3,2", "0-3,8"), ("63-64,1024-1200", "63-64,1024-1200")] {
            assert_eq!(text.parse::<CpuSet>().unwrap().to_string(), printed);
        }
        for (text, cause) in
            [("0-4000000000", "limit"), ("5-2", "backwards"), ("1,,2", "not a CPU"), ("-1", "not a CPU")]
        {
            assert!(text.parse::<CpuSet>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn masks_read_in_slurms_form_and_the_kernels() {
        for (mask, list) in [("0x00FE", "1-7"), ("fe00", "9-15"), ("0001,00000000,00000001\n", "0,64")] {
            assert_eq!(CpuSet::from_mask(mask).unwrap().to_string(), list);
        }
        assert_eq!(CpuSet::from_mask("0xZ"), None);
        assert_eq!(CpuSet::from_mask(&"f".repeat(5000)), None);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_text_is_refused_or_bounded(text in "[0-9a-fx, -]{0,24}|\\PC{0,8}") {
            for set in [text.parse::<CpuSet>().ok(), CpuSet::from_mask(&text)].into_iter().flatten() {
                prop_assert!(set.words().len() <= Cpu::LIMIT / 64);
                prop_assert_eq!(set.to_string().parse::<CpuSet>().unwrap(), set);
            }
        }

        #[test]
        fn set_algebra_matches_the_standard_librarys(
            a in prop::collection::btree_set(0..200usize, 0..60),
            b in prop::collection::btree_set(0..200usize, 0..60),
        ) {
            let ours = |set: &BTreeSet<usize>| set.iter().copied().map(Cpu).collect::<CpuSet>();
            prop_assert_eq!(&ours(&a) & &ours(&b), ours(&(&a & &b)));
            prop_assert_eq!(&ours(&a) | &ours(&b), ours(&(&a | &b)));
            prop_assert_eq!(&ours(&a) - &ours(&b), ours(&(&a - &b)));
            prop_assert_eq!(ours(&a).is_subset(&ours(&b)), a.is_subset(&b));
            prop_assert_eq!(ours(&a).overlaps(&ours(&b)), !a.is_disjoint(&b));
        }
    }
}
