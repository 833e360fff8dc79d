//! The tests' own way to wait.

use crate::support::{Sandbox, run};

#[test]
fn a_condition_is_evaluated_afresh_until_it_holds() {
    assert_eq!(run("wait-until 'echo >>tries; [ $(wc -l <tries) = 3 ]'; wc -l <tries").quiet(), "3");
}

#[test]
#[should_panic(expected = "wait-until: gave up")]
fn a_wait_that_gives_up_fails_the_test_even_if_the_script_ignores_it() {
    Sandbox::new().run("WAIT_LIMIT=0 wait-until false 2>/dev/null | cat");
}
