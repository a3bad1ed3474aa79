//! The front end's tests. Those that are about one program's text are under `tests/programs`.

mod artifacts;
mod assembled;
mod files;
mod input;
mod interface;

use super::{ParsedProgram, fuzz};
use crate::config::Limits;
use crate::error::Result;
use crate::ir::Module;

/// Imports `entry`, with 3 for each symbolic dimension.
fn import_entry(text: impl AsRef<[u8]>, entry: &str) -> Result<Module> {
    let limits = Limits::default();
    fuzz::import(&ParsedProgram::parse(text.as_ref(), "test.mlir", &limits)?, entry, &limits)
}

fn import(text: impl AsRef<[u8]>) -> Result<Module> {
    import_entry(text, "main")
}
