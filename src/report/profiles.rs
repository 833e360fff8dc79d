//! `gpurun profile list` and `show`.

use crate::config::profile::layer::Layer;
use crate::config::profile::{Profile, leaves};
use crate::launcher::Process;
use crate::model::text::{join, printable};
use crate::model::{Code, Result, Scope, Warnings};
use crate::report::messages;
use crate::report::output::{self, cell};
use crate::site::Site;
use crate::site::search::{Search, read_layer};

/// Loads the site's profile for a command that a person runs, and prints any warnings about its files.
pub(crate) fn in_force(site: &Site) -> Result<Profile> {
    let mut warnings = Warnings::default();
    let profile = site.profile(&Process::this(&site.root())?, &mut warnings)?;
    messages::warn_all(&warnings);
    Ok(profile)
}

pub(crate) fn list(site: &Site) -> Result<()> {
    let process = Process::this(&site.root())?;
    let in_force = site.profile(&process, &mut Warnings::default())?;
    let mut unread = Warnings::default();
    let files = Search::new(&process.env).files().map(|(_, path)| read_layer(&path)).collect::<Vec<_>>();
    let mut layers: Vec<Layer> = Vec::new();
    for layer in files.into_iter().chain(Layer::all_built_in()) {
        match layer {
            Ok(layer)
                if layer.is_shared || layers.iter().any(|earlier| earlier.name.eq_ignore_ascii_case(&layer.name)) => {}
            Ok(layer) => layers.push(layer),
            Err(why) => unread.add(Code::ProfileUnread, Scope::Job, why.to_string()),
        }
    }
    messages::warn_all(&unread);
    layers.sort_by(|a, b| a.name.cmp(&b.name));
    let profiles = layers.iter().map(|layer| {
        let place = layer.path.as_ref().map_or("built in".into(), |path| path.to_string_lossy());
        vec![cell(&layer.name), cell(layer.description()), cell(place)]
    });
    let set =
        |name| Ok(vec![cell(name), cell(join(in_force.definitions(name)?.filter_map(|set| set.why.as_ref()), " "))]);
    let kinds = in_force.kinds.iter().map(|(name, kind)| vec![cell(name), cell(&kind.description)]);
    let kinds = (!in_force.kinds.is_empty()).then(|| output::table(&["node kind", "description"], kinds) + "\n");
    output::print(&format!(
        "{}\nIn force: {}\n\n{}{}",
        output::table(&["profile", "description", "from"], profiles),
        printable(&in_force.name),
        kinds.unwrap_or_default(),
        output::table(&["set", "what it is for"], in_force.known_sets().map(set).collect::<Result<Vec<_>>>()?)
    ))
}

/// Prints the merged profile, as text that is itself a profile.
pub(crate) fn show(site: &Site) -> Result<()> {
    let Profile { name, layers, .. } = in_force(site)?;
    let comment = |text: String| format!("# {}\n", printable(&text));
    let mut text = comment(format!("Profile {name}, made of:"));
    text.extend(layers.iter().map(|layer| comment(format!("  {}: {}", layer.origin(), layer.description()))));
    let key = |key: &&str| toml_writer::ToTomlKey::to_toml_key(key);
    let mut heading = None;
    for leaf in leaves(layers.iter().map(|layer| &layer.table)) {
        if heading.as_ref() != Some(&leaf.layers) {
            let origins = join(leaf.layers.iter().map(|&it| layers[it].origin()), " and ");
            text += &format!("\n{}", comment(format!("From {origins}")));
        }
        text += &format!("{} = {}\n", join(leaf.path.iter().map(key), "."), leaf.value());
        heading = Some(leaf.layers);
    }
    output::print(&with_controls_escaped(&text))
}

/// Escapes the C1 control characters, which TOML allows in strings and a terminal would obey.
fn with_controls_escaped(toml: &str) -> String {
    toml.chars()
        .map(|c| if c.is_control() && c > '\x7f' { format!("\\u{:04X}", u32::from(c)) } else { c.into() })
        .collect()
}
