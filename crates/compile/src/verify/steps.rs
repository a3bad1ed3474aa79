//! The shapes of each kind of step, and the memory that it uses.

use hlostream_ir::error::{Result, ensure};
use hlostream_ir::tensor::{BLOCK, Dims, ElementType, Orientation, Shape};
use hlostream_ir::{Attention, ConvolutionSpec, Op, result_shapes};

use super::forks::verify_forks;
use super::memory::{Checker, Extents, Use};
use super::nest::verify_nest;
use crate::kernel::{Attending, Convolution, Kernel, Product, Quantised, QuantisedWork};
use crate::plan::{Plan, PlanSlot, Step};
use crate::target::Target;

pub(crate) fn verify(plan: &Plan, target: &Target) -> Result<()> {
    for (index, step) in plan.steps.iter().enumerate() {
        let checked = verify_step(plan, step, target);
        checked.map_err(|error| error.at(format!("step {index} of the plan, {step}")))?;
    }
    verify_forks(plan)
}

fn verify_step(plan: &Plan, step: &Step, target: &Target) -> Result<()> {
    if let Step::Kernel(Kernel::Nest(kernel)) = step {
        return verify_nest(&kernel.nest, Extents::of(plan), target);
    }
    let lands = step.targets().iter().all(|&to| to <= plan.steps.len());
    ensure!(lands, Internal, "it jumps past the end");
    let mut checker = Checker::new(Extents::of(plan));
    checker.step(step)?;
    // A copy of a run onto itself changes nothing.
    let is_idle = matches!(step, Step::Kernel(Kernel::Copy { from, to })
        if from.first_place() == to.first_place()
            && [from, to].iter().all(|view| view.shifts.is_empty() && view.layout.is_contiguous()));
    checker.overlaps(|_, _| is_idle)
}

/// Fails unless an op gives results of these shapes.
fn check_shapes<'s>(
    op: &Op,
    operands: &[&Shape],
    results: impl Iterator<Item = &'s Shape>,
) -> Result<()> {
    let inferred = result_shapes(op, operands);
    let agree = inferred.is_ok_and(|shapes| shapes.into_iter().eq(results.cloned()));
    ensure!(agree, Internal, "its tensors do not fit together");
    Ok(())
}

