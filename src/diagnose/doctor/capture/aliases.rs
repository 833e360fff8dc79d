//! Replacing what identifies a machine or a person. One thing always gets the same alias, so that the files and the
//! variables still fit together.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

/// A MAC address has this many hexadecimal digits, and GUIDs and UUIDs have more.
const ID_DIGITS: usize = 12;

/// What has been replaced. An alias holds the place that its original has here.
#[derive(Default)]
pub(super) struct Aliases {
    /// In lower case, without dashes.
    uuids: IndexSet<String>,
    ids: IndexSet<String>,
}

impl Aliases {
    /// For a GPU's or a MIG instance's UUID. It keeps its vendor's form.
    fn uuid(&mut self, uuid: &str) -> String {
        // Older drivers name an instance `MIG-<the card's UUID>/<GPU instance>/<compute instance>`.
        if let Some((card, numbers)) = uuid.strip_prefix("MIG-").and_then(|rest| rest.split_once('/')) {
            return format!(
                "MIG-{}/{}",
                self.uuid(card),
                numbers.replace(|c: char| !c.is_ascii_digit() && c != '/', "")
            );
        }
        let (place, _) = self.uuids.insert_full(plain(uuid));
        self.uuid_at(place)
    }

    fn uuid_at(&self, place: usize) -> String {
        let (original, number) = (&self.uuids[place], place + 1);
        let kind = if original.starts_with("mig") { "MIG" } else { "GPU" };
        let is_amds = original.len() == "gpu".len() + 16;
        if is_amds { format!("GPU-{number:016x}") } else { format!("{kind}-{number:08x}-0000-0000-0000-000000000000") }
    }

    /// For an entry of a GPU list, which may be only the start of a UUID. `None` if it is neither.
    pub(super) fn listed_uuid(&mut self, entry: &str) -> Option<String> {
        let start = plain(entry);
        entry.get(..4).filter(|kind| kind.eq_ignore_ascii_case("GPU-") || *kind == "MIG-")?;
        let places: Vec<_> = (0..self.uuids.len()).filter(|&place| self.uuids[place].starts_with(&start)).collect();
        Some(if let [only] = places[..] { self.uuid_at(only) } else { self.uuid(entry) })
    }

    /// A line of a driver's file, or of NVML's list.
    pub(super) fn in_line(&mut self, line: &str) -> String {
        if let Some(id) = line.strip_prefix("unique_id ") {
            let Ok(id @ 1..) = id.trim().parse::<u64>() else { return "unique_id 0".into() };
            let (place, _) = self.uuids.insert_full(format!("gpu{id:016x}"));
            return format!("unique_id {}", place + 1);
        }
        // Until the driver has read a UUID, it prints question marks.
        let is_uuid = |word: &str| (word.starts_with("GPU-") || word.starts_with("MIG-")) && !word.contains('?');
        map_words(line, |c| !c.is_whitespace() && !"\",".contains(c), |word| is_uuid(word).then(|| self.uuid(word)))
    }

    /// A device's name may hold a MAC address or a GUID: `enx0c42a1b2c3d4`, `ibx0c42a10300b2c3d4`, or a device of Hyper-V's.
    pub(super) fn in_name(&mut self, name: &str) -> String {
        let alias = |run: &str| {
            let is_id = run.chars().filter(char::is_ascii_hexdigit).count() >= ID_DIGITS;
            is_id.then(|| format!("{:0ID_DIGITS$x}", self.ids.insert_full(run.into()).0 + 1))
        };
        map_words(name, |c| c.is_ascii_hexdigit() || c == '-' || c == '_', alias)
    }

    pub(super) fn in_path(&mut self, path: &Path) -> PathBuf {
        self.in_name(&path.to_string_lossy()).into()
    }

    /// A message, which may quote a library. The `private` texts go, and so do paths, addresses and ids.
    pub(super) fn in_message(&mut self, message: &str, private: &[String]) -> String {
        let mut message = message.to_owned();
        for text in private {
            message = without(&message, text);
        }
        let is_in_word = |c: char| !c.is_whitespace() && !"\"'`()[]<>,;=".contains(c);
        map_words(&message, is_in_word, |word| {
            let bare = word.trim_end_matches(['.', ':']);
            let alias = match bare {
                _ if is_address(bare) => "ADDRESS".into(),
                "Gb/s" | "/dev/infiniband" | "/sys" => return None,
                _ if bare.contains('/') && !bare.starts_with("/sys/module/") => "PATH".into(),
                // `GPU-aware` is no UUID.
                _ if bare.contains(|c: char| c.is_ascii_digit()) => {
                    self.listed_uuid(bare).unwrap_or_else(|| self.in_name(bare))
                }
                _ => return None,
            };
            Some(alias + &word[bare.len()..])
        })
    }
}

