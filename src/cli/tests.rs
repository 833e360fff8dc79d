//! Command lines, and what each is taken to mean.

use super::invocation::Invocation;
use crate::model::text::join;
use crate::testing::environment;

/// `line` may begin with variables, as in a shell.
fn meaning(line: &str) -> String {
    let (variables, words) = line.split_at(line.find("gpurun").unwrap());
    let words = shlex::split(words).unwrap().into_iter().map(Into::into).collect();
    let shown = |words: &[std::ffi::OsString]| join(words.iter().map(|word| word.display()), " ");
    match Invocation::parse(words, &environment(variables)) {
        Invocation::Launch(args) => {
            let marks =
                [(args.as_default, "default "), (args.dry_run, "dry ")].map(|(is, it)| if is { it } else { "" });
            format!("{}launch [{}] {}", marks.concat(), shown(&args.common.options.as_typed), shown(&args.command))
        }
        Invocation::Bare(command) => format!("bare {}", shown(&command)),
        Invocation::Unplaced(command, cause) => format!("unplaced {}: {}", shown(&command), join(cause, "")),
        Invocation::Command(command) => format!("command {command:?}"),
        Invocation::Helper(_) => "helper".into(),
        Invocation::Help(_) => "help".into(),
        Invocation::Refused(error) => format!("refused: {error}"),
    }
}

#[track_caller]
fn assert_meanings(table: &[(&str, &str)]) {
    for (line, pattern) in table {
        assert!(wildmatch::WildMatch::new(pattern).matches(&meaning(line)), "{line}: {}", meaning(line));
    }
}

#[test]
fn the_program_begins_at_the_first_word_that_is_not_gpuruns() {
    assert_meanings(&[
        ("gpurun", "launch [] "),
        ("gpurun -- app -- -q", "launch [] app -- -q"),
        ("gpurun app --help", "launch [] app --help"),
        ("gpurun --cores 2 app --cores 3", "launch [--cores 2] app --cores 3"),
        ("gpurun --cores=2 --smt app", "launch [--cores=2 --smt] app"),
        ("gpurun -qp lumi app", "launch [-qp lumi] app"),
        ("gpurun -plumi true x", "launch [-plumi] true x"),
        ("gpurun -p plan app", "launch [-p plan] app"),
        ("gpurun -q - x", "launch [-q] - x"),
        ("gpurun --smt true", "launch [--smt] true"),
        ("gpurun --smt true -- app", "refused: `true` would be run as the program*"),
        ("gpurun --cores -- app", "refused: a value is required*"),
        ("gpurun --nosuch app", "refused: unexpected argument '--nosuch'*"),
        ("gpurun \"--options=-e 'A=b c' --options=-q\" app --options=x", "launch [-e A=b c -q] app --options=x"),
        ("gpurun --options=nice -- app", "refused: expected an option, found `nice`*"),
        ("gpurun --options=--dry-run app", "dry launch [--dry-run] app"),
        ("GPURUN_OFF=1 gpurun --cores 2 -- app", "bare app"),
        ("GPURUN_OFF=no gpurun -- app", "launch [] app"),
    ]);
}

#[test]
fn a_commands_name_is_a_program_only_after_the_separator() {
    assert_meanings(&[
        ("gpurun plan -n 2", "command Plan*"),
        ("gpurun -p lumi plan", "command Plan*[\"lumi\"]*"),
        ("gpurun -p lumi profile show", "command Profile(Show*[\"lumi\"]*"),
        ("gpurun -- plan", "launch [] plan"),
        ("gpurun plan --help", "help"),
        ("gpurun -V", "help"),
        ("gpurun --keep-mps directory control", "helper"),
        ("GPURUN_OFF=1 gpurun audit log", "command Audit*"),
        ("GPURUN_AS_DEFAULT=1 gpurun plan --nosuch -- app", "refused: *"),
    ]);
}

#[test]
fn a_programs_own_words_are_never_gpuruns() {
    assert_meanings(&[
        ("GPURUN_AS_DEFAULT=1 gpurun echo first -- echo second", "default launch [] echo first -- echo second"),
        ("GPURUN_AS_DEFAULT=1 gpurun --cores many nosuch -- app", "unplaced nosuch -- app: invalid value 'many'*"),
        ("gpurun --as-default echo first -- echo second", "default launch [--as-default] echo first -- echo second"),
        ("gpurun --cores many echo --as-default -- echo second", "refused: invalid value 'many'*"),
        ("gpurun --as-default --cores many app --dry-run", "unplaced app --dry-run: *"),
    ]);
}

#[test]
fn as_a_default_only_a_typed_option_keeps_the_program_from_running() {
    assert_meanings(&[
        ("gpurun --as-default -- app", "default launch [--as-default] app"),
        ("gpurun --as-default --nosuch echo -- app", "unplaced app: unexpected argument '--nosuch'*"),
        ("gpurun --as-default nosuch -- app", "unplaced app: expected an option, found `nosuch`*"),
        ("gpurun --as-default --smt true -- app", "unplaced app: expected an option, found `true`*"),
        ("gpurun --as-default '--options=-- echo' -- app", "unplaced app: expected an option, found `echo`*"),
        ("gpurun --as-default --options=--help -- app", "unplaced app: --help or --version would keep*"),
        ("gpurun --as-default --options=-qV -- app", "unplaced app: --help or --version would keep*"),
        ("gpurun --as-default --options=--dry-run -- app", "unplaced app: --dry-run would keep*"),
        ("GPURUN_OFF=1 gpurun --as-default -- app", "unplaced app: "),
        ("gpurun --as-default --dry-run -- app", "default dry launch * app"),
        ("gpurun --as-default --dry-run --cores many -- app", "refused: invalid value 'many'*"),
        ("gpurun --as-default --help", "help"),
        ("gpurun --as-default --cores many", "refused: *"),
    ]);
}

#[test]
fn torchruns_worker_is_a_launch_of_python_with_the_users_options() {
    assert_meanings(&[
        (
            "GPURUN_MY_WORKER_OPTIONS=--smt GPURUN_MY_WORKER_PYTHON=py gpurun -u train.py -q",
            "launch [--smt --watch=false --env=PYTHON_EXEC=py *] py -u train.py -q",
        ),
        ("gpurun -u train.py", "refused: *"),
    ]);
}
