//! What running ranks really do: the sampler that `gpurun ranks`, `gpurun watch` and `--watch` share, and what may be
//! concluded from a sample.

mod between;
pub(crate) mod findings;
pub(crate) mod sample;
pub(crate) mod sampler;
mod within;
