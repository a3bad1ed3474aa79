//! Makes each constant no longer than its readers need. Loading a longer one costs time, and on
//! some processors lowers the clock.

use super::function::{MachineFunction, MachineOp, Provenance};
use super::types::Class;

pub(super) fn shorten_constants(function: &mut MachineFunction) {
    let mut needed = vec![2; function.values.len()];
    for instruction in &function.code {
        let lanes = match instruction.op {
            MachineOp::Lane(vector, _) => vector.lanes,
            MachineOp::UpperHalf => 2 * instruction.ty.lanes,
            _ => instruction.ty.lanes,
        };
        for value in instruction.reads() {
            needed[value.index()] = lanes.max(needed[value.index()]);
        }
    }
    for (definition, needed) in function.values.iter_mut().zip(needed) {
        let is_constant =
            matches!(definition.origin, Provenance::Constant(_) | Provenance::Ramp(_));
        if is_constant && definition.ty.class != Class::Address {
            definition.ty.lanes = definition.ty.lanes.min(needed);
        }
    }
}
