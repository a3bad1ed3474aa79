//! What memory a step touches.

use crate::kernel::{ExprKind, Kernel, Values};
use crate::plan::{Place, PlanSlot, Step};
use crate::view::View;

#[derive(Clone, Copy)]
pub(super) struct BufferAccess {
    pub writes: bool,
    /// The bytes touched, if they are all of a run from the start of the buffer.
    pub span: Option<usize>,
    /// Whether the step goes through the elements in step with its other such accesses, reading
    /// each before it writes any at the same index.
    pub in_step: bool,
}

/// See [`BufferAccess::span`].
pub(super) fn span(view: &View) -> Option<usize> {
    let from_start =
        view.place.offset_bytes == 0 && view.layout.start == 0 && view.shifts.is_empty();
    (from_start && view.layout.is_contiguous())
        .then(|| view.layout.count() * view.element.size_bytes())
}

const READ: BufferAccess = BufferAccess { writes: false, span: None, in_step: false };
const WRITE: BufferAccess = BufferAccess { writes: true, ..READ };

type Visitor<'a> = dyn FnMut(&mut Place, BufferAccess) + 'a;

/// Calls `visitor` for every place in a step, reads first.
pub(super) fn visit(step: &mut Step, visitor: &mut Visitor) {
    match step {
        Step::Kernel(kernel) => visit_kernel(kernel, visitor),
        Step::Jump { .. } => {}
        Step::JumpUnless { condition: place, .. } | Step::Switch { index: place, .. } => {
            visitor(place, READ)
        }
        Step::Outfeed { tensors, .. } | Step::Fail { values: tensors, .. } => {
            visit_slots(tensors, &mut [], visitor)
        }
        Step::Infeed { tensors } => visit_slots(&mut [], tensors, visitor),
        Step::HostCall { operands, results, .. } => visit_slots(operands, results, visitor),
        Step::Seed { result } | Step::DeviceIndex { result } => visitor(result, WRITE),
        Step::Exchange(exchange) => {
            visitor(&mut exchange.source.place, READ);
            visitor(&mut exchange.target.place, WRITE);
        }
    }
}

fn visit_kernel(kernel: &mut Kernel, visitor: &mut Visitor) {
    match kernel {
        Kernel::Fusion(fusion) => {
            let per_row: Vec<bool> =
                fusion.stores.iter().map(|store| fusion.exprs[store.expr].per_row).collect();
            for expr in &mut fusion.exprs {
                match &mut expr.kind {
                    ExprKind::Load(view) => {
                        visit_view(view, BufferAccess { in_step: !expr.per_row, ..READ }, visitor)
                    }
                    ExprKind::Lookup { table, .. } => visitor(table, READ),
                    _ => {}
                }
            }
            for (store, per_row) in fusion.stores.iter_mut().zip(per_row) {
                visit_view(&mut store.view, BufferAccess { in_step: !per_row, ..WRITE }, visitor);
            }
            fusion.fold.iter_mut().for_each(|fold| visitor(&mut fold.result, WRITE));
        }
        Kernel::Copy { from, to } => {
            let in_step = span(from).is_some() && span(to).is_some();
            visit_view(from, BufferAccess { in_step, ..READ }, visitor);
            visit_view(to, BufferAccess { in_step, ..WRITE }, visitor);
        }
        Kernel::Product(product) => {
            visit_view(&mut product.lhs, READ, visitor);
            visit_view(&mut product.rhs, READ, visitor);
            visit_view(&mut product.result, WRITE, visitor);
        }
        Kernel::Convolution(convolution) => {
            visitor(&mut convolution.input.place, READ);
            visit_view(&mut convolution.weights, READ, visitor);
            visitor(&mut convolution.result.place, WRITE);
        }
        Kernel::Looped(looped) => {
            for operand in &mut looped.operands {
                if let Values::Memory(view) = &mut operand.values {
                    visit_view(view, READ, visitor);
                }
            }
            visit_slots(&mut [], &mut looped.results, visitor);
        }
        Kernel::Attention(attending) => {
            let [operands @ .., result] = &mut attending.views;
            operands.iter_mut().for_each(|view| visit_view(view, READ, visitor));
            visit_view(result, WRITE, visitor);
        }
        Kernel::Quantised(quantised) => {
            visitor(&mut quantised.operand.place, READ);
            visitor(&mut quantised.result.place, WRITE);
        }
        Kernel::Op { operands, results, .. } => visit_slots(operands, results, visitor),
    }
}

fn visit_view(view: &mut View, access: BufferAccess, visitor: &mut Visitor) {
    view.shifts.iter_mut().for_each(|shift| visitor(&mut shift.index, READ));
    let span = span(view);
    visitor(&mut view.place, BufferAccess { span, ..access });
}

fn visit_slots(read: &mut [PlanSlot], written: &mut [PlanSlot], visitor: &mut Visitor) {
    read.iter_mut().for_each(|slot| visitor(&mut slot.place, READ));
    written.iter_mut().for_each(|slot| visitor(&mut slot.place, WRITE));
}
