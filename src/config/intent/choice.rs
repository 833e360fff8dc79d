//! One choice of a placement: as a source makes it, and as it stands once all have spoken.

/// Who has a say in a placement. The weakest comes first, and each overrules those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// gpurun's own defaults.
    Default,
    /// The profile, with the sets that it turns on.
    Profile,
    /// What keeps a job safe under `--as-default`.
    Plugin,
    /// What the table of programs says that the program needs.
    Program,
    /// Options, their variables, and the sets that `--with` names.
    User,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Choice<T> {
    /// Left to a weaker source.
    #[default]
    Open,
    /// Left to the planner, whatever a weaker source says.
    Cleared,
    Is(T),
}

impl<T> Choice<T> {
    pub(crate) fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }

    pub(crate) fn value(&self) -> Option<&T> {
        match self {
            Self::Is(value) => Some(value),
            Self::Open | Self::Cleared => None,
        }
    }

    pub(super) fn or(self, weaker: Self) -> Self {
        if self.is_open() { weaker } else { self }
    }
}

/// An option or a profile's key, which is open unless it was given.
impl<T> From<Option<T>> for Choice<T> {
    fn from(given: Option<T>) -> Self {
        given.map_or(Self::Open, Self::Is)
    }
}

/// A choice together with its source. Some needs of the program and of the plugin depend on the grant. When those are known,
/// this tells whether they outrank the choice.
#[derive(Clone, Debug)]
pub(crate) struct Decided<T> {
    /// `None` leaves it to the planner.
    pub value: Option<T>,
    pub source: Source,
}

impl<T: Clone> Decided<T> {
    pub(crate) fn is_users(&self) -> bool {
        self.source == Source::User
    }

    /// What `source` wants, unless a stronger source has made the choice.
    pub(crate) fn yielding_to(&self, source: Source, wanted: Option<T>) -> Option<T> {
        if self.source > source { self.value.clone() } else { wanted }
    }
}
