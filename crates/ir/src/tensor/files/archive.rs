//! Reads the members of a zip archive.

use std::fs::File;
use std::io::{self, BufReader, Read};

use zip::ZipArchive;
use zip::result::ZipError;

use super::stored::io_error;
use crate::error::{Error, Result, ensure, err};

pub(super) type Archive = ZipArchive<BufReader<File>>;

/// Gives `decode` a member's bytes from `offset` on, then checks the member's checksum.
pub(super) fn read_member(
    archive: &mut Archive,
    member: usize,
    offset: u64,
    decode: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> Result<()> {
    let mut member = archive.by_index(member).map_err(zip_error)?;
    io::copy(&mut member.by_ref().take(offset), &mut io::sink()).map_err(io_error)?;
    decode(&mut member).map_err(io_error)?;
    // The checksum is compared on reaching the end.
    let surplus = member.read(&mut [0]).map_err(io_error)?;
    ensure!(surplus == 0, InvalidData, "the file is corrupt: data goes on past the tensor");
    Ok(())
}

pub(super) fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => io_error(error),
        ZipError::InvalidArchive(_) => {
            err!(InvalidData, "the file is truncated or corrupt: {error}")
        }
        _ => err!(Unsupported, "{error}"),
    }
}
