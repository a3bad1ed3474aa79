//! Constant tensors. Large ones become resources, which keep the memory that the file was read into.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hlostream_ir::error::Result;
use hlostream_ir::tensor::{ElementType, Literal, Shape};
use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};

use super::Reader;
use super::cursor::Cursor;
use crate::attribute::{AttributeValue, TensorAttribute, TensorContents};
use crate::types::{SYMBOLIC, Type};

/// Anything up to this size is copied. That covers the largest table of devices, which ops read as
/// an attribute and so cannot be a resource.
const MOST_COPIED_BYTES: usize = 64 << 10;

/// What the allocator gives any other constant.
const ALIGNMENT: usize = 16;

impl Reader<'_> {
    /// A type, and its elements.
    pub(super) fn dense(&mut self, data: &mut Cursor) -> Result<AttributeValue> {
        self.tensor_attribute(data, |reader, shape, data| reader.contents(shape, data.blob()?))
    }

    /// A type, and the index of the resource that has its elements.
    pub(super) fn dense_resource(&mut self, data: &mut Cursor) -> Result<AttributeValue> {
        self.tensor_attribute(data, |reader, _, data| {
            let resource = data.pick(&reader.container.resources, "resource")?;
            Ok(TensorContents::Resource(match resource.data {
                Some(bytes) => reader.large_constants.add(bytes.range()),
                None => resource.name.clone(),
            }))
        })
    }

    fn tensor_attribute(
        &mut self,
        data: &mut Cursor,
        contents: impl FnOnce(&mut Self, &Shape, &mut Cursor) -> Result<TensorContents>,
    ) -> Result<AttributeValue> {
        match self.value_type(data)? {
            Type::Tensor(shape) if !shape.dims().contains(&SYMBOLIC) => {
                let contents = contents(self, &shape, data)?;
                Ok(AttributeValue::Tensor(TensorAttribute { shape, contents }.into()))
            }
            Type::Unsupported(_) => Ok(AttributeValue::Opaque),
            _ => Err(data.corrupt("a constant needs a tensor type of known size")),
        }
    }

    fn contents(&mut self, shape: &Shape, blob: Cursor) -> Result<TensorContents> {
        let element = shape.element_type();
        let bytes = blob.rest();
        let count = shape.element_count();
        // Booleans are packed eight to a byte, and a splat of them has all its bits alike.
        let is_packed = element == ElementType::Bool
            && bytes.len() == count.div_ceil(8)
            && !matches!(bytes, [0x00 | 0xff])
            && count > 1;
        if is_packed {
            TensorContents::of_bits(shape, bytes)
        } else if bytes.len() == element.size_bytes() {
            copy(Shape::scalar(element), bytes).map(TensorContents::Splat)
        } else if bytes.len() != shape.size_bytes() {
            let needed = shape.size_bytes();
            let found = bytes.len();
            Err(blob.corrupt(format_args!("{shape} takes {needed} bytes, but has {found}")))
        } else if bytes.len() <= MOST_COPIED_BYTES || element.bits() < 8 {
            copy(shape.clone(), bytes).map(TensorContents::Elements)
        } else {
            Ok(TensorContents::Resource(self.large_constants.add(blob.range())))
        }
    }
}

fn copy(shape: Shape, bytes: &[u8]) -> Result<Literal> {
    let element = shape.element_type();
    Literal::build(shape, |elements| {
        elements.copy_from_slice(bytes);
        element.clear_spare_bits(elements);
        Ok(())
    })
}

/// Where each large constant starts and ends in the artifact. No two overlap.
#[derive(Default)]
pub(super) struct LargeConstants(BTreeMap<usize, usize>);

fn resource_name(start: usize) -> SmolStr {
    format_smolstr!("the constant at byte {start}")
}

impl LargeConstants {
    /// Gives the name of the resource that will hold these bytes.
    fn add(&mut self, range: Range<usize>) -> SmolStr {
        self.0.insert(range.start, range.end);
        resource_name(range.start)
    }

    /// The resources, from a file in which the artifact begins at `origin`.
    ///
    /// Bytecode does not align its constants. Nothing else in the file is needed any more, so in an
    /// owned one they slide toward the front, each to the first aligned place that is free.
    pub(super) fn take(
        self,
        mut file: Cow<[u8]>,
        origin: usize,
    ) -> Result<FxHashMap<SmolStr, Literal>> {
        let mut resources = FxHashMap::default();
        let mut moved = Vec::new();
        let mut used = 0usize;
        for (start, end) in self.0 {
            let from = origin + start..origin + end;
            let to = used.next_multiple_of(ALIGNMENT);
            if let Cow::Owned(file) = &mut file
                && to <= from.start
            {
                used = to + from.len();
                file.copy_within(from, to);
                moved.push((resource_name(start), to..used));
            } else {
                let copied = Literal::from_bytes(bytes_shape(&from), &file[from])?;
                resources.insert(resource_name(start), copied);
            }
        }

        if let Cow::Owned(mut file) = file {
            file.truncate(used);
            file.shrink_to_fit();
            let whole = Arc::new(file);
            for (name, range) in moved {
                let shape = bytes_shape(&range);
                let part = Arc::new(FileRange { whole: whole.clone(), range });
                resources.insert(name, Literal::from_owner(shape, part)?);
            }
        }
        Ok(resources)
    }
}

fn bytes_shape(range: &Range<usize>) -> Shape {
    Shape::new(ElementType::U8, [range.len()])
}

struct FileRange {
    whole: Arc<Vec<u8>>,
    range: Range<usize>,
}

impl AsRef<[u8]> for FileRange {
    fn as_ref(&self) -> &[u8] {
        &self.whole[self.range.clone()]
    }
}
