//! Writing a tensor file so that it appears whole or not at all.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::stored::io_error;
use super::{TensorFile, npy, npz, safetensors};
use crate::error::{Result, ensure, err};
use crate::tensor::Literal;

impl TensorFile {
    /// Writes named tensors in the format that `path` ends in: `.safetensors`, `.npz`, or `.npy`
    /// for a single tensor, whose name is not kept.
    ///
    /// The file appears in one step. After a failure nothing is left behind, and a file that was
    /// at `path` is unchanged. A file that is replaced keeps its permissions, and a symbolic link is
    /// followed. Fails if a name is repeated or the format cannot hold a type.
    pub fn write<'a, N: AsRef<str>>(
        path: impl AsRef<Path>,
        tensors: impl IntoIterator<Item = (N, &'a Literal)>,
    ) -> Result<()> {
        let path = path.as_ref();
        let owned = Vec::from_iter(tensors);
        let tensors = Vec::from_iter(owned.iter().map(|(name, tensor)| (name.as_ref(), *tensor)));
        write_by_extension(path, &tensors).map_err(|error| error.at(path.display()))
    }
}

fn write_by_extension(path: &Path, tensors: &[(&str, &Literal)]) -> Result<()> {
    let mut names = HashSet::new();
    for (name, _) in tensors {
        ensure!(names.insert(name), InvalidArgument, "two tensors are named {name:?}");
    }
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    match (extension.to_str(), tensors) {
        (Some("safetensors"), _) => replace(path, |file| safetensors::write(file, tensors)),
        (Some("npz"), _) => replace(path, |file| npz::write(file, tensors).map_err(io_error)),
        (Some("npy"), [(_, only)]) => {
            replace(path, |file| npy::write(file, only).map_err(io_error))
        }
        (Some("npy"), _) => {
            Err(err!(InvalidArgument, "an .npy file holds one tensor, not {}", tensors.len()))
        }
        _ => Err(err!(InvalidArgument, "the name must end in .npz, .safetensors or .npy")),
    }
}

/// Writes a temporary file beside the one that `path` leads to, and renames it once it is complete.
/// It takes the permissions of a file that it replaces before it holds any data.
fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let path = follow_links(path)?;
    let replaced = fs::metadata(&path).ok();
    ensure!(
        replaced.as_ref().is_none_or(Metadata::is_file),
        InvalidArgument,
        "only a regular file can be replaced"
    );
    let temporary = tempfile::Builder::new()
        .make_in(path.parent().unwrap_or(&path), |name| create_like(name, replaced.as_ref()))
        .map_err(io_error)?;
    let mut writer = BufWriter::new(temporary.as_file());
    write(&mut writer)?;
    writer.flush().map_err(io_error)?;
    drop(writer);
    temporary.as_file().sync_data().map_err(io_error)?;
    temporary.persist(path).map_err(|failure| io_error(failure.error))?;
    Ok(())
}

/// Where a chain of symbolic links ends. There need not be a file there yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    // As many as Linux follows.
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..=MOST_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path = path.with_file_name("").join(target);
    }
    Err(err!(Io, "too many levels of symbolic links"))
}

/// A new file with the permissions of `model`, or else those of any new file. The default for a
/// temporary one would be private to its owner.
fn create_like(path: &Path, model: Option<&Metadata>) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create_new(true);
    let Some(model) = model else { return options.open(path) };
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.open(path)?;
    // Only a privileged process may give a file away, and some file systems have no permissions. If
    // either fails, the file is at worst more private than it was.
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let _ = fchown(&file, Some(model.uid()), None);
        if fchown(&file, None, Some(model.gid())).is_err() {
            return Ok(file);
        }
    }
    let _ = file.set_permissions(model.permissions());
    Ok(file)
}
