//! NumPy's `.npz`: a zip archive, compressed or not, with an `.npy` member for each array.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::archive::{Archive, zip_error};
use super::entry::{StoredAt, TensorEntry, in_tensor};
use super::npy;
use super::stored::file_length;
use crate::error::{Result, ensure};
use crate::tensor::Literal;

/// No deflate stream expands further: two bits can stand for at most 258 bytes.
const MOST_EXPANSION: u64 = 1032;

pub(super) fn read_entries(path: &Path, file: File) -> Result<Vec<TensorEntry>> {
    let length = file_length(&file)?;
    let shared = Arc::new(Mutex::new(ZipArchive::new(BufReader::new(file)).map_err(zip_error)?));
    let mut archive = shared.lock();
    let path = Arc::<Path>::from(path);
    let mut entries = Vec::new();
    for member in 0..archive.len() {
        let name = archive.name_for_index(member).and_then(|name| name.strip_suffix(".npy"));
        let Some(name) = name.filter(|name| !is_from_finder(name)).map(str::to_owned) else {
            continue;
        };
        let npy::NpyHeader { layout, data_offset } =
            read_header(&mut archive, member, length).map_err(|error| in_tensor(error, &name))?;
        let source = StoredAt::Archive { archive: shared.clone(), member, offset: data_offset };
        entries.push(TensorEntry { path: path.clone(), name, layout, source });
    }
    ensure!(
        archive.is_empty() || !entries.is_empty(),
        Unsupported,
        "this zip archive holds no NumPy arrays; if it is a PyTorch checkpoint, save it with \
         safetensors.torch.save_file"
    );
    Ok(entries)
}

/// The archives that macOS makes have a member of metadata for each file, with the same ending.
fn is_from_finder(name: &str) -> bool {
    name.starts_with("__MACOSX/")
        || name.rsplit('/').next().is_some_and(|file| file.starts_with("._"))
}

fn read_header(archive: &mut Archive, member: usize, archive_bytes: u64) -> Result<npy::NpyHeader> {
    let mut member = archive.by_index(member).map_err(zip_error)?;
    let size = member.size();
    let expansion = match member.compression() {
        CompressionMethod::Stored => 1,
        _ => MOST_EXPANSION,
    };
    ensure!(
        size / expansion <= member.compressed_size().min(archive_bytes),
        InvalidData,
        "the file is corrupt: it claims {size} bytes, more than it can hold"
    );
    npy::NpyHeader::read(&mut member, size)
}

pub(super) fn write(writer: impl Write + Seek, tensors: &[(&str, &Literal)]) -> io::Result<()> {
    // Like NumPy, always leave room for sizes past 4 GiB.
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive =
        ZipWriter::new(FirstFailure { inner: writer, has_failed: false, position: 0 });
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut archive, tensor)?;
    }
    archive.finish()?;
    Ok(())
}

/// Passes writes on until one fails, and discards those that follow.
///
/// A `ZipWriter` that is dropped after a failure tries to finish its archive, and prints to standard
/// error if that fails too.
struct FirstFailure<W> {
    inner: W,
    has_failed: bool,
    position: u64,
}

impl<W> FirstFailure<W> {
    fn note<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        let is_final = |error: &io::Error| error.kind() != io::ErrorKind::Interrupted;
        self.has_failed = outcome.as_ref().is_err_and(is_final);
        outcome
    }
}

impl<W: Write> Write for FirstFailure<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut written = bytes.len();
        if !self.has_failed {
            let outcome = self.inner.write(bytes);
            written = self.note(outcome)?;
        }
        self.position += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.has_failed {
            return Ok(());
        }
        let outcome = self.inner.flush();
        self.note(outcome)
    }
}

impl<W: Seek> Seek for FirstFailure<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        if !self.has_failed {
            let outcome = self.inner.seek(to);
            self.position = self.note(outcome)?;
        } else if let SeekFrom::Start(position) = to {
            self.position = position;
        }
        Ok(self.position)
    }
}
