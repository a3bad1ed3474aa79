//! Attention in the spellings of several exporters, with random sizes and masks.

use fastrand::Rng;

use super::{check, clients, literal, module, program_count, run};
use crate::compile::kernel::Kernel;
use crate::compile::plan::Step;
use crate::error::Result;
use crate::ir::eval::Scalar;
use crate::ir::lower::combiner;
use crate::ir::{BinaryOp, Direction, DotAxes, GraphBuilder, Module, Op, UnaryOp, ValueId};
use crate::tensor::Dims;
use crate::{ElementType, Literal, Shape};

#[derive(Clone, Copy, Debug)]
enum MaskSpelling {
    None,
    Select(f32),
    Add(f32),
    /// A bias for each head, and then a selection.
    Both,
}

#[derive(Clone, Copy, Debug)]
struct Spelling {
    batch: usize,
    key_heads: usize,
    repeats: usize,
    queries: usize,
    positions: usize,
    depth: usize,
    width: usize,
    /// Whether the products see one axis of sequences and heads, as PyTorch's do.
    merges_heads: bool,
    keys_come_first: bool,
    values_come_first: bool,
    masking: MaskSpelling,
    /// How far back a query sees.
    window: i32,
    cache: ElementType,
    /// Whether the operands of both products are rounded.
    is_in_bf16: bool,
    is_capped: bool,
    scales_last: bool,
    /// Where each head's sink is joined to the scores: at their start or at their end.
    sinks_come_first: Option<bool>,
}

impl Spelling {
    fn random(random: &mut Rng) -> Self {
        let maskings = [
            MaskSpelling::None,
            MaskSpelling::Select(f32::NEG_INFINITY),
            MaskSpelling::Select(-3.0),
            MaskSpelling::Add(f32::MIN),
            MaskSpelling::Add(-1e9),
            MaskSpelling::Both,
        ];
        Self {
            batch: random.usize(1..3),
            key_heads: random.usize(1..3),
            repeats: random.choice([1, 3]).unwrap(),
            queries: random.choice([1, 1, 2, 7]).unwrap(),
            positions: random.choice([32, 45, 300]).unwrap(),
            depth: random.choice([8, 20]).unwrap(),
            width: random.choice([3, 16]).unwrap(),
            merges_heads: random.bool(),
            keys_come_first: random.bool(),
            values_come_first: random.bool(),
            masking: random.choice(maskings).unwrap(),
            window: random.choice([1, 5, 1000]).unwrap(),
            cache: random.choice([ElementType::F32, ElementType::Bf16]).unwrap(),
            is_in_bf16: false,
            is_capped: random.usize(..3) == 0,
            scales_last: random.usize(..3) == 0,
            sinks_come_first: random.choice([None, None, Some(false), Some(true)]).unwrap(),
        }
    }

    fn heads(&self) -> usize {
        self.key_heads * self.repeats
    }

    /// The queries, keys, values and bias, and each sequence's first position.
    fn arguments(&self, random: &mut Rng) -> Vec<Literal> {
        let Self { batch, key_heads, queries, positions, .. } = *self;
        let shapes = [
            Shape::new(ElementType::F32, [batch, queries, self.heads(), self.depth]),
            Shape::new(self.cache, [batch, key_heads, positions, self.depth]),
            Shape::new(self.cache, [batch, key_heads, positions, self.width]),
            Shape::new(ElementType::F32, [self.heads(), positions]),
        ];
        let mut arguments = Vec::from(
            shapes.map(|shape| literal(shape, || Scalar::Float(random.f64() * 4.0 - 2.0))),
        );
        // A start of -1 hides every position from the first query.
        let starts = (0..batch).map(|_| random.i32(-1..positions as i32)).collect();
        arguments.push(Literal::new([batch], starts).unwrap());
        arguments
    }

    fn program(&self, arguments: &[Literal]) -> Result<Module> {
        let mut builder = GraphBuilder::new();
        let out = &mut builder;
        let [query, key, value, bias, starts] =
            std::array::from_fn(|at| out.parameter(arguments[at].shape().clone()));
        let query = out.transpose(query, &[0, 2, 1, 3])?;
        let key = self.repeated(out, key)?;
        let value = self.repeated(out, value)?;
        let scores = self.product(out, [query, key], 1, self.keys_come_first)?;
        let scale = out.splat(Scalar::Float(0.3), &out.shape(scores).clone())?;
        let mut scores = out.value(Op::Binary(BinaryOp::Multiply), &[scores, scale])?;
        if self.is_capped {
            let bent = out.value(Op::Unary(UnaryOp::Tanh), &[scores])?;
            scores = out.value(Op::Binary(BinaryOp::Multiply), &[bent, scores])?;
        }
        scores = self.masked(out, scores, bias, starts)?;
        if self.scales_last {
            scores = out.value(Op::Binary(BinaryOp::Multiply), &[scores, scale])?;
        }
        let weights = match self.sinks_come_first {
            Some(come_first) => softmax_with_sinks(out, scores, bias, come_first)?,
            None => softmax(out, scores)?,
        };
        let mixed = self.product(out, [weights, value], 2, self.values_come_first)?;
        let result = out.transpose(mixed, &[0, 2, 1, 3])?;
        Ok(module(builder.finish(vec![result])))
    }

