//! The timeline of `run --trace`, which is written however the run ends.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hlostream::{Profile, ShardedToken};

use super::profile;

/// How long a cancelled run is given to end and add its last steps.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Trace {
    pub timeline: Profile,
    /// Set from the launch until it is written.
    due: Option<(PathBuf, ShardedToken)>,
}

impl Trace {
    pub fn follow(&mut self, path: &Path, token: ShardedToken) {
        self.due = Some((path.to_owned(), token));
    }

    pub async fn write(&mut self) -> Result<()> {
        let Some((path, token)) = self.due.take() else { return Ok(()) };
        let _ = tokio::time::timeout(PATIENCE, token).await;
        profile::write_trace(&self.timeline, &path).with_context(|| path.display().to_string())
    }
}
