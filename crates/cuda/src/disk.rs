//! Compiled kernels on disk, shared by processes.
//!
//! An entry is a checksum and a cubin, in a file named by the hash of all that went into it. It is
//! written whole and then renamed. The cache is only ever a saving: no failure here is an error.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use xxhash_rust::xxh3::Xxh3;

use crate::config::CudaConfig;

const EXTENSION: &str = "hlocubin";

pub(crate) struct DiskCache {
    folder: PathBuf,
    most_bytes: u64,
}

/// Covers the key too, so that an entry under the wrong name counts as damaged.
fn checksum(key: u128, image: &[u8]) -> [u8; 16] {
    let mut hasher = Xxh3::new();
    hasher.update(&key.to_le_bytes());
    hasher.update(image);
    hasher.digest128().to_le_bytes()
}

fn default_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("HLOSTREAM_CACHE_DIR").or_else(|| Some(caches()?.join("hlostream")))
}

impl DiskCache {
    pub(crate) fn new(config: &CudaConfig) -> Option<Self> {
        let folder = config.cache_dir.clone().or_else(default_folder)?;
        (config.cache_bytes > 0).then_some(Self { folder, most_bytes: config.cache_bytes as u64 })
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.{EXTENSION}"))
    }

    pub(crate) fn get(&self, key: u128) -> Option<Vec<u8>> {
        let path = self.path(key);
        let entry = fs::read(&path).ok()?;
        let (sum, image) = entry.split_first_chunk()?;
        // The time of the last use decides what is evicted.
        let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        (*sum == checksum(key, image)).then(|| image.to_vec())
    }

    pub(crate) fn put(&self, key: u128, image: &[u8]) {
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&checksum(key, image))?;
            file.write_all(image)?;
            file.persist(self.path(key))?;
            evict(&self.folder, self.most_bytes)
        };
        if let Err(error) = write() {
            tracing::warn!("kernels are not cached in {}: {error}", self.folder.display());
        }
    }
}

/// Removes the entries that were used longest ago, until the rest fit.
fn evict(folder: &Path, most_bytes: u64) -> io::Result<()> {
    let entry = |entry: io::Result<fs::DirEntry>| {
        let path = entry.ok()?.path();
        let metadata =
            path.metadata().ok().filter(|_| path.extension() == Some(EXTENSION.as_ref()))?;
        Some((metadata.modified().ok()?, metadata.len(), path))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?.filter_map(entry).collect();
    entries.sort_unstable();
    let mut total_bytes = 0;
    for (_, bytes, path) in entries.iter().rev() {
        total_bytes += bytes;
        if total_bytes > most_bytes {
            // Another process may have removed it first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_and_misnamed_entries_are_misses() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache { folder: folder.path().join("new"), most_bytes: 1000 };
        cache.put(1, b"cubin");
        assert_eq!(cache.get(1).unwrap(), b"cubin");
        let entry = fs::read(cache.path(1)).unwrap();
        fs::write(cache.path(2), &entry).unwrap();
        assert_eq!(cache.get(2), None);
        for length in 0..entry.len() {
            fs::write(cache.path(1), &entry[..length]).unwrap();
            assert_eq!(cache.get(1), None);
        }
    }

    #[test]
    fn the_least_recently_used_entries_go_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache { folder: folder.path().to_owned(), most_bytes: 250 };
        let other = folder.path().join("notes.txt");
        fs::write(&other, [0; 1000]).unwrap();
        for key in [1, 2] {
            cache.put(key, &[0; 100]);
            fs::File::open(cache.path(key)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        cache.get(1).unwrap();
        cache.put(3, &[0; 100]);
        assert_eq!([1, 2, 3].map(|key| cache.path(key).exists()), [true, false, true]);
        assert!(other.exists());
    }
}
