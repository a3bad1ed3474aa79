//! Calls, loops, branches and tuples.

use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::tensor::{Dims, ElementType, Shape};
use hlostream_ir::{Block, Direction, Op, ValueId, ValueIds};
use smallvec::smallvec;

use super::{Importer, exactly, random, regions};
use crate::attribute::AttributeValue;
use crate::syntax::{Operation, Region};
use crate::types::Type;

pub(super) fn identity(_: &mut Importer, _: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    Ok(operands.into())
}

pub(super) fn call(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    cx.function(cx.callee(op)?, operands)
}

pub(super) fn inline_region(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    cx.region(&regions::<1>(op)?[0], operands)
}

pub(super) fn get_tuple_element(
    _: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    let index = op.attributes.index("index")?;
    let tensor_count =
        |types: &[Type]| types.iter().map(|member| member.tensors().len()).sum::<usize>();
    match op.attributes.get("tuple") {
        Some(AttributeValue::Types(types))
            if let [Type::Tuple(members)] = &types[..]
                && index < members.len()
                && tensor_count(members) == operands.len() =>
        {
            Ok(operands[tensor_count(&members[..index])..tensor_count(&members[..=index])].into())
        }
        _ => Err(err!(InvalidProgram, "the operand is not a tuple with an element {index}")),
    }
}

impl Importer<'_> {
    /// Opens a block with a parameter like each of `values`.
    fn open_like(&mut self, values: &[ValueId]) -> ValueIds {
        self.open_block();
        let shapes = self.graph().shapes(values);
        self.parameters(&shapes)
    }
}

pub(super) fn while_loop(
    cx: &mut Importer,
    op: &Operation,
    operands: &[ValueId],
) -> Result<ValueIds> {
    let [condition, body] = regions(op)?;
    let mut carried = ValueIds::from_slice(operands);
    carried.extend(random::fork(cx)?);
    let blocks =
        vec![loop_block(cx, condition, &carried, false)?, loop_block(cx, body, &carried, true)?];
    let mut results = cx.push(Op::While, &carried, blocks)?;
    results.truncate(operands.len());
    Ok(results)
}

/// A loop's condition or body. If there is entropy, it is the last value carried.
fn loop_block(
    cx: &mut Importer,
    region: &Region,
    carried: &[ValueId],
    is_body: bool,
) -> Result<Block> {
    let outer_entropy = cx.scope.entropy;
    let mut parameters = cx.open_like(carried);
    cx.scope.entropy = outer_entropy.and_then(|_| parameters.pop());
    let mut results = cx.region(region, &parameters)?;
    if is_body {
        results.extend(random::fork(cx)?);
    }
    cx.scope.entropy = outer_entropy;
    Ok(cx.close_block(results.into_vec()))
}

fn branches(
    cx: &mut Importer,
    index: ValueId,
    regions: &mut dyn Iterator<Item = &Region>,
) -> Result<ValueIds> {
    let mut blocks = Vec::new();
    for region in regions {
        cx.open_block();
        let results = cx.region(region, &[])?;
        blocks.push(cx.close_block(results.into_vec()));
    }
    cx.push(Op::Case, &[index], blocks)
}

pub(super) fn case(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    branches(cx, exactly::<1>(operands)?[0], &mut op.regions.iter())
}

pub(super) fn if_else(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    let index = branch_index(cx, operands)?;
    branches(cx, index, &mut regions::<2>(op)?.iter().rev())
}

fn branch_index(cx: &mut Importer, operands: &[ValueId]) -> Result<ValueId> {
    let [predicate] = exactly(operands)?;
    let shape = cx.shape(predicate);
    ensure!(
        *shape == Shape::scalar(ElementType::Bool),
        InvalidProgram,
        "expected a predicate of tensor<i1>, found {shape}"
    );
    cx.convert(predicate, ElementType::I32)
}

/// A `chlo.scan` whose loop body is open. The loop carries the step, the carries and the outputs.
struct Scan {
    axis: usize,
    length: usize,
    initial: ValueIds,
    /// The body's first parameter, and the position along the axis that it stands for.
    step: ValueId,
    position: ValueId,
    /// A slice of each input, and then the carries.
    arguments: ValueIds,
}

