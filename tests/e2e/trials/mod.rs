//! `gpurun trials`. The statistics are tested by simulation, in `src/trials/race/tests.rs`.

mod launchers;
mod lines;
mod runs;

use serde_json::Value;

use crate::support::{Sandbox, items, spaced, text};

/// A program whose figure is 10 times `A` times `B`, with no noise. `MODE` makes it misbehave, and it notes each of its runs.
const APP: &str = r#"
echo "${MODE:-sound}" >>runs
case $MODE in
fail) echo "CUDA error: out of memory" >&2; exit 3 ;;
mute) exit 0 ;;
hang) trap '' TERM; sleep 1000 & echo $! >>pids; echo $$ >>pids; wait ;;
esac
awk -v a="${A:-1}" -v b="${B:-1}" 'BEGIN { print "Total Time : " 10 * a * b }'"#;

const TRIALS: &str = "gpurun trials --figure 'Total Time *: ([0-9.]+)'";

/// Fails if a process of a hung run is left.
const NONE_IS_LEFT: &str = r#"test -s pids && [ -z "$(ps -o stat= -p "$(paste -sd, pids)" | grep -v Z)" ]"#;

fn with_app(sandbox: Sandbox) -> Sandbox {
    sandbox.script("app", APP);
    sandbox
}

/// One key of each of the report's lines.
fn column(report: &Value, key: &str) -> Vec<String> {
    items(&report["trials"]).map(|trial| text(&trial[key])).collect()
}

fn results(report: &Value) -> String {
    spaced(column(report, "result"))
}
