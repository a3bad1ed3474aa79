//! Checks a finished plan's use of memory, so that a fault in the compiler is an error and never
//! corrupts anything. Kernels trust nothing else.
//!
//! Everything that a step touches must lie within its allocation and be aligned. What it writes
//! must be writable, and apart from everything else that it touches, unless its kernel allows it.

use std::ops::Range;

use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::tensor::{ElementType, Orientation, Shape};
use hlostream_ir::{Attention, Op};

use super::kernel::{
    Attending, ExprKind, Fusion, Kernel, Looped, Product, Quantised, QuantisedWork, Values,
};
use super::nest::{Nest, TermKind};
use super::plan::{Base, Place, Plan, PlanSlot, Step};
use super::view::{Layout, Shift, View};

pub(crate) fn verify(plan: &Plan) -> Result<()> {
    let mut checker = Checker { plan, arena_bytes: plan.arena_bytes, touches: Vec::new() };
    for (index, step) in plan.steps.iter().enumerate() {
        checker.touches.clear();
        let checked = checker.step(step).and_then(|()| checker.overlaps());
        checked.map_err(|error| error.at(format!("step {index} of the plan, {step}")))?;
    }
    Ok(())
}

/// Checks the extents of a nest that a back end has made for a plan, in an arena of its own size.
pub fn verify_nest(plan: &Plan, arena_bytes: usize, nest: &Nest) -> Result<()> {
    let checker = Checker { plan, arena_bytes, touches: Vec::new() };
    let loads = nest.terms.iter().filter_map(|term| match &term.kind {
        TermKind::Load(access) => Some((access, Use::Read)),
        _ => None,
    });
    for (access, how) in loads.chain(nest.stores.iter().map(|store| (&store.access, Use::Write))) {
        checker.bytes(access.place, access.element, nest.reach(access), how)?;
    }
    Ok(())
}

/// Whether a fusion may do each of its indices as soon as the product before it has finished that
/// element of its dense result.
pub fn may_interleave(plan: &Plan, product: &Product, fusion: &Fusion) -> bool {
    let mut checker = Checker { plan, arena_bytes: plan.arena_bytes, touches: Vec::new() };
    let result = &product.result;
    let is_dense = result.layout.is_contiguous() && result.shifts.is_empty();
    if !is_dense || result.layout.count() != fusion.count || checker.product(product).is_err() {
        return false;
    }
    let Some(written) = checker.touches.pop() else { return false };
    let operands = checker.touches.len();
    let keeps_step = |touch: &Touch| {
        let is_same = touch.bytes == written.bytes;
        !touch.meets(&written) || is_same && touch.in_step == Some(result.element.size_bytes())
    };
    checker.fusion(fusion).and_then(|()| checker.overlaps()).is_ok()
        && checker.touches[operands..].iter().all(keeps_step)
        && checker.touches[operands..].iter().any(|touch| touch.meets(&written))
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
}

struct Touch {
    base: Base,
    bytes: Range<usize>,
    how: Use,
    /// The size of its elements, if it goes through them in order and in step with the others.
    in_step: Option<usize>,
}

