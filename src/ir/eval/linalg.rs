//! Batches of factorisations and solves, one member after another.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};

use super::storage::{Elements, OutputBytes};
use crate::error::{Result, err};
use crate::ir::Linalg;
use crate::ir::linalg::{BatchMember, Solver};
use crate::pool;

pub(super) fn apply(op: Linalg, operands: &[Elements], outputs: &mut [OutputBytes]) -> Result<()> {
    let solver = Solver::new(op, &Vec::from_iter(operands.iter().map(|operand| operand.shape)));
    let bytes = solver.workspace_bytes();
    let mut workspace = MemBuffer::try_new(StackReq::new::<u8>(bytes))
        .map_err(|_| err!(OutOfMemory, "no host memory for {bytes} bytes to factorise a matrix"))?;
    for index in 0..solver.members() {
        let part = |length: usize| {
            let each = length / solver.members();
            index * each..(index + 1) * each
        };
        let mut member = BatchMember::default();
        for (bytes, operand) in member.operands.iter_mut().zip(operands) {
            *bytes = &operand.bytes[part(operand.bytes.len())];
        }
        for (bytes, output) in member.results.iter_mut().zip(outputs.iter_mut()) {
            let part = part(output.shape.size_bytes());
            *bytes = &mut output.bytes_mut()[part];
        }
        solver.run(&mut member, MemStack::new(&mut workspace));
        pool::checkpoint()?;
    }
    Ok(())
}
