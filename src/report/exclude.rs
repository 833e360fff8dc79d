//! How to keep the next job off some nodes.

use crate::model::hosts;

/// The option for each scheduler, a line each. `hosts` must be plain names.
pub(crate) fn options<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    let list = hosts::fold(hosts);
    format!("  Flux:   --requires=-host:{list}\n  Slurm:  --exclude={list}\n")
}
