//! One placement option: `Choice` is what one source says about it, and `Decided` is the result of combining all
//! sources.

/// Who has a say in a placement. The weakest comes first, and each overrules those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// gpurun's own defaults.
    Default,
    /// The profile, with the sets that it turns on.
    Profile,
    /// The cautious defaults of `--as-default`, with which a site's plugin puts gpurun before programs whose users did
    /// not ask for it.
    Plugin,
    /// What the program needs, according to gpurun's table of known programs (`site-configs/programs/` and the
    /// profile).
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

/// The winning choice, and the source that made it. The source is kept because some needs of the program and of the
/// plugin are known only with the grant, and such a need must not overrule a stronger source.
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

    /// Returns `wanted`, which is what `source` asks for, unless a stronger source made this choice. Then it returns
    /// that choice.
    pub(crate) fn yielding_to(&self, source: Source, wanted: Option<T>) -> Option<T> {
        if self.source > source { self.value.clone() } else { wanted }
    }
}
