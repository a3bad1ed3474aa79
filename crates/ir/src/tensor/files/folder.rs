//! Finding the checkpoint in a folder, such as a model hub's snapshot.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::safetensors;
use super::stored::io_error;
use crate::error::{Result, err};

const INDEX_ENDING: &str = ".safetensors.index.json";
const ENDINGS: [&str; 3] = [INDEX_ENDING, ".safetensors", ".npz"];

/// The one checkpoint directly in `folder`. An index and its shards count as one.
pub(super) fn checkpoint_in(folder: &Path) -> Result<PathBuf> {
    const MOST_LISTED: usize = 8;
    let mut names = BTreeSet::new();
    for entry in folder.read_dir().map_err(io_error)? {
        let Ok(name) = entry.map_err(io_error)?.file_name().into_string() else { continue };
        // macOS leaves a hidden `._` twin beside each file that it copies to another system.
        if !name.starts_with('.') && ENDINGS.iter().any(|end| name.to_lowercase().ends_with(end)) {
            names.insert(name);
        }
    }
    for index in names.clone().iter().filter(|name| name.ends_with(INDEX_ENDING)) {
        let file = File::open(folder.join(index)).map_err(io_error);
        let shards = file.and_then(safetensors::read_index).map_err(|error| error.at(index))?;
        for shard in shards.values() {
            names.remove(shard);
        }
    }
    match &Vec::from_iter(names)[..] {
        [only] => Ok(folder.join(only)),
        [] => Err(err!(InvalidArgument, "the folder has no .safetensors or .npz file")),
        several => Err(err!(
            InvalidArgument,
            "the folder has {} checkpoints, so name one: {}",
            several.len(),
            several[..several.len().min(MOST_LISTED)].join(", ")
        )),
    }
}
