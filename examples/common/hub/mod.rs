//! Files from the Hugging Face Hub, kept in the cache that its other clients use.
//!
//! The Hub's own Rust client takes longer to compile than the rest of an example's dependencies.

mod cache;
mod remote;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};

use cache::Cache;
#[allow(unused_imports, reason = "not every example has optional files")]
pub use remote::NoSuchFile;
use remote::Remote;

/// A model's repository.
pub struct Repository<'a> {
    pub owner: &'a str,
    pub name: &'a str,
}

impl Repository<'_> {
    /// The path of `file` if it is in the cache. This does not use the network.
    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        Cache::new(&Hub::from_environment().cache, self.owner, self.name).find(file)
    }

    /// The path of `file`, which is downloaded unless it is in the cache.
    pub async fn fetch(&self, file: &str) -> Result<PathBuf> {
        match self.cached(file) {
            Some(cached) => Ok(cached),
            None => Hub::from_environment().download(self, file).await,
        }
    }
}

/// Where files come from and go to.
pub struct Hub {
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
}

impl Hub {
    /// Reads the variables that Hugging Face's own clients read.
    fn from_environment() -> Self {
        let text = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME")
            .unwrap_or_else(|| env::home_dir().unwrap_or_else(env::temp_dir).join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));

        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = text("HF_TOKEN").or_else(|| fs::read_to_string(token_file).ok());
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        Self {
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: token.filter(|_| text("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_none()),
            cache: cache.unwrap_or_else(|| home.join("hub")),
        }
    }

    /// Brings the latest version of `file` into the cache, and gives its path there.
    pub async fn download(self, repository: &Repository<'_>, file: &str) -> Result<PathBuf> {
        let Repository { owner, name } = *repository;
        let cache = Cache::new(&self.cache, owner, name);
        let path = format!("/{owner}/{name}/resolve/main/{file}");
        let own_file = file.to_owned();
        let downloaded = tokio::task::spawn_blocking(move || {
            let remote = Remote::find(&self.endpoint, self.token, path)?;
            cache.add(&own_file, &remote.commit, &remote.etag, |partial| {
                remote.complete(partial, &own_file)
            })
        });
        downloaded.await?.with_context(|| format!("cannot download {file} of {owner}/{name}"))
    }
}
