//! Reading a box out of a stored tensor, and passing over the rest.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;

/// Shorter runs are read through a buffer, since a system call for each would cost more than
/// reading what lies between them.
const SHORTEST_UNBUFFERED_BYTES: usize = 256;
const BUFFER_BYTES: usize = 1 << 16;

/// A reader that can pass over bytes.
pub(super) trait Skip: Read {
    fn skip(&mut self, bytes: usize) -> io::Result<()>;
}

/// A reader of `file` that suits runs of this length.
pub(super) fn file_reader(file: &File, run_bytes: usize) -> BufReader<&File> {
    let capacity = if run_bytes < SHORTEST_UNBUFFERED_BYTES { BUFFER_BYTES } else { 1 };
    BufReader::with_capacity(capacity, file)
}

impl Skip for BufReader<&File> {
    fn skip(&mut self, bytes: usize) -> io::Result<()> {
        self.seek_relative(bytes as i64)
    }
}

impl Skip for &mut dyn Read {
    fn skip(&mut self, bytes: usize) -> io::Result<()> {
        let skipped = io::copy(&mut self.take(bytes as u64), &mut io::sink())?;
        if skipped < bytes as u64 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}

/// Reads only some rising `runs` of another reader.
pub(super) struct RunReader<R, I> {
    inner: R,
    runs: I,
    /// What is left of the current run. It starts where `inner` is.
    rest: Range<usize>,
}

impl<R: Skip, I: Iterator<Item = Range<usize>>> RunReader<R, I> {
    pub(super) fn new(inner: R, runs: I) -> Self {
        Self { inner, runs, rest: 0..0 }
    }

    /// Passes over all that is left of the `length` bytes of the other reader.
    pub(super) fn skip_to(mut self, length: usize) -> io::Result<()> {
        self.inner.skip(length - self.rest.start)
    }
}

impl<R: Skip, I: Iterator<Item = Range<usize>>> Read for RunReader<R, I> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() {
            let Some(next) = self.runs.next() else { return Ok(0) };
            self.inner.skip(next.start - self.rest.start)?;
            self.rest = next;
        }
        let wanted = into.len().min(self.rest.len());
        let count = self.inner.read(&mut into[..wanted])?;
        self.rest.start += count;
        Ok(count)
    }
}
