//! How a program fails with a message of its own.

use super::print::brief;
use super::{BinaryOp, GraphBuilder, Op, UnaryOp, ValueId};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::tensor::{Dims, ElementType, Literal};

/// The custom call that spells [`GraphBuilder::require`] in StableHLO.
pub const REQUIRE_TARGET: &str = "hlostream.require";

impl GraphBuilder {
    /// Fails the execution unless `condition` is true everywhere. The failure is in a branch, so a
    /// run that passes never meets the host.
    pub fn require(&mut self, condition: ValueId, message: &str, values: &[ValueId]) -> Result<()> {
        let shape = self.shape(condition);
        let is_boolean = shape.element_type() == ElementType::Bool;
        ensure!(is_boolean, InvalidProgram, "expected a condition of i1, found {shape}");

        let axes: Dims = (0..shape.rank()).collect();
        let mut is_broken = self.value(Op::Unary(UnaryOp::Not), &[condition])?;
        if !axes.is_empty() {
            is_broken = self.reduce_from_zero(BinaryOp::Or, is_broken, &axes)?;
        }
        let branch = self.convert(is_broken, ElementType::I32)?;

        self.open_block();
        let passing = self.close_block(Vec::new());
        self.open_block();
        self.push(Op::Fail { message: message.into() }, values, Vec::new())?;
        let failing = self.close_block(Vec::new());
        self.push(Op::Case, &[branch], vec![passing, failing]).map(drop)
    }
}

/// The error of an [`Op::Fail`] whose operands have these values.
pub fn failure(message: &str, values: &[Literal]) -> Error {
    let mut pieces = message.splitn(values.len() + 1, "{}");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for (value, piece) in values.iter().zip(pieces) {
        text += &brief(value);
        text += piece;
    }
    Error::new(ErrorKind::CheckFailed, text)
}
