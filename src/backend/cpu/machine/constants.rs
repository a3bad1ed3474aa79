//! Makes each constant no longer than its readers need. Loading a longer one costs time, and on
//! some processors lowers the clock.

use super::function::{Function, Op, Origin};
use super::types::Class;

pub(super) fn shorten_constants(function: &mut Function) {
    let mut needed = vec![2; function.values.len()];
    for instruction in &function.code {
        let lanes = match instruction.op {
            Op::Lane(vector, _) => vector.lanes,
            Op::UpperHalf => 2 * instruction.ty.lanes,
            _ => instruction.ty.lanes,
        };
        for value in instruction.reads() {
            needed[value.index()] = lanes.max(needed[value.index()]);
        }
    }
    for (definition, needed) in function.values.iter_mut().zip(needed) {
        let is_constant = matches!(definition.origin, Origin::Constant(_) | Origin::Ramp(_));
        if is_constant && definition.ty.class != Class::Address {
            definition.ty.lanes = definition.ty.lanes.min(needed);
        }
    }
}
