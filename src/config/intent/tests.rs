//! Who overrules whom.

use std::ffi::OsString;
use std::time::Duration;

use indexmap::IndexMap;

use super::*;
use crate::model::text::join;
use crate::model::{Cores, Environment, GpuShare, Meet, OnStall, Visibility};
use crate::program::{KnownProgram, Probes, Table};

/// A launch in short. `user` and `profile` are the keys of a `[placement]` table, separated by commas.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub user: &'static str,
    pub profile: &'static str,
    pub command: &'static str,
    pub as_default: bool,
    pub is_alone: bool,
    pub picks_by_rank: bool,
    pub is_worker: bool,
}

/// One of several ranks of a program that gpurun does not know, for which nobody has chosen anything.
pub(crate) const APP: Case = Case {
    user: "",
    profile: "",
    command: "./app",
    as_default: false,
    is_alone: false,
    picks_by_rank: false,
    is_worker: false,
};
pub(crate) const PLUGIN: Case = Case { as_default: true, ..APP };
/// Its ranks index into one list of GPUs.
pub(crate) const LAMMPS: Case = Case { command: "lmp -k on g 4", ..APP };
pub(crate) const MPIEXEC: Case = Case { command: "mpiexec app", is_alone: true, ..APP };
pub(crate) const TORCHRUN: Case =
    Case { command: "torchrun train.py", profile: "workers = true", is_alone: true, ..APP };
const DEEPSPEED: Case = Case { command: "deepspeed train.py", ..TORCHRUN };

fn choices(keys: &str) -> Choices {
    let table: toml::Table = format!("placement = {{ {keys} }}").parse().unwrap();
    table["placement"].clone().try_into().unwrap()
}

impl Case {
    pub(crate) fn program(&self) -> KnownProgram {
        let words: Vec<OsString> = self.command.split(' ').map(Into::into).collect();
        let probes = Probes { env: &Environment::default(), is_executable: &|_| false };
        KnownProgram::recognise(&words, Table(&IndexMap::new()), &probes)
    }

    pub(crate) fn intent(&self) -> Intent {
        let &Self { as_default, is_alone, picks_by_rank, is_worker, .. } = self;
        let program = &self.program();
        let subject =
            Subject { program, is_alone, picks_by_rank, is_worker, as_default, as_typed: &["--typed".into()] };
        Intent::of(&Sources::new(choices(self.user), choices(self.profile), &subject))
    }
}

/// The choices that differ from those of [`APP`], as `NAME=VALUE` words.
fn summary(intent: &Intent) -> String {
    let words = |intent: &Intent| {
        let placement = &intent.placement;
        [
            format!("visible={:?}", placement.visible),
            format!("gpus={}", join(placement.gpus_per_rank.value, "")),
            format!("cores={}", join(placement.cores.value, "")),
            format!("smt={}", join(placement.smt.value, "")),
            format!("order={:?}", placement.order),
            format!("cpu-bind={:?}", placement.cpu_bind),
            format!("mem-bind={}", placement.mem_bind.is_some()),
            format!("gpu-map={}", placement.gpu_map.value.is_some()),
            format!("cpu-map={}", placement.cpu_map.value.is_some()),
            format!("cpu-ranks={}", placement.has_cpu_ranks()),
            format!("mps={}", placement.mps),
            format!("vendor={}", join(placement.vendor, "")),
            format!("amd={:?}", placement.amd_select),
            format!("indexes={}", placement.indexes_list),
            format!("fit={:?}", placement.fit),
            format!("provisional={}", intent.is_provisional),
        ]
    };
    let usual = words(&APP.intent());
    join(words(intent).into_iter().filter(|word| !usual.contains(word)), " ").to_lowercase()
}

#[track_caller]
fn assert_intents(table: &[(Case, &str)]) {
    for (case, expected) in table {
        assert_eq!(summary(&case.intent()), *expected, "{case:?}");
    }
}

