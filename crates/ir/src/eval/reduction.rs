//! Ops that combine elements with a computation, in row-major order from the initial value.
//!
//! A plain sum or product of floats is kept in `f64`, and rounded once to its type. The sum of a
//! reduction also hands what each addition rounds away on to the next.

use num_complex::Complex64;

use super::computation::ScalarProgram;
use super::storage::{Elements, Offsets, OutputBytes, scratch};
use super::window::Sliding;
use super::{Scalar, arithmetic};
use crate::error::Result;
use crate::tensor::ElementType;
use crate::{BinaryOp, Graph, Op, Window, other_axes};

/// A body's way to combine one input, if it does no more than add or multiply floats.
#[derive(Clone, Copy)]
struct Unrounded<'a> {
    op: &'a Op,
    element: ElementType,
}

impl<'a> Unrounded<'a> {
    fn of(body: &'a Graph, input: usize) -> Option<Self> {
        let main = body.main();
        let own = main.parameters[input];
        let other = main.parameters[main.results.len() + input];
        let node = body.producer(main.results[input])?;
        let element = body.shape(own).element_type();
        let is_plain = matches!(node.op, Op::Binary(BinaryOp::Add | BinaryOp::Multiply))
            && (node.operands[..] == [own, other] || node.operands[..] == [other, own]);
        (is_plain && element.real().is_float()).then_some(Self { op: &node.op, element })
    }

    fn combine(self, total: Scalar, term: Scalar) -> Scalar {
        arithmetic::compute(self.op, self.element, &[total, term, term])
    }

    /// Like [`Self::combine`], given the excess that earlier roundings have left in a sum.
    fn combine_compensated(self, total: Scalar, excess: &mut Complex64, term: Scalar) -> Scalar {
        match (self.op, total) {
            (Op::Binary(BinaryOp::Add), Scalar::Float(total)) => {
                Scalar::Float(add_compensated(total, &mut excess.re, term.float()))
            }
            (Op::Binary(BinaryOp::Add), Scalar::Complex(total)) => Scalar::Complex(Complex64::new(
                add_compensated(total.re, &mut excess.re, term.complex().re),
                add_compensated(total.im, &mut excess.im, term.complex().im),
            )),
            _ => self.combine(total, term),
        }
    }
}

fn add_compensated(before: f64, excess: &mut f64, term: f64) -> f64 {
    let due = term - *excess;
    let total = before + due;
    let taken = total - before;
    let error = (taken - due) + ((total - taken) - before);
    *excess = if error.is_finite() { error } else { 0.0 };
    total
}

/// The running values of a reduction of several inputs.
struct ReductionState<'a> {
    inputs: &'a [Elements<'a>],
    initial: &'a [Elements<'a>],
    body: ScalarProgram<'a>,
    unrounded: Vec<Option<Unrounded<'a>>>,
    values: Vec<Scalar>,
    excesses: Vec<Complex64>,
}

impl<'a> ReductionState<'a> {
    fn new(operands: &'a [Elements<'a>], body: &'a Graph) -> Self {
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        let unrounded = (0..inputs.len()).map(|input| Unrounded::of(body, input)).collect();
        let excesses = vec![Complex64::ZERO; inputs.len()];
        Self {
            inputs,
            initial,
            body: ScalarProgram::new(body),
            unrounded,
            values: Vec::new(),
            excesses,
        }
    }

    fn reset(&mut self) {
        self.excesses.fill(Complex64::ZERO);
        self.values.clear();
        self.values.extend(self.initial.iter().map(|value| value.get(0)));
    }

    fn add(&mut self, offset: usize) -> Result<()> {
        for (i, (input, &value)) in self.inputs.iter().zip(&self.values).enumerate() {
            self.body.set(
                i,
                if self.unrounded[i].is_some() { value.round(input.element()) } else { value },
            );
            self.body.set(self.inputs.len() + i, input.get(offset));
        }
        self.body.call()?;
        for (i, value) in self.values.iter_mut().enumerate() {
            *value = match self.unrounded[i] {
                Some(unrounded) => {
                    let term = self.inputs[i].get(offset);
                    unrounded.combine_compensated(*value, &mut self.excesses[i], term)
                }
                None => self.body.result(i),
            };
        }
        Ok(())
    }

    fn write(&self, outputs: &mut [OutputBytes], offset: usize) {
        for (output, &value) in outputs.iter_mut().zip(&self.values) {
            output.set(offset, value);
        }
    }
}

pub(super) fn reduce(
    operands: &[Elements],
    axes: &[usize],
    body: &Graph,
    outputs: &mut [OutputBytes],
) -> Result<()> {
    let dims = operands[0].dims();
    let mut accumulator = ReductionState::new(operands, body);
    let mut reduced = Offsets::along(dims, axes);
    for (to, from) in Offsets::along(dims, &other_axes(dims.len(), &[axes])).enumerate() {
        accumulator.reset();
        reduced.restart(from).try_for_each(|offset| accumulator.add(offset))?;
        accumulator.write(outputs, to);
    }
    Ok(())
}

pub(super) fn reduce_window(
    operands: &[Elements],
    window: &[Window],
    body: &Graph,
    outputs: &mut [OutputBytes],
) -> Result<()> {
    let dims = operands[0].dims();
    let mut accumulator = ReductionState::new(operands, body);
    if let Some((axis, reversed)) = Window::cumulative(window, dims) {
        let size = dims[axis];
        let stride = operands[0].strides()[axis];
        for line in Offsets::along(dims, &other_axes(dims.len(), &[&[axis]])) {
            accumulator.reset();
            for i in 0..size {
                let offset = line + stride * if reversed { size - 1 - i } else { i };
                accumulator.add(offset)?;
                accumulator.write(outputs, offset);
            }
        }
        return Ok(());
    }
    let sliding = Sliding::new(dims, window, outputs[0].dims());
    for place in 0..outputs[0].shape.element_count() {
        accumulator.reset();
        if !operands[0].bytes.is_empty() {
            sliding.visit(place, &mut |offset, _| accumulator.add(offset))?;
        }
        accumulator.write(outputs, place);
    }
    Ok(())
}

pub(super) fn select_and_scatter(
    operands: &[Elements],
    window: &[Window],
    select: &Graph,
    scatter: &Graph,
    output: &mut OutputBytes,
) -> Result<()> {
    let operand = operands[0];
    let source = operands[1];
    let mut totals = scratch((0..output.shape.element_count()).map(|_| operands[2].get(0)))?;
    let unrounded = Unrounded::of(scatter, 0);
    let mut select = ScalarProgram::new(select);
    let mut scatter = ScalarProgram::new(scatter);
    let sliding = Sliding::new(operand.dims(), window, source.dims());
    for place in 0..source.shape.element_count() {
        let mut chosen = None;
        sliding.visit(place, &mut |offset, _| {
            match chosen {
                Some(best) if select.of(operand.get(best), operand.get(offset))?.int() != 0 => {}
                _ => chosen = Some(offset),
            }
            Ok(())
        })?;
        if let Some(offset) = chosen {
            totals[offset] = match unrounded {
                Some(unrounded) => unrounded.combine(totals[offset], source.get(place)),
                None => scatter.of(totals[offset], source.get(place))?,
            };
        }
    }
    totals.into_iter().enumerate().for_each(|(offset, total)| output.set(offset, total));
    Ok(())
}
