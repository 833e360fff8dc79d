//! Lists that only one kind of id can index.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use super::{Id, LocalRank};

/// A value for each id from 0 on.
#[derive(Clone, Debug, PartialEq, derive_more::Deref, derive_more::IntoIterator)]
pub(crate) struct IdVec<I, T>(
    #[deref(forward)]
    #[into_iterator]
    Vec<T>,
    PhantomData<I>,
);

pub(crate) type ByRank<T> = IdVec<LocalRank, T>;

impl<I: Id, T> IdVec<I, T> {
    pub(crate) fn repeat(value: T, count: usize) -> Self
    where
        T: Clone,
    {
        vec![value; count].into()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = I> + Clone + use<I, T> {
        (0..self.0.len()).map(I::new)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (I, &T)> + Clone {
        self.ids().zip(&self.0)
    }

    pub(crate) fn map<U>(&self, function: impl FnMut(&T) -> U) -> IdVec<I, U> {
        self.0.iter().map(function).collect()
    }
}

impl<I: Id, T> Index<I> for IdVec<I, T> {
    type Output = T;
    fn index(&self, id: I) -> &T {
        &self.0[id.get()]
    }
}

impl<I: Id, T> IndexMut<I> for IdVec<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.get()]
    }
}

impl<I, T> From<Vec<T>> for IdVec<I, T> {
    fn from(values: Vec<T>) -> Self {
        Self(values, PhantomData)
    }
}

impl<I, T> FromIterator<T> for IdVec<I, T> {
    fn from_iter<S: IntoIterator<Item = T>>(values: S) -> Self {
        Vec::from_iter(values).into()
    }
}
