//! Reductions, windows, scatters and sorts with random bodies, sizes and element types.

use fastrand::Rng;

use super::{EXACT, check, clients, module, small_integers};
use crate::error::Result;
use crate::ir::eval::Scalar;
use crate::ir::{
    BinaryOp, Computation, Direction, Graph, GraphBuilder, Indexing, Op, ValueId, Window,
};
use crate::tensor::{Dims, ElementType, Shape};

struct Maker {
    random: Rng,
    builder: GraphBuilder,
    /// Of each of the op's inputs.
    elements: Vec<ElementType>,
    dims: Dims,
}

fn compare(
    builder: &mut GraphBuilder,
    direction: Direction,
    pair: [ValueId; 2],
) -> Result<ValueId> {
    builder.value(Op::Compare { direction, total_order: false }, &pair)
}

impl Maker {
    fn new(seed: u64) -> Self {
        use ElementType::{Bf16, F16, F32, F64, I8, I16, I32, I64, U8, U32};
        let mut random = Rng::with_seed(seed);
        let types = [F32, F32, F64, F16, Bf16, I8, U8, I16, I32, U32, I64];
        let elements = (0..random.usize(1..3)).map(|_| random.choice(types).unwrap()).collect();
        let mut dims: Dims = (0..random.usize(0..3)).map(|_| random.usize(1..5)).collect();
        dims.insert(random.usize(0..=dims.len()), random.usize(1..70));
        Self { random, builder: GraphBuilder::new(), elements, dims }
    }

    /// A random expression of some values, whose floats stay small and whole.
    fn expression(
        &mut self,
        builder: &mut GraphBuilder,
        leaves: &[ValueId],
        element: ElementType,
        depth: usize,
    ) -> Result<ValueId> {
        use BinaryOp::{Add, Maximum, Minimum, Multiply, Remainder, Subtract};
        if depth == 0 {
            let leaf = self.random.choice(leaves).unwrap();
            let whole = builder.convert(*leaf, ElementType::I32)?;
            let five = builder.constant(5)?;
            let small = builder.value(Op::Binary(Remainder), &[whole, five])?;
            return builder.convert(small, element);
        }
        let a = self.expression(builder, leaves, element, depth - 1)?;
        let b = self.expression(builder, leaves, element, 0)?;
        match self
            .random
            .choice([Some(Add), Some(Subtract), Some(Multiply), Some(Maximum), Some(Minimum), None])
            .unwrap()
        {
            Some(op) => builder.value(Op::Binary(op), &[a, b]),
            None => {
                let other = self.expression(builder, leaves, element, 0)?;
                let is_less = compare(builder, Direction::Lt, [a, other])?;
                builder.value(Op::Select, &[is_less, b, a])
            }
        }
    }

    /// A body from two scalars of each type to one of each.
    fn combiner(&mut self) -> Result<Computation> {
        let mut builder = GraphBuilder::new();
        let elements = self.elements.clone();
        let twice = elements.iter().chain(&elements);
        let leaves: Vec<_> =
            twice.map(|&element| builder.parameter(Shape::scalar(element))).collect();
        let results =
            elements.iter().map(|&element| self.expression(&mut builder, &leaves, element, 2));
        let results = results.collect::<Result<_>>()?;
        Ok(builder.finish(results).into())
    }

    /// Orders by a random key of all the inputs, and then perhaps by a second.
    fn comparator(&mut self) -> Result<Computation> {
        let mut builder = GraphBuilder::new();
        let mut sides = [Vec::new(), Vec::new()];
        for &element in &self.elements {
            sides.iter_mut().for_each(|side| side.push(builder.parameter(Shape::scalar(element))));
        }
        let mut is_less = builder.constant(false)?;
        for _ in 0..self.random.usize(1..3) {
            let seed = self.random.u64(..);
            let depth = self.random.usize(0..2);
            let [a, b] = sides.each_ref().map(|side| {
                self.random.seed(seed);
                self.expression(&mut builder, side, ElementType::F32, depth)
            });
            let keys = [a?, b?];
            let direction = self.random.choice([Direction::Lt, Direction::Gt]).unwrap();
            let ties = compare(&mut builder, Direction::Eq, keys)?;
            let by_key = compare(&mut builder, direction, keys)?;
            is_less = builder.value(Op::Select, &[ties, is_less, by_key])?;
        }
        Ok(builder.finish(vec![is_less]).into())
    }

    fn parameters(&mut self, dims: &[usize]) -> Vec<ValueId> {
        let shapes = self.elements.iter().map(|&element| Shape::new(element, dims));
        shapes.map(|shape| self.builder.parameter(shape)).collect()
    }

