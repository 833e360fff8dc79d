//! Where a rank is in its program.

use serde::{Deserialize, Serialize};

/// A call chain, from the outermost function to the innermost.
pub(crate) type Frames = Vec<String>;

/// What was seen of a rank's main thread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stack {
    /// Each different chain that was seen. A rank that is blocked has one, and a rank in a loop may have several.
    pub samples: Vec<Frames>,
    pub state: Option<Halt>,
    /// Why there are no samples, or why they may say too little, and what would help.
    pub problem: Option<String>,
}

/// Why a rank cannot run, whatever its program wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Halt {
    #[display("stopped")]
    Stopped,
    #[display("stuck in the kernel")]
    StuckInKernel,
}

impl Stack {
    pub(crate) fn unknown(problem: &impl ToString) -> Self {
        Self { problem: Some(problem.to_string()), ..Self::default() }
    }
}
