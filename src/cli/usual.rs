//! The usual launch, whose options at most say which site it is at. Building the parser would add a fifth to its time.

use std::ffi::{OsStr, OsString};

use super::args::LaunchArgs;
use super::words::AS_DEFAULT;

const SYSROOT: &str = "GPURUN_SYSROOT";

/// The launch that `words` ask for, if they hold only the options below and then `--`. Whatever else they hold, and every
/// mistake, is left to the parser. `variables` are those that may stand for an option.
pub(super) fn launch<'a>(
    words: &[OsString],
    variables: impl Iterator<Item = (&'a OsStr, &'a OsStr)>,
) -> Option<LaunchArgs> {
    let mut args = LaunchArgs::default();
    for (name, value) in variables {
        args.common.site.sysroot = Some((name == SYSROOT && !value.is_empty()).then(|| value.into())?);
    }
    let mut rest = words.iter();
    loop {
        let option = rest.next()?.to_str()?;
        let mut value = || rest.next().filter(|word| matches!(word.as_encoded_bytes(), [first, ..] if *first != b'-'));
        match option {
            "--" => break,
            AS_DEFAULT => args.as_default = true,
            "-q" | "--quiet" => args.common.quiet = true,
            "-p" | "--profile" => args.common.site.profile.push(value()?.to_str()?.into()),
            "--sysroot" => args.common.site.sysroot = Some(value()?.into()),
            _ => return None,
        }
    }
    args.common.options.as_typed = words[..words.len() - rest.len() - 1].into();
    Some(LaunchArgs { command: rest.cloned().collect(), ..args })
}
