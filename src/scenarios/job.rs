//! A job on a node that is larger than any test machine. Each rank is decided separately, from what it alone would see.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::cli::args::parse_options;
use crate::config::profile::Profile;
use crate::discover::program::Program;
use crate::launcher::{Overrides, Process, detect_rank};
use crate::model::text::join;
use crate::model::variables::{CUDA, LEVEL_ZERO, OPENCL, ROCR};
use crate::model::{CpuSet, Environment, Hardware, Placement, PortSpeeds, Result, Warnings};
use crate::os::process::Ancestor;
use crate::os::sysroot::Sysroot;
use crate::peers::MeetingError;
use crate::pipeline::machine::Machine;
use crate::pipeline::{self, Facts, JobFacts, Live, Preview};
use crate::program::{KnownProgram, Table};
use crate::render::LaunchSpec;
use crate::site::search::Search;
use crate::testing::{environment, set, site_hardware};

#[derive(Clone, Debug)]
pub(crate) struct Job {
    profile: &'static str,
    /// The program and its arguments.
    command: &'static str,
    node: Hardware,
    tasks: Vec<Task>,
}

/// A rank as its launcher left it.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub process: Process,
    pub node: Hardware,
    /// Its own, in a job of several programs.
    pub options: String,
}

/// Masks by rank: `0-3:4-7`.
pub(crate) fn masks(table: &str) -> Vec<CpuSet> {
    table.split(':').map(set).collect()
}

/// `count` masks of `width` CPUs, `stride` apart.
pub(crate) fn strided(first: usize, width: usize, stride: usize, count: usize) -> Vec<CpuSet> {
    (0..count).map(|rank| first + rank * stride).map(|start| set(&format!("{start}-{}", start + width - 1))).collect()
}

impl Job {
    pub(crate) fn on(node: Hardware) -> Self {
        Self { profile: "generic", command: "", node, tasks: Vec::new() }
    }

    /// On a site's node as its kernel shows it, without what only the profile knows.
    pub(crate) fn at(profile: &'static str, kind: &str) -> Self {
        let mut node = Hardware { reserved: CpuSet::default(), ..site_hardware(profile, kind) };
        node.gpus.iter_mut().for_each(|gpu| gpu.attachment.closest = CpuSet::default());
        Self { profile, ..Self::on(node) }
    }

    pub(crate) fn profile(self, profile: &'static str) -> Self {
        Self { profile, ..self }
    }

    pub(crate) fn command(self, command: &'static str) -> Self {
        Self { command, ..self }
    }

    /// One rank on each mask, forked by `daemon`. `variables` may hold `{r}`, the rank, and `{n}`, their number.
    pub(crate) fn start(mut self, daemon: &str, daemons_mask: &CpuSet, masks: &[CpuSet], variables: &str) -> Self {
        let task = |(rank, mask): (usize, &CpuSet)| {
            let variables = variables.replace("{r}", &rank.to_string()).replace("{n}", &masks.len().to_string());
            let process = Process {
                env: environment(&variables),
                cpus: mask.clone(),
                cpuset: self.node.cpus(),
                ancestors: vec![Ancestor { name: daemon.into(), cpus: daemons_mask.clone(), ..Ancestor::default() }]
                    .into(),
                ..Process::default()
            };
            Task { process, node: self.node.clone(), options: String::new() }
        };
        self.tasks = masks.iter().enumerate().map(task).collect();
        self
    }

    /// One node of a larger step, bound by Slurm itself and confined to the cores of `masks`.
    pub(crate) fn srun(self, masks: &[CpuSet]) -> Self {
        let cpuset = self.node.whole_cores(&CpuSet::union(masks));
        let digits = self.node.cpus().iter().last().unwrap().0 / 4 + 1;
        let hex = |mask: &CpuSet| {
            let word = |index| format!("{:016X}", mask.words().get(index).unwrap_or(&0));
            let all = join((0..digits.div_ceil(16)).rev().map(word), "");
            format!("0x{}", &all[all.len() - digits..])
        };
        let variables = format!(
            "SLURM_LOCALID={{r}} SLURM_PROCID={{r}} SLURM_GTIDS={} SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE={{n}}(x2) \
             SLURM_STEP_NUM_TASKS={} SLURM_CPUS_ON_NODE={} SLURM_CPUS_PER_TASK={} SLURM_CPU_BIND_TYPE=mask_cpu: \
             SLURM_CPU_BIND_LIST={}",
            join(0..masks.len(), ","),
            2 * masks.len(),
            cpuset.len(),
            masks.iter().map(CpuSet::len).min().unwrap(),
            join(masks.iter().map(hex), ",")
        );
        self.start("slurmstepd", &cpuset, masks, &variables).cpuset(&cpuset)
    }

