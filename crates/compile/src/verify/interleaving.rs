//! Whether a product or a convolution and the nest after it may run as one kernel.

use hlostream_ir::tensor::Dims;

use super::memory::{Checker, Extents, Use};
use crate::kernel::Kernel;
use crate::nest::{Access, Nest, Role, TermKind};
use crate::plan::Plan;
use crate::view::{Layout, View};

/// Whether a nest is elementwise, and may do each of its points as soon as the kernel before it has
/// finished that element of its dense result.
pub fn may_interleave(plan: &Plan, kernel: &Kernel, nest: &Nest) -> bool {
    let [mut of_kernel, mut of_nest] = [(); 2].map(|()| Checker::new(Extents::of(plan)));
    let (result, checked) = match kernel {
        Kernel::Product(product) => (product.result.clone(), of_kernel.product(product)),
        Kernel::Convolution(convolution) => {
            (View::from(&convolution.result), of_kernel.convolution(convolution))
        }
        _ => return false,
    };
    let is_dense = result.layout.is_contiguous() && result.shifts.is_empty();
    let is_plain = |kind: &TermKind| !kind.is_total() && !matches!(kind, TermKind::Carried { .. });
    let is_elementwise = nest.axes.iter().all(|axis| axis.role == Role::Parallel)
        && nest.terms.iter().all(|term| is_plain(&term.kind))
        && nest.stores.iter().all(|store| store.guard.is_none() && !store.each_step);
    if !is_dense || !is_elementwise || nest.point_count() != result.layout.count() {
        return false;
    }
    if checked.and_then(|()| of_nest.nest(nest)).is_err() {
        return false;
    }
    let Some((written, operands)) = of_kernel.touches.split_last() else { return false };

    let dims: Dims = nest.axes.iter().map(|axis| axis.size).collect();
    let in_order = Layout::dense(&dims);
    let keeps_step = |access: &Access, how: Use| {
        access.first_place() == result.first_place()
            && access.element.size_bytes() == result.element.size_bytes()
            && (how == Use::Write || access.element == result.element)
            && nest.layout(access).axes == in_order.axes
            && access.offset.is_none()
            && access.shifts.is_empty()
    };
    let mut accesses = nest.accesses();
    let is_safe = of_nest.touches.iter().all(|touch| {
        let access = accesses.next();
        let spoils_operand = touch.how == Use::Write && operands.iter().any(|own| own.meets(touch));
        !spoils_operand
            && (!touch.meets(written) || access.is_some_and(|own| keeps_step(own, touch.how)))
    });
    is_safe && of_nest.touches.iter().any(|touch| touch.meets(written))
}
