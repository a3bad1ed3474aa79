//! One tensor of an open file, and how its stored bytes become a row-major tensor.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{io_error, npz};
use crate::error::{Error, Result, ensure, err};
use crate::tensor::{Dims, ElementType, Literal, Shape, row_major_strides};

/// How much of a column-major tensor is held at a time while it is rearranged.
const CHUNK_BYTES: usize = 1 << 16;

/// A tensor in a [`TensorFile`](super::TensorFile), not yet read. It keeps its file open.
#[derive(Clone)]
pub struct TensorEntry {
    pub(super) path: Arc<Path>,
    pub(super) name: String,
    /// An error for a type that hlostream has no equivalent of.
    pub(super) layout: Result<Layout>,
    pub(super) source: Source,
}

/// What a header says about the data that goes with it.
#[derive(Clone)]
pub(super) struct Layout {
    pub shape: Shape,
    pub big_endian: bool,
    pub column_major: bool,
    /// The file says only that each element is one byte.
    pub untyped: bool,
}

#[derive(Clone)]
pub(super) enum Source {
    File { file: Arc<Mutex<File>>, offset: u64 },
    Archive { archive: Arc<Mutex<npz::Archive>>, member: usize, offset: u64 },
}

impl TensorEntry {
    /// The tensor's key. The one tensor of an `.npy` file has the empty name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The element type and dimensions. Fails if the stored type is not supported.
    pub fn shape(&self) -> Result<&Shape> {
        self.layout().map(|layout| &layout.shape)
    }

    /// The same tensor, taken to hold `element` if its file does not say what it holds.
    ///
    /// NumPy saves 8-bit floats and 4-bit integers as bytes of no type, which can be read only
    /// through this. Any other tensor keeps the type that its file records.
    #[must_use]
    pub fn with_default_element_type(&self, element: ElementType) -> Self {
        let mut entry = self.clone();
        if let Ok(layout) = &mut entry.layout
            && layout.untyped
            && super::npy::is_saved_untyped(element)
        {
            layout.shape = layout.shape.with_element(element);
            layout.untyped = false;
        }
        entry
    }

    /// Reads the tensor into host memory, blocking meanwhile.
    ///
    /// Fails if its type is not supported, its data is corrupt, or memory runs out.
    pub fn read(&self) -> Result<Literal> {
        let layout = self.layout()?;
        Literal::build(layout.shape.clone(), |bytes| self.fill(layout, bytes))
            .map_err(|error| self.placed(error))
    }

    /// Reads the tensor into `destination`, which is as long as its shape needs.
    pub(crate) fn read_into(&self, destination: &mut [u8]) -> Result<()> {
        self.fill(self.layout()?, destination).map_err(|error| self.placed(error))
    }

    fn layout(&self) -> Result<&Layout> {
        match &self.layout {
            Ok(layout) if layout.untyped => Err(self.placed(err!(
                Unsupported,
                "NumPy's 1-byte void type does not say which 8-bit float or 4-bit integer it holds"
            ))),
            Ok(layout) => Ok(layout),
            Err(error) => Err(self.placed(error.clone())),
        }
    }

    fn fill(&self, layout: &Layout, destination: &mut [u8]) -> Result<()> {
        let shape = &layout.shape;
        ensure!(
            destination.len() == shape.size_bytes(),
            Internal,
            "{shape} does not fill {} bytes",
            destination.len()
        );
        let mut decode = |reader: &mut dyn Read| layout.decode(reader, destination);
        match &self.source {
            Source::File { file, offset } => {
                let mut file = file.lock();
                file.seek(SeekFrom::Start(*offset))
                    .and_then(|_| decode(&mut *file))
                    .map_err(io_error)
            }
            Source::Archive { archive, member, offset } => {
                npz::read_member(&mut archive.lock(), *member, *offset, decode)
            }
        }
    }

    fn placed(&self, error: Error) -> Error {
        in_tensor(error, &self.name).at(self.path.display())
    }
}

/// Names the tensor, if it has a name, in front of the message.
pub(super) fn in_tensor(error: Error, name: &str) -> Error {
    if name.is_empty() { error } else { error.at(format_args!("tensor {name:?}")) }
}

impl fmt::Debug for TensorEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorEntry")
            .field("path", &self.path)
            .field("name", &self.name)
            .field("shape", &self.shape())
            .finish()
    }
}

impl Layout {
    /// Little-endian and row-major.
    pub fn plain(shape: Shape) -> Self {
        Self { shape, big_endian: false, column_major: false, untyped: false }
    }

    fn decode(&self, reader: &mut dyn Read, destination: &mut [u8]) -> io::Result<()> {
        if self.column_major && self.shape.rank() > 1 {
            read_column_major(reader, &self.shape, destination)?;
        } else {
            reader.read_exact(destination)?;
        }
        let element = self.shape.element_type();
        if self.big_endian {
            destination.chunks_exact_mut(element.real().size_bytes()).for_each(<[u8]>::reverse);
        }
        element.clear_spare_bits(destination);
        Ok(())
    }
}

/// Reads elements whose first index varies fastest into their row-major places.
fn read_column_major(
    reader: &mut dyn Read,
    shape: &Shape,
    destination: &mut [u8],
) -> io::Result<()> {
    let (dims, width) = (shape.dims(), shape.element_type().size_bytes());
    let strides = row_major_strides(dims);
    let mut index = Dims::from_elem(0, dims.len());
    let mut place = 0;
    let mut buffer = vec![0; CHUNK_BYTES];
    for start in (0..destination.len()).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..CHUNK_BYTES.min(destination.len() - start)];
        reader.read_exact(chunk)?;
        for element in chunk.chunks_exact(width) {
            destination[place * width..][..width].copy_from_slice(element);
            for axis in 0..dims.len() {
                index[axis] += 1;
                place += strides[axis];
                if index[axis] < dims[axis] {
                    break;
                }
                index[axis] = 0;
                place -= dims[axis] * strides[axis];
            }
        }
    }
    Ok(())
}
