//! The integers and byte strings that bytecode is made of, read with every bound checked.

use std::fmt::Display;
use std::ops::Range;

use hlostream_ir::error::{Error, Result, err};

/// Reads one part of an artifact. Offsets count from the artifact's first byte, as alignments do.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'b> {
    /// The artifact, up to the end of this part.
    bytes: &'b [u8],
    offset: usize,
}

impl<'b> Cursor<'b> {
    pub(super) fn new(artifact: &'b [u8]) -> Self {
        Self { bytes: artifact, offset: 0 }
    }

    pub(super) fn rest(&self) -> &'b [u8] {
        &self.bytes[self.offset..]
    }

    /// Where the rest lies in the artifact.
    pub(super) fn range(&self) -> Range<usize> {
        self.offset..self.bytes.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest().is_empty()
    }

    #[cold]
    pub(super) fn corrupt(&self, fault: impl Display) -> Error {
        let offset = self.offset;
        err!(InvalidProgram, "the artifact is truncated or corrupt at byte {offset}: {fault}")
    }

    /// Passes `length` bytes, and gives a cursor over them.
    pub(super) fn part(&mut self, length: usize) -> Result<Self> {
        let left = self.rest().len();
        if length > left {
            return Err(
                self.corrupt(format_args!("{length} bytes are needed, and {left} are left"))
            );
        }
        let part = Self { bytes: &self.bytes[..self.offset + length], offset: self.offset };
        self.offset += length;
        Ok(part)
    }

    /// A length, and that many bytes.
    pub(super) fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.part(length)
    }

    /// The bytes before the next zero, which is passed too.
    pub(super) fn until_zero(&mut self) -> Result<&'b [u8]> {
        let length =
            memchr::memchr(0, self.rest()).ok_or_else(|| self.corrupt("text never ends"))?;
        Ok(&self.part(length + 1)?.rest()[..length])
    }

    pub(super) fn align(&mut self, alignment: usize) -> Result<()> {
        if !alignment.is_power_of_two() {
            return Err(self.corrupt(format_args!("{alignment} is not an alignment")));
        }
        self.part(self.offset.wrapping_neg() % alignment).map(drop)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.part(1)?.rest()[0])
    }

    /// An integer whose first byte has a trailing zero bit for each byte that follows.
    pub(super) fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros() as usize;
        let mut following = [0; 8];
        following[..more].copy_from_slice(self.part(more)?.rest());
        let following = u64::from_le_bytes(following);
        Ok(if first == 0 { following } else { (following << 8 | u64::from(first)) >> (more + 1) })
    }

    /// An integer with its sign in the lowest bit.
    pub(super) fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    pub(super) fn index(&mut self) -> Result<usize> {
        Ok(usize::try_from(self.unsigned()?).unwrap_or(usize::MAX))
    }

    /// An integer, and the flag in its lowest bit.
    pub(super) fn flagged(&mut self) -> Result<(usize, bool)> {
        let packed = self.index()?;
        Ok((packed >> 1, packed & 1 == 1))
    }

    /// An index, as the entry that it picks from a table of `what`s.
    pub(super) fn pick<'t, T>(&mut self, table: &'t [T], what: &str) -> Result<&'t T> {
        let index = self.index()?;
        self.look_up(table, index, what)
    }

    pub(super) fn look_up<'t, T>(&self, table: &'t [T], index: usize, what: &str) -> Result<&'t T> {
        table.get(index).ok_or_else(|| self.corrupt(format_args!("there is no {what} {index}")))
    }

    /// A count, and that many items. Each must take a byte, which bounds the count.
    pub(super) fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        let count = self.index()?;
        (0..count).map(|_| item(self)).collect()
    }
}
