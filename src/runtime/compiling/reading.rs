//! The one place that knows which front ends there are.

use std::borrow::Cow;

use hlostream_stablehlo::ParsedProgram;

use crate::config::Limits;
use crate::error::Result;
use crate::ir::front_end::FrontEnd;

/// Reads the bytes of a file, which errors call `name`.
pub(super) fn parse(bytes: Cow<[u8]>, name: &str, limits: &Limits) -> Result<Box<dyn FrontEnd>> {
    Ok(Box::new(ParsedProgram::parse(bytes, name, limits)?))
}
