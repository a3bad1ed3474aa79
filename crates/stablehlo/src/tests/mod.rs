//! The front end's tests. Those that are about one program's text are under `tests/programs`.

mod artifacts;
mod assembled;
mod files;
mod input;
mod interface;

use std::sync::LazyLock;

use hlostream_ir::error::Result;
use hlostream_ir::{Limits, Module};

use super::{ParsedProgram, fuzz};

fn default_limits() -> Limits {
    static DEFAULT: LazyLock<Limits> = LazyLock::new(|| {
        let settings: toml::Table =
            include_str!("../../../../config/default.toml").parse().unwrap();
        settings["limits"].clone().try_into().unwrap()
    });
    DEFAULT.clone()
}

/// Panics unless each function is refused, or gives a module that prints and evaluates.
fn check_program(bytes: &[u8]) {
    for Module { graph, .. } in fuzz::quick_modules(bytes, &default_limits()) {
        hlostream_linalg::evaluate(&graph, &fuzz::arguments(&graph)).unwrap();
    }
}

/// Imports `entry`, with 3 for each symbolic dimension.
fn import_entry(text: impl AsRef<[u8]>, entry: &str) -> Result<Module> {
    let limits = default_limits();
    fuzz::import(&ParsedProgram::parse(text.as_ref(), "test.mlir", &limits)?, entry, &limits)
}

fn import(text: impl AsRef<[u8]>) -> Result<Module> {
    import_entry(text, "main")
}