#[test]
fn of_any_two_sources_the_stronger_wins() {
    type Field = fn(&mut Sources) -> &mut Choices;
    let weakest_first: [(Source, Field); 5] = [
        (Source::Default, |sources| &mut sources.defaults),
        (Source::Profile, |sources| &mut sources.profile),
        (Source::Plugin, |sources| &mut sources.plugin),
        (Source::Program, |sources| &mut sources.program),
        (Source::User, |sources| &mut sources.user),
    ];
    for (place, (weaker, of_weaker)) in weakest_first.iter().enumerate() {
        for (stronger, of_stronger) in &weakest_first[place + 1..] {
            let mut sources = Sources::default();
            *of_weaker(&mut sources) =
                choices("cores = 1, smt = true, gpu-map = '0', meet = 'never', watch = true, watch-interval = 1");
            *of_stronger(&mut sources) = choices("cores = 2, meet = 'always', watch-interval = 2");
            of_stronger(&mut sources).placement.gpu_map = Choice::Cleared;
            let Intent { placement, sharing, watch, .. } = Intent::of(&sources);

            assert!(weaker < stronger);
            assert_eq!((placement.cores.value, placement.cores.source), (Some(Cores::Count(2)), *stronger));
            assert_eq!((placement.smt.value, placement.smt.source), (Some(true), *weaker), "an open choice");
            assert!(placement.gpu_map.value.is_none(), "{stronger:?} clears the table of {weaker:?}");
            assert!(matches!(sharing, Sharing::WithinJob { meet: MeetSpec { when: Meet::Always, .. } }));
            assert_eq!(watch.unwrap().interval, Duration::from_secs(2));
        }
    }
}

#[test]
fn without_any_choice_a_rank_sees_its_own_gpu_and_the_planner_decides_the_counts() {
    let Intent { placement, sharing, watch, workers, is_provisional } = APP.intent();
    assert_eq!((placement.visible, placement.fit), (Visibility::Own, Fit::ToProgram));
    assert_eq!((placement.gpus_per_rank.value, placement.cores.value), (None, None));
    assert!(!placement.mps && !placement.indexes_list && !placement.has_cpu_ranks());
    assert_eq!(sharing, Sharing::WithinJob { meet: MeetSpec { when: Meet::Auto, timeout: Duration::from_secs(5) } });
    assert!(watch.is_none() && workers.is_none() && !is_provisional);
}

#[test]
fn the_user_overrules_the_program_which_overrules_the_profile() {
    assert_intents(&[
        (Case { profile: "cores = 7, order = 'gpu'", ..APP }, "cores=7 order=gpu"),
        (Case { profile: "cores = 7, order = 'gpu'", user: "cores = 3", ..APP }, "cores=3 order=gpu"),
        (Case { profile: "mps = true", ..APP }, "mps=true"),
        (Case { profile: "mps = true", user: "mps = false", ..APP }, ""),
        (LAMMPS, "visible=all indexes=true"),
        (Case { profile: "visible = 'own', gpu-map = '1,0', cores = 7", ..LAMMPS }, "visible=all cores=7 indexes=true"),
        (Case { user: "visible = 'own', gpu-map = '1,0'", ..LAMMPS }, "gpu-map=true indexes=true"),
        (Case { command: "ray start", profile: "amd-select = 'rocr'", ..APP }, "amd=hip"),
        (Case { command: "ray start", user: "amd-select = 'rocr'", ..APP }, ""),
    ]);
}

#[test]
fn a_launcher_whose_programs_pick_by_rank_gives_the_weakest_default() {
    assert_intents(&[
        (Case { picks_by_rank: true, ..APP }, "visible=all"),
        (Case { picks_by_rank: true, profile: "visible = 'own'", ..APP }, ""),
        (Case { picks_by_rank: true, ..LAMMPS }, "visible=all"),
        (Case { picks_by_rank: true, ..PLUGIN }, "visible=keep fit=wholegrant provisional=true"),
    ]);
}

#[test]
fn the_plugin_overrules_the_profile_and_leaves_the_programs_needs_alone() {
    assert_intents(&[
        (
            Case { profile: "visible = 'own', order = 'gpu'", ..PLUGIN },
            "visible=keep order=gpu fit=wholegrant provisional=true",
        ),
        (Case { user: "visible = 'first'", ..PLUGIN }, "visible=first fit=wholegrant provisional=true"),
        (Case { as_default: true, ..LAMMPS }, "visible=keep fit=wholegrant provisional=true"),
        (Case { profile: "claim = true", ..PLUGIN }, "fit=aschosen"),
    ]);
}