pub(super) fn scan(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<ValueIds> {
    let scan = Scan::begin(cx, op, operands)?;
    let results = cx.region(&regions::<1>(op)?[0], &scan.arguments)?;
    scan.end(cx, &results)
}

impl Scan {
    fn begin(cx: &mut Importer, op: &Operation, operands: &[ValueId]) -> Result<Box<Self>> {
        let input_count = op.attributes.dims("operandSegmentSizes")?.first().copied().unwrap_or(0);
        ensure!((1..=operands.len()).contains(&input_count), InvalidProgram, "expected an input");
        let (inputs, initial) = operands.split_at(input_count);
        let axis = op.attributes.index("dimension")?;
        let reverse = op.attributes.flag("is_reverse")?;
        let length = cx.dim(inputs[0], axis)?;
        ensure!(length > 0, Unsupported, "cannot scan an empty dimension");

        cx.open_block();
        let step = cx.parameter(Shape::scalar(ElementType::I64));
        let [position] = cx
            .formula([step], |[step]| [if reverse { -step + (length as u64 - 1) } else { step }])?;
        let mut scan = Self {
            axis,
            length,
            initial: initial.into(),
            step,
            position,
            arguments: ValueIds::new(),
        };

        for &input in inputs {
            ensure!(cx.dim(input, axis)? == length, InvalidProgram, "the inputs differ in length");
            let mut sizes = cx.dims(input);
            sizes[axis] = 1;
            let operands = scan.at_position(cx, smallvec![input])?;
            let slice = cx.value(Op::DynamicSlice { sizes: sizes.clone() }, &operands)?;
            sizes.remove(axis);
            scan.arguments.push(cx.reshape(slice, &sizes)?);
        }
        let shapes = cx.graph().shapes(initial);
        scan.arguments.extend(cx.parameters(&shapes));
        Ok(scan.into())
    }

    /// Adds the start indices of this step's slice of the first operand.
    fn at_position(&self, cx: &mut Importer, mut operands: ValueIds) -> Result<ValueIds> {
        let zero = cx.constant(0i64)?;
        let rank = cx.shape(operands[0]).rank();
        operands.extend((0..rank).map(|axis| if axis == self.axis { self.position } else { zero }));
        Ok(operands)
    }

    fn end(&self, cx: &mut Importer, results: &[ValueId]) -> Result<ValueIds> {
        let count = results.len().checked_sub(self.initial.len());
        let count =
            count.ok_or_else(|| err!(InvalidProgram, "the body must return its carries"))?;
        let mut next = cx.formula([self.step], |[step]| [step + 1])?.to_vec();
        next.extend(&results[count..]);

        let mut output_shapes = Vec::new();
        for &slice in &results[..count] {
            let mut dims: Dims = cx.dims(slice);
            ensure!(
                self.axis <= dims.len(),
                InvalidProgram,
                "an output has no dimension {}",
                self.axis
            );
            dims.insert(self.axis, 1);
            let slice = cx.reshape(slice, &dims)?;
            dims[self.axis] = self.length;
            let shape = cx.shape(slice).with_dims(dims);
            shape.check_size()?;
            let output = cx.parameter(shape.clone());
            let operands = self.at_position(cx, smallvec![output, slice])?;
            next.push(cx.value(Op::DynamicUpdateSlice, &operands)?);
            output_shapes.push(shape);
        }
        let body = cx.close_block(next);

        let mut carried = vec![cx.constant(0i64)?];
        carried.extend(&self.initial);
        for shape in &output_shapes {
            carried.push(cx.zeros(shape)?);
        }

        let step = cx.open_like(&carried)[0];
        let more = cx.formula([step], |[step]| [step.is(Direction::Lt, self.length as u64)])?;
        let condition = cx.close_block(more.to_vec());

        let mut results = cx.push(Op::While, &carried, vec![condition, body])?;
        results.remove(0);
        results.rotate_left(self.initial.len());
        Ok(results)
    }
}