impl Touch {
    fn meets(&self, other: &Self) -> bool {
        self.base == other.base
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

struct Checker<'a> {
    plan: &'a Plan,
    arena_bytes: usize,
    touches: Vec<Touch>,
}

impl Checker<'_> {
    fn step(&mut self, step: &Step) -> Result<()> {
        let lands = step.targets().iter().all(|&to| to <= self.plan.steps.len());
        ensure!(lands, Internal, "it jumps past the end");
        match step {
            Step::Kernel(kernel) => self.kernel(kernel),
            Step::Jump { .. } => Ok(()),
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
            Kernel::Fusion(fusion) => self.fusion(fusion),
            Kernel::Copy { from, to } => {
                let agree = from.layout.dims() == to.layout.dims()
                    && from.element.size_bytes() == to.element.size_bytes();
                ensure!(agree, Internal, "its two sides differ");
                self.view(from, Use::Read, true)?;
                self.view(to, Use::Write, true)
            }
            Kernel::Product(product) => self.product(product),
            Kernel::Convolution(convolution) => {
                self.slot(&convolution.input, Use::Read)?;
                self.view(&convolution.weights, Use::Read, false)?;
                self.slot(&convolution.result, Use::Write)
            }
            Kernel::Looped(looped) => self.looped(looped),
            Kernel::Attention(attending) => self.attention(attending),
            Kernel::Quantised(quantised) => self.quantised(quantised),
            // A scatter's results are its inputs.
            Kernel::Op { op: Op::Scatter { .. }, operands, results } => {
                ensure!(operands.starts_with(results), Internal, "it is not in place");
                self.slots(&operands[results.len()..], results)
            }
            Kernel::Op { operands, results, .. } => self.slots(operands, results),
        }
    }

    fn fusion(&mut self, fusion: &Fusion) -> Result<()> {
        let view = |checker: &mut Self, view: &View, expr: usize, how| {
            let per_row = fusion.exprs[expr].per_row;
            let count = fusion.count / fusion.columns.filter(|_| per_row).unwrap_or(1);
            let agrees = view.layout.count() == count && view.element == fusion.exprs[expr].element;
            ensure!(agrees, Internal, "the view of {} is not its expression's", view.place);
            checker.view(view, how, !per_row)
        };
        for (id, expr) in fusion.exprs.iter().enumerate() {
            match &expr.kind {
                ExprKind::Load(from) => view(self, from, id, Use::Read)?,
                &ExprKind::Lookup { table, last, .. } => {
                    self.run(table, expr.element, last as usize + 1, Use::Read)?;
                }
                _ => {}
            }
        }
        fusion
            .stores
            .iter()
            .try_for_each(|store| view(self, &store.view, store.expr, Use::Write))?;
        let Some(fold) = &fusion.fold else { return Ok(()) };
        let results = fold.outer * fold.inner;
        ensure!(results * fold.reduced == fusion.count, Internal, "its fold is of another size");
        self.run(fold.result, fusion.exprs[fold.expr].element, results, Use::Write)
    }

    fn product(&mut self, Product { lhs, rhs, result }: &Product) -> Result<()> {
        let [a, b, c] = [lhs, rhs, result].map(|view| view.layout.dims());
        let agree = match (&a[..], &b[..], &c[..]) {
            ([a @ .., m, k], [b @ .., depth, n], [c @ .., rows, columns]) => {
                a == c && b == c && [k, m, n] == [depth, rows, columns]
            }
            _ => false,
        };
        ensure!(agree, Internal, "its matrices do not fit together");
        self.view(lhs, Use::Read, false)?;
        self.view(rhs, Use::Read, false)?;
        self.view(result, Use::Write, false)
    }

    fn attention(&mut self, attending: &Attending) -> Result<()> {
        use ElementType::{Bf16, Bool, F16, F32, I32};
        let [_, positions, depth, width] = attending.sizes();
        let floats = &[F32, F16, Bf16][..];
        let expected: [(&[usize], &[ElementType]); 8] = [
            (&[depth], floats),
            (&[positions, depth], floats),
            (&[positions, width], floats),
            (&[positions], &[F32]),
            (&[positions], &[Bool]),
            (&[], &[I32]),
            (&[], &[I32]),
            (&[width], &[F32]),
        ];
        let rows = attending.views[Attention::FIRST].layout.dims();
        for (at, (view, (inner, elements))) in attending.views.iter().zip(expected).enumerate() {
            let agrees = view.layout.dims()[..] == [&rows[..], inner].concat()
                && elements.contains(&view.element)
                && view.shifts.is_empty();
            ensure!(agrees, Internal, "its view {at} does not fit the others");
            self.view(view, if at == Attention::RESULT { Use::Write } else { Use::Read }, false)?;
        }
        Ok(())
    }

