//! Files from the Hugging Face Hub, kept in the cache that its other clients use.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hf_hub::HFClient;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};

/// A model's repository.
pub struct Repository<'a> {
    pub owner: &'a str,
    pub name: &'a str,
}

impl Repository<'_> {
    /// The path of `file` if it is in the cache. This does not use the network.
    pub async fn cached(&self, file: &str) -> Option<PathBuf> {
        let repository = HFClient::new().ok()?.model(self.owner, self.name);
        repository.download_file().filename(file).local_files_only(true).send().await.ok()
    }

    /// The path of `file`, which is downloaded unless it is in the cache.
    pub async fn fetch(&self, file: &str) -> Result<PathBuf> {
        if let Some(cached) = self.cached(file).await {
            return Ok(cached);
        }
        let Self { owner, name } = *self;
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
        let bar = ProgressBar::no_length().with_style(style).with_message(file.to_owned());
        let repository = HFClient::new()?.model(owner, name);
        let downloaded = repository.download_file().filename(file).progress(Bar(bar)).send();
        downloaded.await.with_context(|| format!("cannot download {file} of {owner}/{name}"))
    }
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