    fn repeated(&self, out: &mut GraphBuilder, cache: ValueId) -> Result<ValueId> {
        let wide = out.convert(cache, ElementType::F32)?;
        let features = out.dims(cache)[3];
        let dims = [self.batch, self.key_heads, self.repeats, self.positions, features];
        let spread = out.broadcast(wide, &dims, &[0, 1, 3, 4])?;
        out.reshape(spread, &[self.batch, self.heads(), self.positions, features])
    }

    /// For each head, the first's last axis summed with the second's `from_end`th from the end.
    fn product(
        &self,
        out: &mut GraphBuilder,
        mut pair: [ValueId; 2],
        from_end: usize,
        is_swapped: bool,
    ) -> Result<ValueId> {
        if self.is_in_bf16 {
            pair = [
                out.convert(pair[0], ElementType::Bf16)?,
                out.convert(pair[1], ElementType::Bf16)?,
            ];
        }
        if self.merges_heads {
            for operand in &mut pair {
                let dims = out.dims(*operand);
                *operand = out.reshape(*operand, &[dims[0] * dims[1], dims[2], dims[3]])?;
            }
        }
        let rank = out.dims(pair[0]).len();
        let mut summed = [rank - 1, rank - from_end];
        let mut order: Vec<usize> = (0..rank).collect();
        if is_swapped {
            pair.reverse();
            summed.reverse();
            order.swap(rank - 2, rank - 1);
        }
        let axes = Box::new(DotAxes {
            lhs_batch: (0..rank - 2).collect(),
            rhs_batch: (0..rank - 2).collect(),
            lhs_contracting: summed[..1].into(),
            rhs_contracting: summed[1..].into(),
        });
        let product =
            out.value(Op::Dot { axes, result: ElementType::F32, highest_precision: false }, &pair)?;
        let product = out.transpose(product, &order)?;
        let columns = out.dims(product)[rank - 1];
        out.reshape(product, &[self.batch, self.heads(), self.queries, columns])
    }

    fn masked(
        &self,
        out: &mut GraphBuilder,
        scores: ValueId,
        bias: ValueId,
        starts: ValueId,
    ) -> Result<ValueId> {
        let shape = out.shape(scores).clone();
        let places = Shape::new(ElementType::I32, [self.batch, self.queries, self.positions]);
        let [query, position] = [1, 2].map(|axis| Op::Iota { shape: places.clone(), axis });
        let [query, position] = [out.value(query, &[])?, out.value(position, &[])?];
        let starts = out.broadcast(starts, places.dims(), &[0])?;
        let own = out.value(Op::Binary(BinaryOp::Add), &[starts, query])?;
        let distance = out.value(Op::Binary(BinaryOp::Subtract), &[own, position])?;
        let distance = out.convert(distance, ElementType::U32)?;
        let window = out.splat(Scalar::Int(self.window.into()), &out.shape(distance).clone())?;
        let is_less = Op::Compare { direction: Direction::Lt, total_order: false };
        let is_seen = out.value(is_less, &[distance, window])?;
        let is_seen = out.broadcast(is_seen, shape.dims(), &[0, 2, 3])?;
        let select = |out: &mut GraphBuilder, kept: ValueId, fill: f32| {
            let fill = out.splat(Scalar::Float(fill.into()), &shape)?;
            out.value(Op::Select, &[is_seen, kept, fill])
        };
        match self.masking {
            MaskSpelling::None => Ok(scores),
            MaskSpelling::Select(fill) => select(out, scores, fill),
            MaskSpelling::Add(fill) => {
                let zeros = out.zeros(&shape)?;
                let mask = select(out, zeros, fill)?;
                out.value(Op::Binary(BinaryOp::Add), &[mask, scores])
            }
            MaskSpelling::Both => {
                let bias = out.broadcast(bias, shape.dims(), &[1, 3])?;
                let biased = out.value(Op::Binary(BinaryOp::Add), &[scores, bias])?;
                select(out, biased, f32::MIN)
            }
        }
    }
}