#[test]
fn a_launcher_as_the_program_keeps_the_whole_grant_unless_the_user_narrows_it() {
    let whole = "visible=keep gpus=all cores=all smt=true cpu-bind=keep";
    let of_site = "cores = 7, gpus-per-rank = 1, mem-bind = 'bind', gpu-map = '0', cpu-map = '0'";
    assert_intents(&[
        (MPIEXEC, whole),
        (Case { profile: of_site, ..MPIEXEC }, whole),
        (Case { is_alone: false, ..MPIEXEC }, "gpus=all cores=all smt=true"),
        (Case { user: "cores = 4", ..MPIEXEC }, "visible=keep gpus=all cores=4 smt=true cpu-bind=keep"),
        (Case { user: "gpus-per-rank = 2", ..MPIEXEC }, "gpus=2"),
        (Case { user: "gpu-map = '0'", ..MPIEXEC }, "gpu-map=true"),
        (Case { user: "claim = true", ..MPIEXEC }, ""),
    ]);
}

#[test]
fn the_choices_for_each_worker_do_not_narrow_the_program_that_starts_them() {
    let whole = "gpus=all cores=all smt=true";
    let for_each = "visible = 'first', gpus-per-rank = 2, cores = 3, smt = false, order = 'gpu', mem-bind = 'bind', \
                    gpu-map = '0+1', cpu-map = '0', cpu-ranks = '0', mps = true";
    let for_all = "cpu-bind = 'keep', vendor = 'amd', amd-select = 'hip'";
    assert_intents(&[
        (TORCHRUN, whole),
        (Case { user: for_each, ..TORCHRUN }, whole),
        (Case { profile: "workers = true, cores = 7, order = 'gpu'", ..TORCHRUN }, whole),
        (Case { user: for_all, ..TORCHRUN }, "gpus=all cores=all smt=true cpu-bind=keep vendor=amd amd=hip"),
        (Case { user: "claim = true, gpus-per-rank = 2", ..TORCHRUN }, "gpus=2 cores=all smt=true"),
        // Workers that gpurun cannot place get no options, so those apply to the program.
        (DEEPSPEED, whole),
        (Case { user: "cores = 3", ..DEEPSPEED }, "gpus=all cores=3 smt=true"),
        (Case { user: "cores = 3", is_worker: true, ..TORCHRUN }, "cores=3"),
    ]);
}

#[test]
fn workers_are_started_through_gpurun_where_they_can_be() {
    let through_gpurun = |options: &[&str], gpus_each| {
        Some(Workers::ThroughGpurun { options: options.iter().map(Into::into).collect(), gpus_each })
    };
    for (case, expected) in [
        (TORCHRUN, through_gpurun(&["--typed"], 1)),
        (Case { user: "gpus-per-rank = 2", ..TORCHRUN }, through_gpurun(&["--typed"], 2)),
        (
            Case { user: "gpus-per-rank = 2, claim = true", ..TORCHRUN },
            through_gpurun(&["--typed", "--gpus-per-rank=1"], 1),
        ),
        (DEEPSPEED, Some(Workers::Unseen)),
        (Case { command: "torchrun --no-python app", ..TORCHRUN }, Some(Workers::Unseen)),
        (Case { command: "apptainer exec image.sif torchrun train.py", ..TORCHRUN }, Some(Workers::Unseen)),
        (Case { as_default: true, ..TORCHRUN }, Some(Workers::AsTyped)),
        (Case { user: "workers = false", ..TORCHRUN }, None),
        (Case { is_worker: true, ..TORCHRUN }, None),
    ] {
        assert_eq!(case.intent().workers, expected, "{case:?}");
    }
}

#[test]
fn only_a_persons_choice_of_visibility_counts_as_asked_for() {
    for (case, is_asked) in [
        (Case { user: "visible = 'all'", ..APP }, true),
        (Case { profile: "visible = 'all'", ..APP }, true),
        (Case { picks_by_rank: true, ..APP }, false),
        (LAMMPS, false),
    ] {
        let placement = case.intent().placement;
        assert_eq!((placement.visible, placement.is_visible_asked()), (Visibility::All, is_asked), "{case:?}");
    }
}

