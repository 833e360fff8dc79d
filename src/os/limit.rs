//! Reading and setting this process's resource limits.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::config::limit::{Amount, Limit};
use crate::model::{Error, Result};

impl Limit {
    fn resource(self) -> Resource {
        match self {
            Self::AddressSpace => Resource::RLIMIT_AS,
            Self::Core => Resource::RLIMIT_CORE,
            Self::CpuTime => Resource::RLIMIT_CPU,
            Self::Data => Resource::RLIMIT_DATA,
            Self::FileSize => Resource::RLIMIT_FSIZE,
            Self::Memlock => Resource::RLIMIT_MEMLOCK,
            Self::OpenFiles => Resource::RLIMIT_NOFILE,
            Self::Processes => Resource::RLIMIT_NPROC,
            Self::Stack => Resource::RLIMIT_STACK,
        }
    }

    /// The soft limit that asking for `amount`, or for nothing, leads to, and the hard limit.
    pub fn resolve(self, amount: Option<Amount>) -> Result<(u64, u64)> {
        let (soft, hard) =
            getrlimit(self.resource()).map_err(|cause| Error::io("read the limit", self.to_string())(cause.into()))?;
        match amount {
            None => Ok((soft, hard)),
            Some(Amount::Hard) => Ok((hard, hard)),
            Some(Amount::Exactly(wanted)) if wanted <= hard => Ok((wanted, hard)),
            Some(Amount::Exactly(_)) => Err(Error::Limit { name: self.into(), hard }),
        }
    }

    /// Sets the soft limit until the result is dropped, which never happens if the program is run first.
    pub(crate) fn apply(self, amount: Amount) -> Result<LimitGuard> {
        let (before, _) = self.resolve(None)?;
        let (soft, hard) = self.resolve(Some(amount))?;
        setrlimit(self.resource(), soft, hard)
            .map_err(|cause| Error::io("set the limit", self.to_string())(cause.into()))?;
        Ok(LimitGuard(self.resource(), before, hard))
    }
}

pub(crate) struct LimitGuard(Resource, u64, u64);

impl Drop for LimitGuard {
    fn drop(&mut self) {
        let _ = setrlimit(self.0, self.1, self.2);
    }
}
