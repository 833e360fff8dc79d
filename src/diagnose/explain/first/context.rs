//! The lines around a failure that help to read it.

use memchr::memrchr;

use super::origin::{Labelled, Labels};
use super::sign;
use crate::diagnose::logs::Line;
use crate::model::GlobalRank;

/// How much of a line is read and quoted, and how many lines of all ranks are looked through for those of one.
const WIDTH: usize = 400;
const REACH: usize = 300;
const BEFORE: usize = 3;
const AFTER: usize = 2;

/// The text of a line, or of a long one the part around `place`.
pub(super) fn text(line: &[u8], place: usize) -> String {
    let start = if place < WIDTH * 3 / 4 { 0 } else { place - WIDTH / 4 };
    String::from_utf8_lossy(&line[start..line.len().min(start + WIDTH)]).trim_end().into()
}

/// Those of `lines` that have these labels and are not blank: how many lines away each is, its text, and its message.
fn of_rank<'t>(lines: impl Iterator<Item = &'t [u8]>, labels: Labels) -> impl Iterator<Item = (usize, String, String)> {
    (1..).zip(lines).take(REACH).filter_map(move |(distance, line)| {
        // A progress bar leaves many lines in one. The last is what a terminal shows.
        let line = line.trim_ascii_end();
        let shown = memrchr(b'\r', line).map_or(0, |carriage_return| carriage_return + 1);
        let text = text(&line[shown..], 0);
        let labelled = Labelled::of(&text);
        if labelled.labels != labels || labelled.message.trim().is_empty() {
            return None;
        }
        let message = labelled.message.to_owned();
        Some((distance, text, message))
    })
}

/// The rank's earlier messages, the nearest first.
pub(super) fn earlier(line: &Line<'_, '_>, labels: Labels) -> impl Iterator<Item = String> {
    of_rank(line.earlier(), labels).map(|(.., message)| message)
}

/// Of an exception, the last frame of its traceback. Of anything else, the rank's lines before it and after it.
pub(super) fn around(line: &Line<'_, '_>, labels: Labels) -> [Vec<String>; 2] {
    let mut before: Vec<_> = of_rank(line.earlier(), labels).take(BEFORE + 1).collect();
    let frame = before.iter().position(|(.., message)| message.trim_start().starts_with("File \""));
    before.truncate(frame.map_or(BEFORE, |frame| frame + 1));
    let after = of_rank(line.later(), labels).take(if frame.is_some() { 0 } else { AFTER });
    [before.into_iter().rev().map(|(_, text, _)| text).collect(), after.map(|(_, text, _)| text).collect()]
}

/// The line that a traceback or `terminate called` leads up to, by its distance.
pub(super) fn exception_after(line: &Line<'_, '_>, labels: Labels) -> Option<usize> {
    let is_frame =
        |message: &str| message.starts_with(' ') && !message.contains("what():") || message.starts_with("Traceback");
    let (distance, _, message) = of_rank(line.later(), labels).find(|(.., message)| !is_frame(message))?;
    let name = message.split(':').next()?;
    let is_class_name = !name.contains(' ') && name.contains(char::is_uppercase);
    if is_class_name || message.contains("what():") { Some(distance) } else { None }
}

/// Whether a line with this `message` is the source code that Python shows under a frame of a traceback.
pub(super) fn is_source_code(line: &Line<'_, '_>, labels: Labels, message: &str) -> bool {
    message.starts_with("    ")
        && earlier(line, labels).next().is_some_and(|above| above.trim_start().starts_with("File \""))
}

/// Whether Python says that it went on after the exception on this line.
pub(super) fn is_ignored_exception(line: &Line<'_, '_>, labels: Labels) -> bool {
    let mut above = earlier(line, labels).skip_while(|message| message.starts_with(' '));
    if !above.next().is_some_and(|message| message.starts_with("Traceback")) {
        return false;
    }
    let heading = above.next().unwrap_or_default();
    heading.starts_with("Exception ignored") || heading.starts_with("--- Logging error")
}

/// A complaint near the line that says that `rank` has ended, by its line's number and its text. It may stand after that
/// line, since a launcher's own messages can overtake the ranks'.
pub(super) fn last_words(line: &Line<'_, '_>, rank: Option<GlobalRank>) -> Option<(usize, String)> {
    let find = |lines: &mut dyn Iterator<Item = &[u8]>| {
        let may_be_its = |(_, text): &(usize, String)| {
            let it = Labelled::of(text);
            it.message.contains(char::is_alphabetic)
                && !it.message.starts_with("srun:")
                && it.labels.task.zip(rank).is_none_or(|(one, other)| one == other)
        };
        let near = (1..).zip(lines.map(|it| text(it, 0))).take(REACH).filter(may_be_its);
        near.take(2 * BEFORE).find(|(_, it)| sign::is_complaint(Labelled::of(it).message))
    };
    let before = find(&mut line.earlier()).map(|(distance, text)| (line.at.line.saturating_sub(distance), text));
    before.or_else(|| find(&mut line.later()).map(|(distance, text)| (line.at.line + distance, text)))
}