#[test]
fn the_stronger_source_says_whether_and_how_a_gpu_is_claimed() {
    for (user, profile, expected) in [
        ("claim = true", "", Some(GpuShare::OneOf(1))),
        ("claims-per-gpu = 2", "", None),
        ("claims-per-gpu = 2", "claim = true", Some(GpuShare::OneOf(2))),
        ("claim = true", "claims-per-gpu = 3", Some(GpuShare::OneOf(3))),
        ("claim-memory = '2G'", "", Some(GpuShare::Mebibytes(2048))),
        ("claim-memory = '2G'", "claim = false, claims-per-gpu = 3", Some(GpuShare::Mebibytes(2048))),
        ("claims-per-gpu = 2", "claim-memory = '2G'", Some(GpuShare::OneOf(2))),
        ("claim = false", "claim-memory = '2G'", None),
        ("claim = false, claim-memory = '2G'", "", None),
    ] {
        let share = match (Case { user, profile, ..APP }).intent().sharing {
            Sharing::Claim(claim) => Some(claim.share),
            Sharing::WithinJob { .. } => None,
        };
        assert_eq!(share, expected, "{user} over {profile}");
    }

    let case = Case { user: "claim = true, meet-timeout = 9", profile: "claim-timeout = 3, meet = 'never'", ..APP };
    let meet = MeetSpec { when: Meet::Never, timeout: Duration::from_secs(9) };
    let claim = ClaimSpec { share: GpuShare::OneOf(1), timeout: Some(Duration::from_secs(3)), meet };
    assert_eq!(case.intent().sharing, Sharing::Claim(claim));
}

#[test]
fn the_stronger_source_says_whether_a_rank_is_watched() {
    for (user, profile, is_watched) in [
        ("watch = true", "", true),
        ("watch-interval = 1", "", false),
        ("", "watch-log = 'log'", true),
        ("watch-log = 'log'", "watch = false", true),
        ("stall-file = 'out'", "watch = false", true),
        ("watch = false", "watch = true, stall-file = 'out'", false),
        ("watch = false, watch-log = 'log'", "", false),
    ] {
        assert_eq!(Case { user, profile, ..APP }.intent().watch.is_some(), is_watched, "{user} over {profile}");
    }
}

#[test]
fn a_watchers_paths_and_times_come_from_any_source() {
    let spec = |user, profile| {
        let watch = Case { user, profile, ..APP }.intent().watch.unwrap();
        watch.with_paths(|path, option| Ok::<_, ()>(format!("{option} {path}").into())).unwrap()
    };
    let stall = |seconds, action| {
        Some(StallSpec { path: "--stall-file out".into(), timeout: Duration::from_secs(seconds), action })
    };
    assert_eq!(
        spec("stall-file = 'out'", ""),
        WatchSpec { interval: Duration::from_secs(5), log: None, stall: stall(600, OnStall::Warn) }
    );
    assert_eq!(
        spec("watch-log = 'log', on-stall = 'abort'", "stall-file = 'out', stall-timeout = 60, watch-interval = 1"),
        WatchSpec {
            interval: Duration::from_secs(1),
            log: Some("--watch-log log".into()),
            stall: stall(60, OnStall::Abort)
        }
    );
}

#[test]
fn a_preview_starts_as_many_ranks_as_keep_eight_gpus_busy() {
    for (case, runs_alone, ranks) in [
        (APP, false, 8),
        (APP, true, 1),
        (Case { user: "gpus-per-rank = 3", ..APP }, false, 2),
        (Case { user: "gpus-per-rank = 0", ..APP }, false, 8),
        (Case { user: "gpus-per-rank = 'all'", ..APP }, false, 8),
        (Case { user: "claim = true, gpus-per-rank = 2, claims-per-gpu = 3", ..APP }, true, 12),
        (Case { user: "claim-memory = '1G'", ..APP }, false, 8),
        (Case { user: "claim = true", ..TORCHRUN }, false, 1),
    ] {
        assert_eq!(case.intent().usual_ranks(8, runs_alone), ranks, "{case:?}");
    }
}

#[test]
fn any_way_of_giving_ranks_no_gpu_counts_as_having_cpu_ranks() {
    for (user, has_cpu_ranks) in [
        ("cpu-ranks = '0'", true),
        ("gpus-per-rank = 0", true),
        ("gpu-map = '0,none'", true),
        ("gpus-per-rank = 1, gpu-map = '0,1'", false),
    ] {
        assert_eq!(Case { user, ..APP }.intent().placement.has_cpu_ranks(), has_cpu_ranks, "{user}");
    }
}

#[test]
fn a_source_may_revise_its_own_choice_and_a_weaker_ones() {
    let decided = Decided { value: Some(1), source: Source::Plugin };
    let revised = [Source::Profile, Source::Plugin, Source::Program].map(|source| decided.yielding_to(source, Some(2)));
    assert_eq!(revised, [Some(1), Some(2), Some(2)]);
}