impl Checker<'_> {
    pub(super) fn step(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Kernel(kernel) => self.kernel(kernel),
            Step::Jump { .. } | Step::Fork { .. } | Step::Join => Ok(()),
            &Step::JumpUnless { condition, .. } => {
                self.run(condition, ElementType::Bool, 1, Use::Read)
            }
            Step::Switch { index, targets } => {
                ensure!(!targets.is_empty(), Internal, "it has no target");
                self.run(*index, ElementType::I32, 1, Use::Read)
            }
            Step::Outfeed { tensors, .. } | Step::Fail { values: tensors, .. } => {
                self.slots(tensors, &[])
            }
            Step::Infeed { tensors } => self.slots(&[], tensors),
            Step::HostCall { operands, results, .. } => self.slots(operands, results),
            &Step::Seed { result } => self.run(result, ElementType::U64, 1, Use::Write),
            &Step::DeviceIndex { result } => self.run(result, ElementType::U32, 1, Use::Write),
            Step::Exchange(exchange) => {
                let holds = |slot: &PlanSlot, pieces| {
                    pieces * exchange.piece_bytes <= slot.shape.size_bytes()
                };
                let mut pieces = exchange.pieces.iter().flatten().flatten();
                let fits = pieces.all(|piece| holds(&exchange.source, piece.index + 1))
                    && exchange.pieces.iter().all(|own| holds(&exchange.target, own.len()));
                ensure!(fits, Internal, "a piece lies outside its tensor");
                self.slot(&exchange.source, Use::Read)?;
                self.slot(&exchange.target, Use::Write)
            }
        }
    }

    fn kernel(&mut self, kernel: &Kernel) -> Result<()> {
        match kernel {
            Kernel::Nest(_) => unreachable!("a nest has a verifier of its own"),
            Kernel::Copy { from, to } => {
                let agree = from.layout.dims() == to.layout.dims()
                    && from.element.size_bytes() == to.element.size_bytes();
                ensure!(agree, Internal, "its two sides differ");
                self.view(from, Use::Read)?;
                self.view(to, Use::Write)
            }
            Kernel::Product(product) => self.product(product),
            Kernel::Convolution(convolution) => self.convolution(convolution),
            Kernel::Attention(attending) => self.attention(attending),
            Kernel::Quantised(quantised) => self.quantised(quantised),
            Kernel::Op { op, operands, results } => self.op(op, operands, results),
        }
    }

    fn op(&mut self, op: &Op, operands: &[PlanSlot], results: &[PlanSlot]) -> Result<()> {
        let shapes = Vec::from_iter(operands.iter().map(|slot| &slot.shape));
        check_shapes(op, &shapes, results.iter().map(|slot| &slot.shape))?;
        if !matches!(op, Op::Scatter { .. }) {
            return self.slots(operands, results);
        }
        // A scatter's results are its inputs.
        ensure!(operands.starts_with(results), Internal, "it is not in place");
        self.slots(&operands[results.len()..], results)
    }

    pub(super) fn convolution(&mut self, convolution: &Convolution) -> Result<()> {
        let Convolution { spec, input, weights, result } = convolution;
        let element = input.shape.element_type();
        let suits = match (element, result.shape.element_type()) {
            (ElementType::Bf16, ElementType::F32) => weights.element == element,
            (ElementType::I16, ElementType::I32) => {
                Product::SHORT_INTEGERS.contains(&weights.element)
            }
            (_, sums) => {
                element.is_short_float() && weights.element.is_short_float() && sums == element
            }
        };
        ensure!(suits, Internal, "its types do not suit it");
        let summed = ConvolutionSpec { result: result.shape.element_type(), ..spec.clone() };
        let op = Op::Convolution(Box::new(summed));
        let kernel = input.shape.with_dims(weights.layout.dims());
        check_shapes(&op, &[&input.shape, &kernel], [&result.shape].into_iter())?;
        self.slot(input, Use::Read)?;
        self.view(weights, Use::Read)?;
        self.slot(result, Use::Write)
    }

    pub(super) fn product(&mut self, Product { lhs, rhs, result }: &Product) -> Result<()> {
        let [a, b, c] = [lhs, rhs, result].map(|view| view.layout.dims());
        let agree = match (&a[..], &b[..], &c[..]) {
            ([a @ .., m, k], [b @ .., depth, n], [c @ .., rows, columns]) => {
                a == c && b == c && [k, m, n] == [depth, rows, columns]
            }
            _ => false,
        };
        ensure!(agree, Internal, "its matrices do not fit together");
        self.view(lhs, Use::Read)?;
        self.view(rhs, Use::Read)?;
        self.view(result, Use::Write)
    }

    fn attention(&mut self, attending: &Attending) -> Result<()> {
        use ElementType::{Bf16, Bool, F16, F32, I32};
        let [_, positions, depth, width] = attending.sizes();
        let floats = &[F32, F16, Bf16][..];
        let expected: [(&[usize], &[ElementType]); Attention::VIEWS] = [
            (&[depth], floats),
            (&[positions, depth], floats),
            (&[positions, width], floats),
            (&[positions], &[F32]),
            (&[positions], &[Bool]),
            (&[], &[I32]),
            (&[], &[I32]),
            (&[], &[F32]),
            (&[width], &[F32]),
        ];
        let rows = attending.views[Attention::FIRST].layout.dims();
        for (at, (view, (inner, elements))) in attending.views.iter().zip(expected).enumerate() {
            let agrees = view.layout.dims()[..] == [&rows[..], inner].concat()
                && elements.contains(&view.element)
                && view.shifts.is_empty();
            ensure!(agrees, Internal, "its view {at} does not fit the others");
            self.view(view, if at == Attention::RESULT { Use::Write } else { Use::Read })?;
        }
        Ok(())
    }

    fn quantised(&mut self, quantised: &Quantised) -> Result<()> {
        let Quantised { work, blocks, weights, operand, result } = quantised;
        let Orientation { rows, depth, .. } = blocks.matrix;
        let count = result.shape.dims()[0];
        let element = operand.shape.element_type();
        let is_matrix = |operand_length: usize, result_length: usize| {
            operand.shape.element_count() == count * operand_length
                && result.shape == Shape::new(ElementType::F32, [count, result_length])
        };
        let suits = match work {
            QuantisedWork::Product => element == ElementType::F32 && is_matrix(depth, rows),
            QuantisedWork::LookUp => element.is_integer() && is_matrix(1, depth),
            QuantisedWork::Convolution(spec) => {
                let inputs = operand.shape.dims().last().copied().unwrap_or(0);
                let taps = spec.window.iter().map(|window| window.size);
                let filter = Shape::new(element, Dims::from_iter(taps.chain([inputs, rows])));
                let op = Op::Convolution(Box::new(spec.clone()));
                check_shapes(&op, &[&operand.shape, &filter], [&result.shape].into_iter())?;
                [element, spec.result] == [ElementType::F32; 2]
                    && spec.feature_groups == 1
                    && inputs.is_multiple_of(BLOCK)
                    && filter.element_count() == rows * depth
            }
        };
        let is_layer = weights.element == ElementType::U8
            && weights.layout.is_contiguous()
            && weights.layout.count() == blocks.layer_bytes();
        ensure!(suits && is_layer, Internal, "its tensors do not fit its blocks");
        self.view(weights, Use::Read)?;
        self.slot(operand, Use::Read)?;
        self.slot(result, Use::Write)
    }
}