    /// `srun --cpu-bind=map_cpu:…` on a whole node.
    pub(crate) fn srun_map(self, cpus: &str) -> Self {
        let all = self.node.cpus();
        let variables =
            format!("SLURM_CPU_BIND_TYPE=map_cpu: SLURM_CPU_BIND_LIST={cpus} SLURM_CPUS_ON_NODE={}", all.len());
        self.srun(&masks(&cpus.replace(',', ":"))).cpuset(&all).env(&variables)
    }

    pub(crate) fn mpirun(self, job: &CpuSet, masks: &[CpuSet]) -> Self {
        let variables = "OMPI_COMM_WORLD_LOCAL_RANK={r} OMPI_COMM_WORLD_RANK={r} OMPI_COMM_WORLD_LOCAL_SIZE={n}";
        self.start("orted", job, masks, variables)
    }

    pub(crate) fn flux(self, job: &CpuSet, masks: &[CpuSet]) -> Self {
        self.start(
            "flux-shell",
            job,
            masks,
            "FLUX_TASK_LOCAL_ID={r} FLUX_TASK_RANK={r} FLUX_JOB_NNODES=1 FLUX_JOB_SIZE={n}",
        )
    }

    pub(crate) fn pals(self, masks: &[CpuSet]) -> Self {
        let all = self.node.cpus();
        self.start("palsd", &all, masks, "PALS_LOCAL_RANKID={r} PALS_RANKID={r} PALS_LOCAL_SIZE={n}")
    }

    pub(crate) fn each(mut self, change: impl Fn(usize, &mut Task)) -> Self {
        self.tasks.iter_mut().enumerate().for_each(|(rank, task)| change(rank, task));
        self
    }

    pub(crate) fn env(self, words: &str) -> Self {
        self.each(|_, task| task.export(words))
    }

    pub(crate) fn cpuset(self, cpus: &CpuSet) -> Self {
        self.each(|_, task| task.process.cpuset = cpus.clone())
    }

    /// `--gres`, with a device cgroup around the step.
    pub(crate) fn gres(self, gpus: &[usize]) -> Self {
        self.each(|_, task| task.confine_to(gpus)).env(&format!("SLURM_GPUS_ON_NODE={}", gpus.len()))
    }

    /// A binding such as `per_task:1`, with a device cgroup around each task.
    pub(crate) fn gpu_bind(self, binding: &str, in_step: usize, gpus_of: impl Fn(usize, &Task) -> Vec<usize>) -> Self {
        let variables = format!("SLURMD_TRES_BIND=gpu:{binding} SLURM_GPUS_ON_NODE={in_step}");
        self.each(|rank, task| task.confine_to(&gpus_of(rank, task))).env(&variables)
    }

    pub(crate) fn run(&self, options: &str) -> Outcome {
        self.try_run(options).unwrap()
    }

    /// A first round collects what each rank would say at a meeting. In the second, they hear each other if all came.
    pub(crate) fn try_run(&self, options: &str) -> Result<Outcome> {
        let said = RefCell::new(Vec::new());
        let alone = self.run_round(options, &|_, _, message, _| {
            said.borrow_mut().push(message.to_owned());
            Err(MeetingError::NoAnswer)
        });
        let said = said.into_inner();
        if said.len() < self.tasks.len() {
            return alone.map(|outcome| Outcome { waiting: said.len(), ..outcome });
        }
        Ok(Outcome { waiting: said.len(), ..self.run_round(options, &|_, _, _, _| Ok(said.clone().into()))? })
    }

    /// What `gpurun plan` shows for this job, whose tasks must all have the same mask and variables.
    pub(crate) fn preview(&self, options: &str) -> Result<Outcome> {
        let Task { process, node, .. } = self.tasks[0].clone();
        let preview = Preview { ranks: Some(self.tasks.len()), ..Preview::default() };
        let profile = Search::new(&Environment::default()).load(&[self.profile.into()])?;
        let facts = self.facts(process, node, profile, |process, program| preview.job_facts(process, program));
        let mut warnings = Warnings::default();
        let launch = pipeline::decide(facts, &parse_options(options), &preview, &mut warnings)?;
        let env_of = |spec: &LaunchSpec| {
            let mut env = launch.setup.process.env.clone();
            spec.changes.apply(&mut env);
            env
        };
        warnings.silence(&launch.setup.config.settings.silenced);
        Ok(Outcome {
            placements: launch.ranks.iter().map(|(placement, _)| placement.clone()).collect(),
            envs: launch.ranks.iter().map(|(_, spec)| env_of(spec)).collect(),
            warnings: warnings.iter().map(|warning| (warning.code.into(), warning.message.clone())).collect(),
            notes: warnings.notes().iter().map(ToString::to_string).collect(),
            waiting: 0,
        })
    }

