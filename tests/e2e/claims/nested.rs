//! Claims that outlive the claim that they were made inside.

use super::run_in;
use crate::support::Sandbox;

/// `./task NAME` writes its GPUs to the file NAME and its pid to NAME.pid, and lives until it is killed or the test is over.
/// `./sweep NAMES` starts such a task for each under a claim. `free` prints the GPU that a new claim gets, or `none`.
fn run(script: &str) -> String {
    let sandbox = Sandbox::with_gpus();
    sandbox.script("task", "echo $$ >$1.pid; echo $GPURUN_MY_GPU >$1.; mv $1. $1; exec wait-until test -e enough");
    sandbox.script("sweep", "for name; do gpurun --claim -- ./task $name 2>$name.said & done; wait");
    let prelude = r#"trap 'touch enough' EXIT
        free() { gpurun -q --claim --claim-timeout 0 -- printenv GPURUN_MY_GPU 2>/dev/null || echo none; }
        end() { kill -KILL $1; wait-until "! grep -qs 'State:.[RSD]' /proc/$1/status"; }"#;
    run_in(&sandbox, &format!("{prelude}\n{script}")).ok().replace('\n', " ")
}

#[test]
fn tasks_that_outlive_the_outer_claim_keep_their_gpus_and_no_others() {
    let script = "export CUDA_VISIBLE_DEVICES=0,1
        gpurun --claim --gpus-per-rank 2 -- ./sweep a & started a; free
        end $!; free; gpurun claims --json | grep -c pid.:$(cat a.pid),
        end $(cat a.pid); free";
    assert_eq!(run(script), "0 none 1 1 0");
}

#[test]
fn a_task_that_did_not_queue_inherits_the_outer_claim() {
    for options in ["--claim", "--claim --claims-per-gpu 2"] {
        let script = format!(
            "export CUDA_VISIBLE_DEVICES=0
            gpurun {options} -- ./sweep a & started a; gpurun claims | grep -c pid
            end $!; free; end $(cat a.pid); free"
        );
        assert_eq!(run(&script), "0 1 none 0", "{options}");
    }
}

#[test]
fn a_task_that_was_waiting_inside_the_claim_queues_with_everybody_else() {
    let script = "export CUDA_VISIBLE_DEVICES=0,1
        gpurun --claim --gpus-per-rank 2 -- sh -c './sweep a b & wait-until test -e a -a -e b; ./sweep c' &
        wait-until test -s c.said; end $!; waiting 1; free
        end $(cat b.pid); started c | cmp - b; free";
    assert_eq!(run(script), "none none");
}

#[test]
fn the_claim_around_one_that_has_ended_respects_the_tasks_inside_that() {
    let script = r#"export CUDA_VISIBLE_DEVICES=0,1,2
        gpurun -q --claim --gpus-per-rank 3 -- sh -c '
            gpurun -q --claim --gpus-per-rank 2 -- ./sweep a b & wait-until test -e a -a -e b
            kill -KILL $!; wait; ./sweep c d' 2>/dev/null &
        wait-until 'grep -qs waiting c.said d.said && ls | grep -qx "[cd]"'
        cat [abcd] | sort"#;
    assert_eq!(run(script), "0 1 2");
}
