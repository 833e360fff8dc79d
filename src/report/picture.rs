//! A plan as a picture: one panel for each NUMA node, with its cores coloured by rank and its devices below them.

use std::collections::BTreeMap;

use svg::node::element::{Line, Rectangle, Text};
use svg::{Document, Node as _};

use crate::model::text::{bytes, printable};
use crate::model::{Attachment, CpuSet, GpuIndex, IdSet, LocalRank, Node, Numa, Placement};
use crate::pipeline::Launch;

const PANELS_A_ROW: usize = 4;
const CORES_A_ROW: usize = 8;
/// The sizes of things, in pixels.
const CORE: usize = 28;
const DEVICE: usize = 26;
const GAP: usize = 8;
const INNER_WIDTH: usize = CORES_A_ROW * CORE + GAP;
const PANEL_WIDTH: usize = INNER_WIDTH + 2 * GAP;
/// As many as fit on a device.
const LABEL_LIMIT: usize = 34;

const IDLE: &str = "#ffffff";
const RESERVED: &str = "#b5b5b5";
const OUTLINE: &str = "#777777";
const FAR: &str = "#d0021b";

#[derive(Clone, Copy)]
struct Point {
    x: usize,
    y: usize,
}

struct Picture<'a> {
    node: &'a Node,
    placements: &'a [Placement],
    document: Document,
    /// Where each rank's first core and each GPU were drawn, for the far links.
    homes: BTreeMap<LocalRank, Point>,
    gpus: BTreeMap<GpuIndex, Point>,
}

pub(crate) fn draw(launch: &Launch) -> Document {
    let node = &launch.setup.node;
    let document = Document::new()
        .set("font-family", "sans-serif")
        .add(Rectangle::new().set("width", "100%").set("height", "100%").set("fill", IDLE));
    let mut picture =
        Picture { node, placements: launch.plan.known(), document, homes: BTreeMap::new(), gpus: BTreeMap::new() };
    picture.text(Point { x: GAP, y: 22 }, 15, &super::table::heading(launch));

    let with_cpus: Vec<_> = node.numa.iter().filter(|numa| !numa.cpus.is_empty()).collect();
    let mut y = 34;
    for row in with_cpus.chunks(PANELS_A_ROW) {
        let corner = |column: usize| Point { x: GAP + column * (PANEL_WIDTH + GAP), y };
        let bottom =
            row.iter().enumerate().map(|(column, numa)| picture.panel(corner(column), numa)).max().unwrap_or(y);
        (0..row.len()).for_each(|column| picture.shape(corner(column), PANEL_WIDTH, bottom - y, "none"));
        y = bottom + GAP;
    }
    y = picture.devices(Point { x: GAP, y }, |attachment| attachment.near.is_empty());
    picture.far_links();

    let cpuless: IdSet<_> = node.numa.iter().filter(|numa| numa.cpus.is_empty()).map(|numa| numa.id).collect();
    let cpu_ranks: IdSet<_> = launch.plan.known().iter().filter(|it| it.is_cpu_rank).map(|it| it.local_rank).collect();
    let notes = [
        Some("Colour: rank. Grey: reserved. White: idle. Inner frame: L3 group. Red dashes: a far GPU.".to_owned()),
        (!cpu_ranks.is_empty()).then(|| format!("CPU ranks, which have no GPU: {cpu_ranks}.")),
        (!cpuless.is_empty()).then(|| format!("NUMA nodes without CPUs: {cpuless}.")),
    ];
    for note in notes.iter().flatten() {
        y += 16;
        picture.text(Point { x: GAP, y }, 12, note);
    }
    let width = GAP + with_cpus.len().clamp(3, PANELS_A_ROW) * (PANEL_WIDTH + GAP);
    picture.document.set("width", width).set("height", y + GAP).set("viewBox", (0, 0, width, y + GAP))
}

/// Neighbours are a golden angle apart on a ring of light colours.
fn colour(rank: LocalRank) -> String {
    let channel = |phase: f64| (195.0 + 58.0 * (rank.0 as f64 * 137.5 + phase).to_radians().cos()) as u8;
    format!("#{:02x}{:02x}{:02x}", channel(200.0), channel(80.0), channel(320.0))
}