    fn run_round(&self, options: &str, exchange: pipeline::Exchange<'_>) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let mut failure = Ok(());
        for Task { mut process, node, options: own } in self.tasks.clone() {
            let mut warnings = Warnings::default();
            let profile = Search::new(&Environment::default()).load(&[self.profile.into()])?;
            process.add_described_launchers(&profile, None)?;
            let rank = detect_rank(&process, &Overrides::default())?;
            let facts = self.facts(process, node, profile, |_, _| JobFacts::of(&rank));
            let launch = match pipeline::decide(
                facts,
                &parse_options(&format!("{options} {own}")),
                &Live { rank, exchange, on_waiting: None },
                &mut warnings,
            ) {
                Ok(launch) => launch,
                Err(error) => {
                    failure = failure.and(Err(error));
                    continue;
                }
            };
            outcome.envs.push(launch.environment());
            outcome.placements.push(launch.mine().0.clone());
            warnings.silence(&launch.setup.config.settings.silenced);
            outcome.notes.extend(warnings.notes().iter().map(ToString::to_string));
            let printed = warnings.iter().filter(|warning| launch.rank.reports(warning.scope));
            outcome.warnings.extend(printed.map(|warning| (warning.code.into(), warning.message.clone())));
        }
        failure.map(|()| outcome)
    }

    fn facts(
        &self,
        process: Process,
        node: Hardware,
        profile: Profile,
        job: impl Fn(&Process, &KnownProgram) -> JobFacts,
    ) -> Facts {
        let words = Vec::from_iter(self.command.split_whitespace().map(Into::into));
        let program = Program::new(&words, Table(&profile.programs), &process.env);
        let job = job(&process, &program.known);
        let machine = Machine::new(node, &PortSpeeds::default(), &profile);
        Facts { process, job, machine, profile, program, root: Sysroot::empty() }
    }
}

impl Task {
    pub(crate) fn export(&mut self, words: &str) {
        for (name, value) in environment(words).iter() {
            self.process.env.set(name.to_str().unwrap(), value);
        }
    }

    /// Slurm denies the other devices, and writes the list that is left into every vendor's variable.
    fn confine_to(&mut self, gpus: &[usize]) {
        self.node.gpus.iter_mut().enumerate().for_each(|(index, gpu)| gpu.accessible = gpus.contains(&index));
        for name in [CUDA, ROCR, OPENCL, LEVEL_ZERO].into_iter().filter(|_| !gpus.is_empty()) {
            self.process.env.set(name, join(0..gpus.len(), ","));
        }
    }

    /// The GPUs on the NUMA nodes of its mask.
    pub(crate) fn gpus_beside(&self) -> Vec<usize> {
        (0..self.node.gpus.len())
            .filter(|&gpu| self.node.gpus[gpu].attachment.near.overlaps(&self.process.cpus))
            .collect()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Outcome {
    pub placements: Vec<Placement>,
    pub envs: Vec<Environment>,
    /// How many ranks waited for the others.
    pub waiting: usize,
    warnings: BTreeSet<(&'static str, String)>,
    notes: BTreeSet<String>,
}

impl Outcome {
    pub(crate) fn cpus(&self) -> String {
        join(self.placements.iter().map(|placement| &placement.cpus), ":")
    }

    pub(crate) fn gpus(&self) -> String {
        join(self.placements.iter().map(|placement| join(&placement.gpus, "+")), ",")
    }

    /// Each rank's value, or a dash; only one if all are the same.
    pub(crate) fn var(&self, name: &str) -> String {
        let values: Vec<_> = self.envs.iter().map(|env| env.text(name).unwrap_or("-")).collect();
        if values.iter().all(|value| *value == values[0]) { values[0].into() } else { values.join(" ") }
    }

    /// The codes of the warnings that some rank would print.
    pub(crate) fn codes(&self) -> String {
        join(self.warnings.iter().map(|(code, _)| code).collect::<BTreeSet<_>>(), " ")
    }

    pub(crate) fn messages(&self) -> String {
        join(self.warnings.iter().map(|(_, message)| message), "\n")
    }

    pub(crate) fn notes(&self) -> String {
        join(&self.notes, "\n")
    }

    #[track_caller]
    pub(crate) fn is(&self, cpus: &str, gpus: &str, codes: &str) -> &Self {
        assert_eq!((&*self.cpus(), &*self.gpus(), &*self.codes()), (cpus, gpus, codes), "{}", self.messages());
        self
    }
}
