//! What running ranks really do: the sampler that `gpurun ranks`, `gpurun watch` and `--watch` share, and what may be
//! concluded from a sample. Only `sampler/` reads the clock or the kernel's files. The rest are pure functions of samples.

mod between;
pub(crate) mod findings;
pub(crate) mod remedy;
pub(crate) mod sample;
pub(crate) mod sampler;
#[cfg(test)]
mod tests;
mod within;
