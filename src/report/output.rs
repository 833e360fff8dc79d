//! Writing to standard output and standard error: text, JSON and tables.

use std::io::{self, ErrorKind, Write};

use comfy_table::{Attribute, Cell, ContentArrangement, Table, presets};
use nix::sys::signal::Signal;
use serde::Serialize;

use crate::model::text::printable;
use crate::model::{Error, Result};
use crate::os::sys::{Disposition, SignalGuard};

/// Writes to standard output. A closed pipe is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    print_to_reader(text).map(drop)
}

/// Returns whether there still is a reader.
pub(crate) fn print_to_reader(text: &str) -> Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::io("write to", "standard output")(cause)),
        outcome => Ok(outcome.is_ok()),
    }
}

/// Writes to standard error in one call, so that ranks' lines do not mix. A closed pipe or a log past `ulimit -f` loses the
/// text, and does not kill the rank.
pub(crate) fn print_to_stderr(text: &str) {
    let _restore = [Signal::SIGPIPE, Signal::SIGXFSZ].map(|signal| SignalGuard::new(signal, Disposition::Ignore));
    let _ = io::stderr().write_all(text.as_bytes());
}

/// One line of JSON.
pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value).map_err(|cause| Error::io("write", "JSON")(cause.into()))? + "\n")
}

pub(crate) fn cell(text: impl ToString) -> Cell {
    Cell::new(printable(&text.to_string()))
}

/// A line for each item, wrapped if standard output is a terminal.
pub(crate) fn lines(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| table(&[], [vec![cell(item)]])).collect()
}

/// Columns that fit the terminal, if standard output is one. Only there are they styled, and not under NO_COLOR.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    if !header.is_empty() {
        table.set_header(header.iter().map(|title| Cell::new(title).add_attribute(Attribute::Bold)));
    }
    table.add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    // A pseudo-terminal that nobody has sized reports no columns.
    match table.width() {
        Some(0) => table.set_content_arrangement(ContentArrangement::Disabled),
        Some(width) => table.set_width(width),
        None => &mut table,
    };
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        table.force_no_tty();
    }
    table.trim_fmt() + "\n"
}