impl Picture<'_> {
    fn shape(&mut self, at: Point, width: usize, height: usize, fill: &str) {
        let shape = Rectangle::new().set("x", at.x).set("y", at.y).set("width", width).set("height", height);
        self.document.append(shape.set("rx", 3).set("fill", fill).set("stroke", OUTLINE).set("stroke-width", 0.6));
    }

    fn ranks_that(&self, is_meant: impl Fn(&Placement) -> bool) -> Vec<LocalRank> {
        self.placements.iter().filter(|it| is_meant(it)).map(|it| it.local_rank).collect()
    }

    fn text(&mut self, at: Point, size: usize, text: &str) {
        self.document.append(Text::new(printable(text)).set("x", at.x).set("y", at.y).set("font-size", size));
    }

    /// Each of these draws downwards from `at`, and returns where the next thing may start.
    fn panel(&mut self, at: Point, numa: &Numa) -> usize {
        let memory = if numa.has_memory { numa.bytes.map(bytes) } else { Some("no memory".into()) };
        let title = format!("NUMA {}{}", numa.id, memory.map_or_else(String::new, |it| format!(", {it}")));
        self.text(Point { x: at.x + GAP, y: at.y + 18 }, 13, &title);

        let node = self.node;
        let cores: Vec<_> = node.cores.iter().filter(|core| core.overlaps(&numa.cpus)).collect();
        let l3_of = |core: &CpuSet| node.l3.iter().position(|group| group.overlaps(core));
        let mut y = at.y + 26;
        for group in cores.chunk_by(|a, b| l3_of(a) == l3_of(b)) {
            y = self.cores(Point { x: at.x + GAP, y }, group, l3_of(group[0]).is_some());
        }
        self.devices(Point { x: at.x + GAP, y }, |it| it.near.first().is_some_and(|cpu| numa.cpus.contains(cpu)))
            + GAP / 2
    }

    fn cores(&mut self, at: Point, cores: &[&CpuSet], share_an_l3: bool) -> usize {
        let height = cores.len().div_ceil(CORES_A_ROW) * CORE + GAP;
        if share_an_l3 {
            self.shape(at, INNER_WIDTH, height, "#eeeeee");
        }
        for (place, core) in cores.iter().enumerate() {
            let corner = Point { x: at.x + 5 + place % CORES_A_ROW * CORE, y: at.y + 5 + place / CORES_A_ROW * CORE };
            let owners = self.ranks_that(|placement| placement.cpus.overlaps(core));
            let vacant = if self.node.reserved.overlaps(core) { RESERVED } else { IDLE };
            self.stripes(corner, CORE - 2, CORE - 2, &owners, vacant);
            let name = core.first().unwrap_or_default().to_string();
            self.text(Point { x: corner.x + 13usize.saturating_sub(3 * name.len()), y: corner.y + 17 }, 10, &name);
            for rank in owners {
                self.homes.entry(rank).or_insert(Point { x: corner.x + CORE / 2, y: corner.y + CORE - 4 });
            }
        }
        at.y + height + GAP / 2
    }

    /// A box with a stripe for each rank that uses it.
    fn stripes(&mut self, at: Point, width: usize, height: usize, ranks: &[LocalRank], vacant: &str) {
        self.shape(at, width, height, vacant);
        let stripes = ranks.len().min(width / 4);
        for (place, &rank) in ranks[..stripes].iter().enumerate() {
            let (from, to) = (width * place / stripes, width * (place + 1) / stripes);
            self.shape(Point { x: at.x + from, ..at }, to - from, height, &colour(rank));
        }
    }

    fn devices(&mut self, mut at: Point, is_here: impl Fn(&Attachment) -> bool) -> usize {
        let node = self.node;
        for gpu in node.gpu_indices().filter(|&gpu| is_here(&node.gpu(gpu).attachment)) {
            self.gpus.insert(gpu, Point { x: at.x + INNER_WIDTH - GAP, y: at.y + DEVICE / 2 });
            at.y = self.device(at, &format!("GPU {gpu}"), |placement| placement.gpus.contains(&gpu));
        }
        for nic in node.nics.iter().filter(|nic| is_here(&nic.attachment)) {
            let name = format!("NIC {}{}", nic.name, if nic.active { "" } else { " (down)" });
            at.y = self.device(at, &name, |placement| placement.nics.contains(nic));
        }
        at.y
    }

    fn device(&mut self, at: Point, name: &str, is_user: impl Fn(&Placement) -> bool) -> usize {
        let users = self.ranks_that(is_user);
        self.stripes(at, INNER_WIDTH, DEVICE - 4, &users, IDLE);
        let ranks: IdSet<_> = users.iter().copied().collect();
        let label = match users.len() {
            0 => format!("{name}: idle"),
            1 => format!("{name}: rank {ranks}"),
            _ => format!("{name}: ranks {ranks}"),
        };
        let cut = label.char_indices().nth(LABEL_LIMIT).map(|(end, _)| format!("{}…", &label[..end]));
        self.text(Point { x: at.x + 6, y: at.y + 15 }, 12, &cut.unwrap_or(label));
        at.y + DEVICE
    }

    fn far_links(&mut self) {
        for placement in self.placements.iter().filter(|placement| placement.is_far) {
            let ends =
                placement.gpus.iter().filter_map(|gpu| self.homes.get(&placement.local_rank).zip(self.gpus.get(gpu)));
            for (from, to) in ends {
                let line = Line::new().set("x1", from.x).set("y1", from.y).set("x2", to.x).set("y2", to.y);
                self.document.append(
                    line.set("class", "far").set("stroke", FAR).set("stroke-width", 2).set("stroke-dasharray", "6 4"),
                );
            }
        }
    }
}