fn plain(uuid: &str) -> String {
    uuid.replace('-', "").to_lowercase()
}

fn is_address(word: &str) -> bool {
    let is_mac = word.split(':').count() >= 6 && word.split(':').all(|byte| u8::from_str_radix(byte, 16).is_ok());
    is_mac || word.contains('@') || word.parse::<IpAddr>().is_ok() || word.parse::<SocketAddr>().is_ok()
}

/// `message` with `NAME` wherever `private` stands in it, other than inside a longer word.
fn without(message: &str, private: &str) -> String {
    let (mut result, mut copied) = (String::new(), 0);
    for (at, _) in message.match_indices(private) {
        let end = at + private.len();
        if !message[..at].ends_with(char::is_alphanumeric) && !message[end..].starts_with(char::is_alphanumeric) {
            result += &message[copied..at];
            result += "NAME";
            copied = end;
        }
    }
    result + &message[copied..]
}

/// `text`, with each run of characters that are `in_word` replaced by its `alias`, if it has one.
pub(super) fn map_words(
    text: &str,
    in_word: impl Fn(char) -> bool,
    mut alias: impl FnMut(&str) -> Option<String>,
) -> String {
    let mut result = String::new();
    for piece in text.split_inclusive(|c| !in_word(c)) {
        let word = piece.trim_end_matches(|c| !in_word(c));
        let replaced = if word.is_empty() { None } else { alias(word) };
        result += replaced.as_deref().unwrap_or(word);
        result += &piece[word.len()..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_has_one_alias_however_it_is_spelt() {
        let mut aliases = Aliases::default();
        let alias = "GPU-00000001-0000-0000-0000-000000000000";
        let line = aliases.in_line("GPU UUID: \t GPU-a1b2c3d4-1111-4000-8000-5e6f7a8b9c0d");
        assert_eq!(line, format!("GPU UUID: \t {alias}"));
        for entry in ["GPU-a1b2", "GPU-A1B2C3D4111140008000-5e6f7a8b9c0d"] {
            assert_eq!(aliases.listed_uuid(entry).unwrap(), alias);
        }
        assert_eq!(
            aliases.listed_uuid("MIG-GPU-a1b2c3d4-1111-4000-8000-5e6f7a8b9c0d/1/0").unwrap(),
            format!("MIG-{alias}/1/0")
        );
        assert_eq!(aliases.in_line(&format!("unique_id {}", 0xfeed_0000_beef_u64)), "unique_id 2");
        assert_eq!(aliases.listed_uuid("GPU-0000feed0000beef").unwrap(), "GPU-0000000000000002");
        assert_eq!(aliases.listed_uuid("3"), None);
    }

    #[test]
    fn a_message_keeps_its_sense_and_loses_what_is_private() {
        let private = ["gpu07".to_owned(), "ann".to_owned()];
        for (message, expected) in [
            ("GPU-aware MPI cannot use 0000:c1:00.0 at 400 Gb/s", "GPU-aware MPI cannot use 0000:c1:00.0 at 400 Gb/s"),
            ("ann on gpu07.example.org: /home/x/lib.so: gone", "NAME on NAME.example.org: PATH: gone"),
            ("peer 192.0.2.7:80, 0c:42:a1:b2:c3:d4 (2001:db8::1).", "peer ADDRESS, ADDRESS (ADDRESS)."),
            ("down: hca_0c42_a103_00b2_c3d4 mlx5_10", "down: h000000000001 mlx5_10"),
            ("down: ibx0c42a10300b2c3d4:1", "down: ibx000000000001:1"),
            ("(CUDA_VISIBLE_DEVICES=GPU-a1b2)", "(CUDA_VISIBLE_DEVICES=GPU-00000001-0000-0000-0000-000000000000)"),
        ] {
            assert_eq!(Aliases::default().in_message(message, &private), expected);
        }
    }
}
