//! Sorting and selection.

use std::cmp::Ordering;

use super::computation::ScalarProgram;
use super::storage::{Elements, Offsets, OutputBytes, scratch};
use super::{Scalar, arithmetic};
use crate::error::Result;
use crate::{Graph, other_axes};

pub(super) fn sort(
    operands: &[Elements],
    axis: usize,
    less: &Graph,
    outputs: &mut [OutputBytes],
) -> Result<()> {
    let dims = operands[0].dims();
    let mut less = ScalarProgram::new(less);
    let mut is_less = |a, b| {
        for (i, operand) in operands.iter().enumerate() {
            less.set(2 * i, operand.get(a));
            less.set(2 * i + 1, operand.get(b));
        }
        less.call().map(|()| less.result(0).int() != 0)
    };
    let mut line = Offsets::along(dims, &[axis]);
    let mut order = scratch(0..dims[axis])?;
    let mut spare = scratch(0..dims[axis])?;
    for start in Offsets::along(dims, &other_axes(dims.len(), &[&[axis]])) {
        order.clear();
        order.extend(line.restart(start));
        merge_sort(&mut order, &mut spare, &mut is_less)?;
        for (output, &operand) in outputs.iter_mut().zip(operands) {
            for (to, &from) in line.restart(start).zip(&order) {
                output.copy(to, operand, from, 1);
            }
        }
    }
    Ok(())
}

/// A stable sort that, unlike the standard one, never panics on a comparator that is not an order,
/// as `<` on NaNs is not.
fn merge_sort(
    items: &mut [usize],
    spare: &mut [usize],
    is_less: &mut dyn FnMut(usize, usize) -> Result<bool>,
) -> Result<()> {
    let middle = items.len() / 2;
    if middle == 0 {
        return Ok(());
    }
    merge_sort(&mut items[..middle], spare, is_less)?;
    merge_sort(&mut items[middle..], spare, is_less)?;
    spare[..middle].copy_from_slice(&items[..middle]);
    let mut left = 0;
    let mut right = middle;
    while left < middle {
        let to = left + right - middle;
        if right < items.len() && is_less(items[right], spare[left])? {
            items[to] = items[right];
            right += 1;
        } else {
            items[to] = spare[left];
            left += 1;
        }
    }
    Ok(())
}

pub(super) fn top_k(operand: Elements, k: usize, outputs: &mut [OutputBytes]) -> Result<()> {
    let size = operand.dims()[operand.dims().len() - 1];
    let mut order = scratch(0..size)?;
    for row in 0..operand.shape.element_count() / size {
        let descending = |a: &usize, b: &usize| {
            let x = operand.get(row * size + a);
            let y = operand.get(row * size + b);
            arithmetic::order(operand.element(), y, x, true)
                .unwrap_or(Ordering::Equal)
                .then(a.cmp(b))
        };
        order.select_nth_unstable_by(k - 1, descending);
        order[..k].sort_unstable_by(descending);
        for (i, &index) in order[..k].iter().enumerate() {
            outputs[0].copy(row * k + i, operand, row * size + index, 1);
            outputs[1].set(row * k + i, Scalar::Int(index as i64));
        }
    }
    Ok(())
}
