//! One question to a PMI-1 server, asked so that the program's MPI can still use the socket afterwards.

use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use nix::sys::socket::{MsgFlags, recv, send};

use crate::model::{Error, Result};
use crate::os::{sys, wait};

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// PMI-1 values hold at most 1,024 bytes.
const LINE_LIMIT: usize = 2048;

/// The value of `key`, if the server has one. No `init` and no `finalize`: those are the program's to send.
///
/// A question cannot be withdrawn, and the program's MPI would take a late reply for its own. So once it is asked, the
/// launch either reads the whole reply or fails.
pub(crate) fn get(fd: RawFd, key: &str) -> Result<Option<String>> {
    let Some(socket) = sys::inherited_descriptor(fd) else { return Ok(None) };
    // `send` fails on anything but a socket, so a stale PMI_FD cannot damage a file.
    let request = format!("cmd=get kvsname=gpurun key={key}\n");
    if send(socket.as_raw_fd(), request.as_bytes(), MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT).is_err() {
        return Ok(None);
    }
    let deadline = Instant::now() + TIME_LIMIT;
    let mut line = Vec::new();
    let mut byte = [0];
    // A byte at a time, so as never to read past the reply.
    while byte != *b"\n" {
        wait::for_input(&[socket], deadline).map_err(|_| Error::PmiSilent(TIME_LIMIT.as_secs()))?;
        match recv(socket.as_raw_fd(), &mut byte, MsgFlags::MSG_DONTWAIT) {
            Ok(0) | Err(_) => return Ok(None),
            Ok(_) if line.len() < LINE_LIMIT => line.push(byte[0]),
            Ok(_) => {}
        }
    }
    let reply = String::from_utf8_lossy(&line);
    Ok(reply.strip_prefix("cmd=get_result rc=0 value=").and_then(|value| value.strip_suffix('\n')).map(String::from))
}

/// How many of a job's `size` ranks share the node of `rank`, by a `PMI_process_mapping`.
///
/// Each block `(first, nodes, each)` gives `each` consecutive ranks to each of its nodes, and the blocks repeat
/// until the ranks run out. Nothing is expanded, so the size of the job costs nothing.
pub(crate) fn ranks_beside(mapping: &str, rank: usize, size: usize) -> Option<usize> {
    let blocks = mapping.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(").map(|block| {
        let numbers =
            block.split(',').map(|n| n.parse::<u32>().ok().map(|n| n as usize)).collect::<Option<Vec<_>>>()?;
        <[usize; 3]>::try_from(numbers).ok().filter(|&[_, nodes, each]| nodes > 0 && each > 0)
    });
    let mut period = 0usize;
    let mut starts = Vec::new();
    for block in blocks {
        let block @ [_, nodes, each] = block?;
        starts.push((period, block));
        period = period.checked_add(nodes * each)?;
    }
    let &(start, [first, _, each]) = starts.iter().rfind(|(start, _)| *start <= rank % period)?;
    let node = first + (rank % period - start) / each;

    let on_node = starts.iter().filter(|(_, [first, nodes, _])| (*first..first + nodes).contains(&node));
    let counts = on_node.map(|&(start, [first, _, each])| {
        size / period * each + (size % period).saturating_sub(start + (node - first) * each).min(each)
    });
    (rank < size).then(|| counts.sum())
}