    fn quantised(&mut self, quantised: &Quantised) -> Result<()> {
        let Quantised { work, blocks, weights, operand, result } = quantised;
        let Orientation { rows, depth, .. } = blocks.matrix;
        let count = result.shape.dims()[0];
        let element = operand.shape.element_type();
        let (suits, operand_length, result_length) = match work {
            QuantisedWork::Product => (element == ElementType::F32, depth, rows),
            QuantisedWork::LookUp => (element.is_integer(), 1, depth),
        };
        let agrees = suits
            && weights.shape.size_bytes() == blocks.size_bytes()
            && operand.shape.element_count() == count * operand_length
            && result.shape == Shape::new(ElementType::F32, [count, result_length]);
        ensure!(agrees, Internal, "its tensors do not fit its blocks");
        self.slot(weights, Use::Read)?;
        self.slot(operand, Use::Read)?;
        self.slot(result, Use::Write)
    }

    fn looped(&mut self, looped: &Looped) -> Result<()> {
        for operand in &looped.operands {
            if let Values::Memory(view) = &operand.values {
                let agrees = view.layout.dims()[..] == *operand.shape.dims();
                ensure!(agrees, Internal, "the view of {} is not its operand's", view.place);
                self.view(view, Use::Read, false)?;
            }
        }
        self.slots(&[], &looped.results)
    }

    fn slots(&mut self, read: &[PlanSlot], written: &[PlanSlot]) -> Result<()> {
        read.iter().try_for_each(|slot| self.slot(slot, Use::Read))?;
        written.iter().try_for_each(|slot| self.slot(slot, Use::Write))
    }

    fn slot(&mut self, PlanSlot { place, shape }: &PlanSlot, how: Use) -> Result<()> {
        self.run(*place, shape.element_type(), shape.element_count(), how)
    }

    /// Consecutive elements.
    fn run(&mut self, place: Place, element: ElementType, count: usize, how: Use) -> Result<()> {
        if count > 0 {
            let bytes = self.bytes(place, element, [0, count as i128 - 1], how)?;
            self.touches.push(Touch { base: place.base, bytes, how, in_step: None });
        }
        Ok(())
    }

    fn view(&mut self, view: &View, how: Use, may_be_in_step: bool) -> Result<()> {
        let View { place, element, ref layout, ref shifts } = *view;
        ensure!(layout.count() > 0, Internal, "the view of {place} is empty");
        let is_sound = how == Use::Read || has_distinct_positions(layout);
        ensure!(is_sound, Internal, "it writes an element of {place} twice");
        let mut range = [layout.start as i128; 2];
        let of_axes = layout.axes.iter().map(|axis| (axis.stride, axis.size - 1));
        for (stride, most) in of_axes.chain(shifts.iter().map(|shift| (shift.stride, shift.most))) {
            range[usize::from(stride > 0)] += stride as i128 * most as i128;
        }
        for &Shift { index, element, .. } in shifts {
            self.run(index, element, 1, Use::Read)?;
        }
        let bytes = self.bytes(place, element, range, how)?;
        let is_in_step = may_be_in_step && shifts.is_empty() && layout.is_contiguous();
        let in_step = is_in_step.then_some(element.size_bytes());
        self.touches.push(Touch { base: place.base, bytes, how, in_step });
        Ok(())
    }

