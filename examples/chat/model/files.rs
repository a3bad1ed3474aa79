//! A model's files, in a local folder or on the Hugging Face Hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::hub::{NoSuchFile, Repository};

const WHOLE_CHECKPOINT: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

pub enum Files<'a> {
    Folder(&'a Path),
    Hub(Repository<'a>),
}

impl<'a> Files<'a> {
    /// The folder at `location`, or else the repository of that name.
    pub fn at(location: &'a str) -> Result<Self> {
        if Path::new(location).is_dir() {
            return Ok(Self::Folder(Path::new(location)));
        }
        match location.split_once('/') {
            Some((owner, name)) if is_plain(owner) && is_plain(name) => {
                Ok(Self::Hub(Repository { owner, name }))
            }
            _ => bail!("it is neither a folder nor a repository of the form OWNER/NAME"),
        }
    }

    /// What to call the model: the repository's whole name, or the folder's own.
    pub fn name(&self) -> Result<String> {
        Ok(match self {
            Self::Hub(Repository { owner, name }) => format!("{owner}/{name}"),
            Self::Folder(folder) => {
                let folder = folder.canonicalize()?;
                folder.file_name().unwrap_or(folder.as_os_str()).to_string_lossy().into_owned()
            }
        })
    }

    /// The path of `file` if it is on this machine already.
    pub fn local(&self, file: &str) -> Option<PathBuf> {
        match self {
            Self::Folder(folder) => Some(folder.join(file)).filter(|path| path.is_file()),
            Self::Hub(repository) => repository.cached(file),
        }
    }

    pub async fn required(&self, file: &str) -> Result<PathBuf> {
        match self {
            Self::Folder(_) => self.local(file).with_context(|| format!("it has no {file}")),
            Self::Hub(repository) => repository.fetch(file).await,
        }
    }

    /// The path of a file that a model can do without.
    pub async fn optional(&self, file: &str) -> Option<PathBuf> {
        let Self::Hub(repository) = self else { return self.local(file) };
        let fetched = repository.fetch(file).await;
        if let Err(error) = &fetched
            && !error.is::<NoSuchFile>()
        {
            eprintln!("warning: going on without {file}: {error:#}");
        }
        fetched.ok()
    }

    /// The path of the weights: one file, or an index that has its shards beside it.
    pub async fn checkpoint(&self) -> Result<PathBuf> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }

        let index = match self.local(SHARD_INDEX) {
            Some(index) => index,
            None => match self.required(WHOLE_CHECKPOINT).await {
                Ok(whole) => return Ok(whole),
                Err(error) => self.required(SHARD_INDEX).await.map_err(|_| error)?,
            },
        };
        let Index { weight_map } = read_json(&index)?;
        for shard in BTreeSet::from_iter(weight_map.into_values()) {
            ensure!(is_plain(&shard), "{SHARD_INDEX}: the shard {shard:?} is not a plain name");
            self.required(&shard).await?;
        }
        Ok(index)
    }
}

/// Whether `name` can be one part of a path or of an address, with no further meaning.
fn is_plain(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_allowed)
}

pub fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).with_context(|| path.display().to_string())
}