    fn window(&mut self, is_plain: bool) -> Vec<Window> {
        let rarely_two = |random: &mut Rng| if is_plain { 1 } else { 1 + random.usize(0..4) / 3 };
        let window = |&size: &usize| Window {
            size: self.random.usize(1..=size.min(6)),
            stride: self.random.usize(1..4),
            pad_low: self.random.i64(0..4) / 2,
            pad_high: self.random.i64(0..4) / 2,
            base_dilation: rarely_two(&mut self.random),
            dilation: rarely_two(&mut self.random),
        };
        self.dims.iter().map(window).collect()
    }

    /// A plain sum or maximum of the first input, or a random body of all.
    fn any_combiner(&mut self) -> Result<Computation> {
        if self.random.u8(..3) > 0 {
            return self.combiner();
        }
        self.elements.truncate(1);
        let op = if self.elements[0].bits() > 16 { BinaryOp::Add } else { BinaryOp::Maximum };
        crate::ir::lower::combiner(op, self.elements[0])
    }

    fn reduction(&mut self) -> Result<Vec<ValueId>> {
        let body = self.any_combiner()?;
        let dims = self.dims.clone();
        let mut operands = self.parameters(&dims);
        for element in self.elements.clone() {
            operands.push(self.builder.splat(Scalar::Int(0), &Shape::scalar(element))?);
        }
        let op = match self.random.bool() {
            true => Op::ReduceWindow { window: self.window(false), body },
            false => {
                Op::Reduce { axes: (0..dims.len()).filter(|_| self.random.bool()).collect(), body }
            }
        };
        Ok(self.builder.push(op, &operands, Vec::new())?.to_vec())
    }

    fn scatter(&mut self) -> Result<Vec<ValueId>> {
        let combine = self.any_combiner()?;
        let dims = self.dims.clone();
        let axis = self.random.usize(0..dims.len());
        let count = self.random.usize(1..40);
        let mut updates = dims.clone();
        updates[axis] = count;
        let indexing = Box::new(Indexing {
            window_axes: (0..dims.len()).filter(|&other| other != axis).collect(),
            collapsed_axes: [axis][..].into(),
            operand_batch_axes: Dims::new(),
            index_batch_axes: Dims::new(),
            indexed_axes: [axis][..].into(),
            index_vector_axis: 1,
        });
        let mut operands = self.parameters(&dims);
        operands.push(self.builder.parameter(Shape::new(ElementType::I32, [count])));
        operands.extend(self.parameters(&updates));
        Ok(self.builder.push(Op::Scatter { indexing, combine }, &operands, Vec::new())?.to_vec())
    }

    fn select_and_scatter(&mut self) -> Result<Vec<ValueId>> {
        self.elements.truncate(1);
        let window = self.window(true);
        let dims = self.dims.clone();
        let places = |(window, &size): (&Window, &usize)| {
            (size + (window.pad_low + window.pad_high) as usize - window.size) / window.stride + 1
        };
        let sources: Dims = window.iter().zip(&dims).map(places).collect();
        let operands = [&dims[..], &sources, &[]].map(|dims| self.parameters(dims)[0]);
        let scatter = crate::ir::lower::combiner(BinaryOp::Add, self.elements[0])?;
        let op = Op::SelectAndScatter { window, select: self.comparator()?, scatter };
        Ok(vec![self.builder.value(op, &operands)?])
    }

    fn sort(&mut self) -> Result<Vec<ValueId>> {
        let dims = self.dims.clone();
        let op = Op::Sort { axis: self.random.usize(0..dims.len()), less: self.comparator()? };
        let operands = self.parameters(&dims);
        Ok(self.builder.push(op, &operands, Vec::new())?.to_vec())
    }

    fn program(mut self) -> Result<Graph> {
        let results = match self.random.u8(..6) {
            0 => self.scatter()?,
            1 => self.select_and_scatter()?,
            2 => self.sort()?,
            _ => self.reduction()?,
        };
        Ok(self.builder.finish(results))
    }
}

/// `HLOSTREAM_TEST_PROGRAMS` asks for a longer run.
#[test]
fn random_bodies_agree_with_the_evaluator() {
    let clients = clients();
    for seed in 0..super::program_count() {
        let program = module(Maker::new(seed).program().unwrap());
        let shapes = program.graph.shapes(&program.graph.main().parameters);
        let mut random = Rng::with_seed(seed);
        let arguments: Vec<_> =
            shapes.into_iter().map(|shape| small_integers(&mut random, shape)).collect();
        check(&clients, &format!("seed {seed}"), &program, &arguments, EXACT);
    }
}