    /// The bytes from the first to the last of some positions, if they may be used so.
    fn bytes(
        &self,
        place: Place,
        element: ElementType,
        [first, last]: [i128; 2],
        how: Use,
    ) -> Result<Range<usize>> {
        let plan = self.plan;
        let is_aliased = |index| plan.aliases.iter().any(|&(argument, _)| argument == index);
        let held = match place.base {
            Base::Argument(index) if !is_aliased(index) => plan.arguments.get(index),
            Base::Constant(index) => plan.constants.get(index).map(|literal| literal.shape()),
            Base::Result(index) => plan.results.get(index),
            _ => None,
        };
        let size_bytes = match place.base {
            Base::Arena => self.arena_bytes,
            _ => held.ok_or_else(|| err!(Internal, "{place} has no memory"))?.size_bytes(),
        };
        let is_writable = matches!(place.base, Base::Arena | Base::Result(_));
        ensure!(how == Use::Read || is_writable, Internal, "{place} is not writable");
        let is_aligned = place.offset_bytes.is_multiple_of(element.real().size_bytes());
        ensure!(is_aligned, Internal, "{place} is not aligned for {element}");
        let byte =
            |position: i128| place.offset_bytes as i128 + position * element.size_bytes() as i128;
        let start = byte(first);
        let end = byte(last + 1);
        let fits = 0 <= start && end <= size_bytes as i128;
        ensure!(fits, Internal, "bytes {start} to {end} of {place} are not among its {size_bytes}");
        Ok(start as usize..end as usize)
    }

    fn overlaps(&self) -> Result<()> {
        let writes = self.touches.iter().enumerate().filter(|(_, touch)| touch.how == Use::Write);
        for (at, written) in writes {
            let clashes = |(index, other): (usize, &Touch)| {
                let is_in_place = other.how == Use::Read
                    && other.bytes == written.bytes
                    && other.in_step.is_some()
                    && other.in_step == written.in_step;
                index != at && other.meets(written) && !is_in_place
            };
            let place = Place { base: written.base, offset_bytes: written.bytes.start };
            let is_alone = !self.touches.iter().enumerate().any(clashes);
            ensure!(is_alone, Internal, "it writes {place} while it uses that for something else");
        }
        Ok(())
    }
}

/// Whether each axis steps over all those with smaller strides.
fn has_distinct_positions(layout: &Layout) -> bool {
    let mut axes = layout.axes.clone();
    axes.retain(|axis| axis.size > 1);
    axes.sort_unstable_by_key(|axis| axis.stride.abs());
    let mut reach = 0;
    axes.iter().all(|axis| {
        let clears = axis.stride.unsigned_abs() > reach;
        reach += axis.stride.unsigned_abs() * (axis.size - 1);
        clears
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten `f32`s at a place.
    fn ten(base: Base, offset_bytes: usize) -> View {
        let place = Place { base, offset_bytes };
        (&PlanSlot { place, shape: Shape::new(ElementType::F32, [10]) }).into()
    }

    /// What the verifier says of a copy, in a plan whose arena has 80 bytes.
    fn verdict(from: View, to: View) -> Result<()> {
        let shapes = vec![Shape::new(ElementType::F32, [10])];
        verify(&Plan {
            steps: vec![Step::Kernel(Kernel::Copy { from, to })],
            origins: vec![Default::default()],
            arguments: shapes.clone(),
            results: shapes,
            aliases: Vec::new(),
            constants: Vec::new(),
            arena_bytes: 80,
            cost_ns: None,
        })
    }

    #[test]
    fn each_misuse_of_memory_is_an_error() {
        let argument = ten(Base::Argument(0), 0);
        let arena = |offset| ten(Base::Arena, offset);
        verdict(argument.clone(), arena(40)).unwrap();
        verdict(arena(0), arena(40)).unwrap();

        let with_stride = |stride| {
            let mut view = arena(0);
            view.layout.axes[0].stride = stride;
            view
        };
        let misuses = [
            (argument.clone(), arena(44), "are not among its 80"),
            (with_stride(-1), arena(40), "bytes -36 to 4"),
            (argument.clone(), arena(2), "is not aligned"),
            (arena(0), argument.clone(), "is not writable"),
            (ten(Base::Argument(1), 0), arena(0), "has no memory"),
            (arena(0), arena(36), "uses that for something else"),
            (argument, with_stride(0), "twice"),
        ];
        for (from, to, expected) in misuses {
            let message = verdict(from, to).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
