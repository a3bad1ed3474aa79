//! Tensor files: safetensors (single or sharded), npy and npz.
//!
//! Opening a file reads its headers alone and checks them against its length, so that no size
//! which a header claims is allocated unless the data can be there. A tensor's bytes are read
//! later, straight into their destination.

mod archive;
mod entry;
mod folder;
mod keys;
mod narrowing;
mod npy;
mod npy_header;
mod npz;
mod safetensors;
mod slicing;
mod stored;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use entry::Listed;
pub use entry::TensorEntry;
pub use keys::argument_keys;
pub use narrowing::can_narrow;
use stored::io_error;

use crate::error::{Result, ensure, err};

// The formats are little-endian, or say otherwise, and tensors are copied to and from them as is.
const _: () = assert!(cfg!(target_endian = "little"), "tensor files need a little-endian target");

/// An open `.safetensors`, `.npz` or `.npy` file, or a sharded checkpoint.
///
/// Its methods block on the file system. To put a whole file on a device from async code, use
/// `Device::load`.
///
/// ```
/// # use hlostream_ir::tensor as hlostream;
/// use hlostream::{Literal, TensorFile};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let path = folder.path().join("model.safetensors");
/// let bias = Literal::from(vec![0.5f32, -0.5]);
/// TensorFile::write(&path, [("bias", &bias)])?;
///
/// let file = TensorFile::open(&path)?;
/// assert_eq!(file.get("bias").unwrap().read()?, bias);
/// # Ok::<(), hlostream_ir::error::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TensorFile {
    entries: Vec<TensorEntry>,
    /// Where the tensor of each name, or alias, is among the entries.
    positions: BTreeMap<String, usize>,
}

impl TensorFile {
    /// Reads the headers of the file at `path`, and none of its tensors.
    ///
    /// A name that ends in `.json` is the index of a sharded safetensors checkpoint; any other
    /// file is told by its first bytes. A folder stands for the one checkpoint in it. Fails if the
    /// file is unreadable, truncated or corrupt. A tensor of an unsupported type is an error only
    /// once it is used.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            let file = folder::checkpoint_in(path).map_err(|error| error.at(path.display()))?;
            return Self::open_file(&file);
        }
        Self::open_file(path)
    }

    fn open_file(path: &Path) -> Result<Self> {
        let Listed { entries, twins } = read_entries(path).map_err(|e| e.at(path.display()))?;
        let names = entries.iter().map(|entry| entry.name().to_owned());
        let mut positions = BTreeMap::from_iter(names.zip(0..));
        for (alias, stored) in twins {
            if let Some(&position) = positions.get(&stored) {
                positions.entry(alias).or_insert(position);
            }
        }
        Ok(Self { positions, entries })
    }

    /// The tensors, in the order in which they are stored.
    pub fn entries(&self) -> &[TensorEntry] {
        &self.entries
    }

    /// The other names of tied weights, which safetensors stores once, each with its tensor.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &TensorEntry)> {
        let all = self.positions.iter().map(|(name, &at)| (name.as_str(), &self.entries[at]));
        all.filter(|(name, entry)| *name != entry.name())
    }

    /// The tensor of this name or [alias](Self::aliases).
    pub fn get(&self, name: &str) -> Option<&TensorEntry> {
        self.positions.get(name).map(|&position| &self.entries[position])
    }
}

fn read_entries(path: &Path) -> Result<Listed> {
    let mut file = File::open(path).map_err(io_error)?;
    if path.extension().is_some_and(|extension| extension == "json") {
        return safetensors::read_sharded_entries(path, file);
    }
    ensure!(
        file.stream_position().is_ok(),
        Unsupported,
        "tensors are read out of order, so they must be in a file, not a pipe"
    );
    let mut start = Vec::new();
    (&file).take(9).read_to_end(&mut start).map_err(io_error)?;
    file.rewind().map_err(io_error)?;
    match start.as_slice() {
        start if start.starts_with(npy::MAGIC) => npy::read_entries(path, file).map(Listed::from),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
            npz::read_entries(path, file).map(Listed::from)
        }
        [_, _, _, _, _, _, _, _, b'{'] => safetensors::read_entries(path, file),
        [] => Err(err!(InvalidData, "the file is empty")),
        _ => Err(err!(InvalidData, "not a safetensors, npz or npy file")),
    }
}
