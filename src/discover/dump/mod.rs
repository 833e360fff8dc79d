//! The descriptions of a node that people have: hwloc's XML, NCCL's and RCCL's, and the text of `nvidia-smi topo -m`.

mod cpus;
pub(super) mod nccl;
mod smi;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use memchr::{memmem, memrchr};

use super::probe;
use crate::model::{Error, Hardware, PortSpeeds, Result};
use crate::os::text;

/// The dump of the largest nodes is under 2 MiB.
const SIZE_LIMIT: u64 = 64 << 20;
/// More GPUs, or more NICs, than any node has.
const DEVICE_LIMIT: usize = 1024;
const FORMATS: &str = "Give a dump made by `lstopo FILE.xml`, NCCL's XML, or the output of `nvidia-smi topo -m`";

/// A node as a file describes it.
#[derive(Default)]
pub(crate) struct Dump {
    pub hardware: Hardware,
    pub speeds: PortSpeeds,
    /// What the file leaves out, and what was assumed in its place.
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy)]
enum Format {
    Hwloc,
    Nccl,
    NvidiaSmi,
    /// One that does not describe a whole node, and why not.
    Unfit(&'static str),
}

/// The first of these that a file holds gives its format.
const MARKS: [(&str, Format); 6] = [
    ("<topology", Format::Hwloc),
    ("<system", Format::Nccl),
    ("CPU Affinity", Format::NvidiaSmi),
    ("between two GPUs", Format::Unfit("it is the output of `rocm-smi --showtopo`, which names no CPU and no NIC")),
    ("LINK TYPE TABLE", Format::Unfit("it is the output of `amd-smi topology`, which names no CPU and no NIC")),
    ("NUMANode L#", Format::Unfit("it is lstopo's text, and gpurun reads only its XML")),
];

/// `path` may be a pipe, so it is read once.
pub(crate) fn read(path: &Path) -> Result<Dump> {
    read_bytes(path)
        .map_err(with_formats)
        .and_then(|bytes| parse(&bytes))
        .map_err(|why| Error::Probe(format!("cannot read {}: {why}", path.display())))
}

fn parse(bytes: &[u8]) -> std::result::Result<Dump, String> {
    // A table that was quoted in an issue may have a bar or a tab between the two words.
    let heading = || Some((memmem::find(bytes, b"Affinity")?, Format::NvidiaSmi));
    let found = MARKS.iter().find_map(|&(mark, format)| Some((memmem::find(bytes, mark.as_bytes())?, format)));
    let (mark, format) =
        found.or_else(heading).ok_or_else(|| with_formats("it is none of the known formats".into()))?;
    let text = || without_labels(&bytes[memrchr(b'\n', &bytes[..mark]).map_or(0, |newline| newline + 1)..]);
    match format {
        Format::Hwloc => of_hwloc(&text()),
        Format::Nccl => nccl::parse(&text()).and_then(nccl::System::into_dump).map_err(with_formats),
        Format::NvidiaSmi => smi::parse(&text()).map_err(with_formats),
        Format::Unfit(why) => {
            Err(format!("{why}. On that node, run `lstopo FILE.xml` and give that file, or run `gpurun profile init`"))
        }
    }
}

fn with_formats(why: String) -> String {
    format!("{why}. {FORMATS}")
}

fn of_hwloc(text: &str) -> std::result::Result<Dump, String> {
    const END: &str = "</topology>";
    if text.contains("<topology version=\"3.") {
        return Err("it is hwloc 3's XML. Convert it with that hwloc's `lstopo -i FILE.xml --of v2xml NEW.xml`".into());
    }
    let element = &text[text.find("<topology").unwrap_or(0)..];
    let element = element.split_inclusive(END).next().unwrap_or_default();
    // hwloc would abort.
    if element.ends_with(END) && !["\"PU\"", "'PU'"].iter().any(|kind| element.contains(kind)) {
        return Err(
            "it lists no CPUs, as its PU objects were filtered or edited out. On that node, make a whole one with \
                    `lstopo FILE.xml` and no other option"
                .into(),
        );
    }
    let xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{element}\n");
    Ok(Dump { hardware: probe::dump(&xml).map_err(|why| why.to_string())?, ..Dump::default() })
}

/// If the first line has a label, as `srun -l` and pdsh write them, the lines with that label, without it.
fn without_labels(bytes: &[u8]) -> String {
    /// No description is longer. It keeps a log that merely mentions one from being taken apart word by word.
    const LONGEST: usize = 16 << 20;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]);
    let text = text.trim_start_matches('\u{feff}');
    let is_label =
        |word: &&str| !word.contains('<') && (word.ends_with(':') || word.starts_with('[') && word.ends_with(']'));
    let Some(label) = text.split_whitespace().next().filter(is_label) else { return text.into() };
    text.split_inclusive('\n').filter_map(|line| line.trim_start_matches(' ').strip_prefix(label)).collect()
}

fn read_bytes(path: &Path) -> std::result::Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(text::decoded).and_then(|it| it.take(SIZE_LIMIT + 1).read_to_end(&mut bytes));
    if read.map_err(|why| why.to_string())? as u64 > SIZE_LIMIT {
        return Err("it is over the limit of 64 MiB".into());
    }
    Ok(bytes)
}

pub(super) fn read_text(path: &Path) -> std::result::Result<String, String> {
    read_bytes(path).map(|bytes| without_labels(&bytes))
}
