//! The little of FlatBuffers that an export needs, with every offset checked.
//!
//! The `flatbuffers` crate reads tables only through `unsafe` calls, which generated code wraps.

use std::ops::Range;

/// A table. Its methods give `None` where the file is too short, or an offset leads out of it.
#[derive(Clone, Copy)]
pub(super) struct FlatTable<'b> {
    file: &'b [u8],
    start: usize,
    /// Where each field is, counted from `start`; 0 for one that is absent.
    fields: &'b [[u8; 2]],
}

const OFFSET_BYTES: usize = 4;

fn bytes_at<const N: usize>(file: &[u8], place: usize) -> Option<[u8; N]> {
    file.get(place..)?.first_chunk().copied()
}

/// Where the offset that is stored at `place` leads.
fn follow(file: &[u8], place: usize) -> Option<usize> {
    place.checked_add(u32::from_le_bytes(bytes_at(file, place)?) as usize)
}

/// The bytes of the items of the vector whose offset is stored at `place`.
fn vector_at(file: &[u8], place: usize, item_bytes: usize) -> Option<Range<usize>> {
    let header = follow(file, place)?;
    let length = u32::from_le_bytes(bytes_at(file, header)?) as usize;
    let start = header + OFFSET_BYTES;
    let end = start.checked_add(length.checked_mul(item_bytes)?)?;
    (end <= file.len()).then_some(start..end)
}

impl<'b> FlatTable<'b> {
    pub(super) fn root(file: &'b [u8]) -> Option<Self> {
        Self::at(file, 0)
    }

    /// The table whose offset is stored at `place`.
    fn at(file: &'b [u8], place: usize) -> Option<Self> {
        // The list of fields begins with its own size and the table's.
        const SIZES_BYTES: usize = 4;
        let start = follow(file, place)?;
        let distance = i32::from_le_bytes(bytes_at(file, start)?);
        let list = start.checked_sub_signed(distance as isize)?;
        let list_bytes = usize::from(u16::from_le_bytes(bytes_at(file, list)?));
        let (fields, _) = file.get(list + SIZES_BYTES..list + list_bytes)?.as_chunks();
        Some(Self { file, start, fields })
    }

    fn place(&self, field: usize) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.fields.get(field)?);
        (offset != 0).then_some(self.start + usize::from(offset))
    }

    pub(super) fn has(&self, field: usize) -> bool {
        self.place(field).is_some()
    }

    /// The bytes of a number, which is 0 if absent.
    pub(super) fn number<const N: usize>(&self, field: usize) -> Option<[u8; N]> {
        self.place(field).map_or(Some([0; N]), |place| bytes_at(self.file, place))
    }

    pub(super) fn table(&self, field: usize) -> Option<Self> {
        Self::at(self.file, self.place(field)?)
    }

    /// Where the items of a vector lie in the file. An absent one is empty.
    pub(super) fn vector(&self, field: usize, item_bytes: usize) -> Option<Range<usize>> {
        self.place(field).map_or(Some(0..0), |place| vector_at(self.file, place, item_bytes))
    }

    pub(super) fn tables(&self, field: usize) -> Option<Vec<Self>> {
        let places = self.vector(field, OFFSET_BYTES)?.step_by(OFFSET_BYTES);
        places.map(|place| Self::at(self.file, place)).collect()
    }

    pub(super) fn strings(&self, field: usize) -> Option<Vec<&'b [u8]>> {
        let places = self.vector(field, OFFSET_BYTES)?.step_by(OFFSET_BYTES);
        places.map(|place| Some(&self.file[vector_at(self.file, place, 1)?])).collect()
    }
}
