//! A repository's folder in the cache.
//!
//! `blobs/ETAG` holds the bytes of a file, `snapshots/COMMIT/FILE` links to them, and `refs/main`
//! names the latest commit.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, owner: &str, name: &str) -> Self {
        let repository = format!("models--{owner}--{name}");
        Self { folder: root.join(&repository), locks: root.join(".locks").join(repository) }
    }

    pub fn find(&self, file: &str) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(self.snapshot(commit.trim()).join(file)).filter(|path| path.is_file())
    }

    /// Adds a version of `file`. Unless its bytes are here already, `complete` appends those that
    /// are missing to what an earlier attempt left.
    pub fn add(
        &self,
        file: &str,
        commit: &str,
        etag: &str,
        complete: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<PathBuf> {
        let blobs = self.folder.join("blobs");
        let refs = self.folder.join("refs");
        let snapshot = self.snapshot(commit);
        for folder in [&self.locks, &blobs, &refs, &snapshot] {
            fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        }

        // Another process may be downloading the same file.
        let lock = File::create(self.locks.join(format!("{etag}.lock")))?;
        lock.lock()?;

        let blob = blobs.join(etag);
        if !blob.is_file() {
            let partial = blobs.join(format!("{etag}.incomplete"));
            complete(&mut File::options().create(true).append(true).open(&partial)?)?;
            fs::rename(partial, &blob)?;
        }

        let path = snapshot.join(file);
        if !path.is_file() {
            link(&blob, etag, &path).with_context(|| path.display().to_string())?;
        }
        fs::write(refs.join("main"), commit)?;
        Ok(path)
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }
}

#[cfg(unix)]
fn link(_blob: &Path, etag: &str, path: &Path) -> io::Result<()> {
    if path.is_symlink() {
        fs::remove_file(path)?;
    }
    std::os::unix::fs::symlink(format!("../../blobs/{etag}"), path)
}

/// On Windows a symbolic link takes a privilege.
#[cfg(not(unix))]
fn link(blob: &Path, _etag: &str, path: &Path) -> io::Result<()> {
    fs::hard_link(blob, path)
}