fn softmax(out: &mut GraphBuilder, scores: ValueId) -> Result<ValueId> {
    let total = |out: &mut GraphBuilder, op, initial: f32, terms| {
        let initial = out.constant(initial)?;
        let reduce = Op::Reduce { axes: [3][..].into(), body: combiner(op, ElementType::F32)? };
        let total = out.value(reduce, &[terms, initial])?;
        out.broadcast(total, &out.dims(scores), &[0, 1, 2])
    };
    let greatest = total(out, BinaryOp::Maximum, f32::NEG_INFINITY, scores)?;
    let shifted = out.value(Op::Binary(BinaryOp::Subtract), &[scores, greatest])?;
    let powers = out.value(Op::Unary(UnaryOp::Exp), &[shifted])?;
    let sum = total(out, BinaryOp::Add, 0.0, powers)?;
    out.value(Op::Binary(BinaryOp::Divide), &[powers, sum])
}

/// Each head's sink is its first bias.
fn softmax_with_sinks(
    out: &mut GraphBuilder,
    scores: ValueId,
    bias: ValueId,
    come_first: bool,
) -> Result<ValueId> {
    let along_last = |out: &mut GraphBuilder, x: ValueId, first: usize, count: usize| {
        let mut limits = out.dims(x);
        let [mut starts, strides] = [0, 1].map(|each| Dims::from_elem(each, limits.len()));
        starts[strides.len() - 1] = first;
        limits[strides.len() - 1] = first + count;
        out.value(Op::Slice { starts, limits, strides }, &[x])
    };
    let dims = out.dims(scores);
    let sinks = along_last(out, bias, 0, 1)?;
    let sinks = out.broadcast(sinks, &[dims[0], dims[1], dims[2], 1], &[1, 3])?;
    let parts = if come_first { [sinks, scores] } else { [scores, sinks] };
    let joined = out.value(Op::Concatenate { axis: 3 }, &parts)?;
    let weights = softmax(out, joined)?;
    along_last(out, weights, come_first.into(), dims[3])
}

fn is_fused(module: &Module) -> bool {
    let plan = super::cpu_plan(module);
    plan.steps.iter().any(|step| matches!(step, Step::Kernel(Kernel::Attention(_))))
}

#[test]
fn every_spelling_is_one_kernel_and_agrees_with_the_evaluator() {
    let clients = clients();
    for seed in 0..program_count() / 4 {
        let mut random = Rng::with_seed(seed);
        let mut spelling = Spelling::random(&mut random);
        if seed == 0 {
            spelling = Spelling { batch: 1, key_heads: 1, repeats: 3, queries: 40, ..spelling };
        }
        let arguments = spelling.arguments(&mut random);
        let module = spelling.program(&arguments).unwrap();
        assert!(is_fused(&module), "{spelling:?}");
        check(&clients, &format!("{spelling:?}"), &module, &arguments, (2e-5, 1.0));
    }
}

#[test]
fn attention_in_bf16_is_as_close_as_the_rounding_of_its_weights() {
    let clients = clients();
    for seed in 0..program_count() / 12 {
        let mut random = Rng::with_seed(seed);
        let spelling = Spelling {
            is_in_bf16: true,
            queries: random.choice([1, 5, 14]).unwrap(),
            depth: random.choice([9, 20]).unwrap(),
            width: random.choice([3, 16, 48, 70]).unwrap(),
            ..Spelling::random(&mut random)
        };
        let arguments = spelling.arguments(&mut random);
        let module = spelling.program(&arguments).unwrap();
        assert!(is_fused(&module), "{spelling:?}");
        check(&clients, &format!("{spelling:?}"), &module, &arguments, (1.0 / 64.0, 1.0));
    }
}

#[test]
fn what_lies_far_past_the_last_position_is_not_read() {
    let mut random = Rng::with_seed(1);
    for masking in [MaskSpelling::Select(f32::NEG_INFINITY), MaskSpelling::Add(f32::MIN)] {
        let sizes = Spelling::random(&mut random);
        let spelling = Spelling {
            batch: 1,
            key_heads: 1,
            positions: 300,
            masking,
            cache: ElementType::F32,
            ..sizes
        };
        let mut arguments = spelling.arguments(&mut random);
        arguments[4] = vec![20].into();
        let module = spelling.program(&arguments).unwrap();
        let mut spoiled = arguments.clone();
        for cache in &mut spoiled[1..3] {
            let mut elements = cache.as_slice::<f32>().unwrap().to_vec();
            elements[64 * cache.shape().dims()[3]..].fill(f32::NAN);
            *cache = Literal::new(cache.shape().dims(), elements).unwrap();
        }
        for client in &clients() {
            assert_eq!(run(client, &module, &spoiled), run(client, &module, &arguments));
        }
    }
}
