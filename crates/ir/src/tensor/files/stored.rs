//! Checks and errors that every format shares.

use std::fs::File;
use std::io::{self};

use crate::error::{Error, Result, ensure, err};
use crate::tensor::Shape;

/// Tells damaged data from a refusal by the operating system.
pub(super) fn io_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => err!(InvalidData, "the file is truncated"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput
            if error.raw_os_error().is_none() =>
        {
            err!(InvalidData, "the file is corrupt: {error}")
        }
        _ => err!(Io, "{error}").caused_by(error),
    }
}

pub(super) fn file_length(file: &File) -> Result<u64> {
    Ok(file.metadata().map_err(io_error)?.len())
}

/// Refuses a header that describes other than the `stored` bytes of data that go with it.
pub(super) fn check_stored_bytes(shape: &Shape, stored: u64) -> Result<()> {
    shape.check_size()?;
    let needed = shape.size_bytes() as u64;
    let fault = if stored < needed { "truncated" } else { "corrupt" };
    ensure!(
        stored == needed,
        InvalidData,
        "the file is {fault}: {shape} takes {needed} bytes, but {stored} are stored"
    );
    Ok(())
}
