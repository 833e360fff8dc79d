//! The launches and the inherited GPU lists that each runtime is tried with.

use super::bed::Bed;

pub(super) const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const OPENCL: &str = "GPU_DEVICE_ORDINAL";

/// Lists of numbers, well and badly spelt.
const NUMBERED: [&str; 21] = [
    "5,2", "", " ", "-1", "NoDevFiles", "8", "5,8,2", "5,-1,2", "5,x,2", "5,5,2", "5,2,", "5,,2", ",5", "5, 2", " 5",
    "05,2", "+5,2", "0x5,2", "5.0", "5 2", "all",
];

pub(super) type Variables = Vec<(&'static str, String)>;

pub(super) struct Case {
    pub inherited: Variables,
    /// `None` asks `gpurun where` how it reads the variables.
    pub launch: Option<Launch>,
}

pub(super) struct Launch {
    pub options: String,
    pub rank: usize,
    pub ranks: usize,
}

impl Case {
    /// As the file `known` spells it.
    pub(super) fn name(&self, bed: &Bed) -> String {
        let variables: String = self.inherited.iter().map(|(name, value)| format!("{name}='{value}' ")).collect();
        let what =
            self.launch.as_ref().map_or("where".into(), |it| format!("{} rank {}/{}", it.options, it.rank, it.ranks));
        format!("{} {}: {variables}{what}", bed.runtime.name, bed.node.name)
    }
}

/// The options for each of the ways in which gpurun can write a list.
fn ways(bed: &Bed) -> &'static [&'static str] {
    if bed.runtime.api == "hip" { &[" --amd-select rocr", " --amd-select hip"] } else { &[""] }
}

/// Placements on a node where nothing is inherited.
pub(super) fn placements(bed: &Bed) -> Vec<Case> {
    let gpus = bed.call(&[], &["witness", bed.runtime.api]).ok().lines().count();
    let mut cases = Vec::new();
    let mut add = |options: String, tried: &[usize], ranks| {
        let launch = |&rank| Launch { options: options.clone(), rank, ranks };
        cases.extend(tried.iter().map(|rank| Case { inherited: Vec::new(), launch: Some(launch(rank)) }));
    };
    for way in ways(bed) {
        for visible in ["own", "all", "first", "keep"] {
            add(format!("--visible {visible}{way}"), &[0, gpus / 2, gpus - 1], gpus);
        }
        for options in ["--gpus-per-rank 2", "--gpus-per-rank all", "--cpu-ranks 1"] {
            add(format!("{options}{way}"), &[0, 1], 2);
            add(format!("{options} --visible first{way}"), &[0, 1], 2);
        }
        add(format!("--order gpu{way}"), &[0, 1], 2);
    }
    for visible in ["own", "all", "first"] {
        add(format!("--visible {visible}"), &[1, 2 * gpus - 1], 2 * gpus);
    }
    cases
}

/// Inherited lists, on a node of eight GPUs.
pub(super) fn lists(bed: &Bed) -> Vec<Case> {
    let shown = bed.call(&[], &["witness", bed.runtime.api]);
    let uuids: Vec<_> = shown.ok().lines().map(|line| line.split(' ').nth(2).unwrap()).collect();
    let inherited = match bed.runtime.api {
        "hip" => amd_lists(&uuids),
        "cuda" => nvidia_lists(&uuids),
        _ => each("ZE_AFFINITY_MASK", NUMBERED.into_iter().chain(["5.0,2.0", "5.1,2"])),
    };
    let options: Vec<_> =
        ways(bed).iter().map(|way| format!("--gpus-per-rank all{way}")).chain(["--visible keep".into()]).collect();
    let launches =
        || options.iter().map(|options| Some(Launch { options: options.clone(), rank: 0, ranks: 1 })).chain([None]);
    inherited.iter().flat_map(|it| launches().map(|launch| Case { inherited: it.clone(), launch })).collect()
}

fn each(name: &'static str, lists: impl IntoIterator<Item = impl Into<String>>) -> Vec<Variables> {
    lists.into_iter().map(|list| vec![(name, list.into())]).collect()
}

fn with_uuids(uuids: &[&str]) -> Vec<String> {
    let (two, five) = (uuids[2], uuids[5]);
    let named = [format!("{five},{two}"), format!("{five},2"), format!("{five},5,2"), format!("{},2", &five[..6])];
    let recased = [five.to_uppercase(), five.to_lowercase()];
    NUMBERED.into_iter().chain(["GPU-a,2", "GPU-ff,2"]).map(String::from).chain(named).chain(recased).collect()
}

fn nvidia_lists(uuids: &[&str]) -> Vec<Variables> {
    let undashed = format!("GPU-{}", uuids[5][4..].replace('-', ""));
    let more = [
        "5,2,5".into(),
        "5x,2".into(),
        "GPU-".into(),
        format!("5,{}", uuids[2]),
        format!("{0},{0}", uuids[5]),
        undashed,
    ];
    let ordered =
        ["PCI_BUS_ID", "FASTEST_FIRST"].map(|order| vec![(CUDA, "5,2".into()), ("CUDA_DEVICE_ORDER", order.into())]);
    [each(CUDA, with_uuids(uuids)), each(CUDA, more), ordered.into()].concat()
}

fn amd_lists(uuids: &[&str]) -> Vec<Variables> {
    let mut all = [ROCR, HIP, CUDA].map(|name| each(name, with_uuids(uuids))).concat();
    all.extend(each(OPENCL, ["5,2", "", "9"]));
    let mut add =
        |variables: &[(&'static str, &str)]| all.push(variables.iter().map(|&(name, it)| (name, it.into())).collect());
    for second in [HIP, CUDA] {
        for list in ["1,3", "3,4,0", "", "7,6,5,4", uuids[5], uuids[0]] {
            add(&[(ROCR, "7,6,5,4"), (second, list)]);
        }
        for list in ["0,1", "1,0", "2", "", &format!("{},{}", uuids[5], uuids[2])] {
            add(&[(ROCR, list), (second, list)]);
        }
    }
    for (hip, cuda) in [("5,2", "1"), ("", "1"), ("5,2", "")] {
        add(&[(HIP, hip), (CUDA, cuda)]);
    }
    add(&[(ROCR, "5,2"), (OPENCL, "1")]);
    add(&[(ROCR, ""), (HIP, "0")]);
    // What Slurm writes.
    for list in ["0,1", "4,5"] {
        add(&[(ROCR, list), (CUDA, list), (OPENCL, list)]);
    }
    all
}
