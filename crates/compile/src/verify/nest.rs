//! What a back end takes for granted of a nest.

use hlostream_ir::Op;
use hlostream_ir::error::{Result, ensure};
use hlostream_ir::tensor::ElementType;
use smallvec::SmallVec;

use super::memory::{Checker, Extents, Use};
use crate::nest::{Access, Destination, Nest, Output, Role, Term, TermId, TermKind};
use crate::target::Target;
use crate::view::Axis;

/// Fails unless the nest is well typed and in the target's instructions, stays within its memory,
/// and has parallel points that neither write the same bytes nor read what another writes.
pub fn verify_nest(nest: &Nest, extents: Extents, target: &Target) -> Result<()> {
    for (id, term) in nest.terms.iter().enumerate() {
        ensure!(is_well_typed(nest, id, term), Internal, "its term {id} is ill-formed");
        ensure!(nest.is_legal(term, target), Internal, "its term {id} is no instruction");
    }
    for store in &nest.stores {
        let place = store.access.place;
        let element = |term: TermId| nest.terms.get(term).map(|term| term.element);
        let is_typed = element(store.term) == Some(store.access.element)
            && store.guard.is_none_or(|guard| element(guard) == Some(ElementType::Bool));
        ensure!(is_typed, Internal, "its store to {place} is ill-formed");
        ensure!(writes_apart(nest, store), Internal, "it writes an element of {place} twice");
    }

    let mut checker = Checker::new(extents);
    checker.nest(nest)?;
    let load_count = nest.loads().count();
    checker.overlaps(|written, read| {
        let store = &nest.stores[written - load_count];
        let mut loads = nest.terms.iter().enumerate().filter_map(|(id, term)| match &term.kind {
            TermKind::Load(access) => Some((id, access)),
            _ => None,
        });
        loads.nth(read).is_some_and(|(id, load)| {
            load.coincides_with(&store.access) && may_update(nest, store, id)
        })
    })
}

impl Checker<'_> {
    /// Adds a touch for each of the nest's [accesses](Nest::accesses), and then their shifts'.
    pub(super) fn nest(&mut self, nest: &Nest) -> Result<()> {
        let loads = nest.loads().map(|access| (access, Use::Read));
        for (access, how) in
            loads.chain(nest.stores.iter().map(|store| (&store.access, Use::Write)))
        {
            self.touch(access.place, access.element, nest.reach(access), how)?;
        }
        nest.accesses().try_for_each(|access| self.shifts(&access.shifts))
    }
}

fn is_well_typed(nest: &Nest, id: TermId, Term { element, kind }: &Term) -> bool {
    let has_type = |term: TermId| nest.terms.get(term).is_some_and(|term| term.element == *element);
    if let &TermKind::Carried { initial, next } = kind {
        return initial < id && has_type(initial) && has_type(next);
    }
    let operands = kind.operands();
    if operands.iter().any(|&operand| operand >= id) {
        return false;
    }
    match kind {
        TermKind::Load(access) => access.element == *element,
        TermKind::Constant(scalar) => scalar.shape().element_type() == *element,
        TermKind::Position(_) => matches!(element, ElementType::I32 | ElementType::I64),
        TermKind::Apply(op, _) => {
            let Some(last) = operands.last().map(|&last| nest.terms[last].element) else {
                return false;
            };
            let expected = |at| if at == 0 && *op == Op::Select { ElementType::Bool } else { last };
            let mut found = operands.iter().map(|&operand| nest.terms[operand].element).enumerate();
            found.all(|(at, own)| own == expected(at)) && op.result_element(last) == *element
        }
        _ => operands.into_iter().all(has_type),
    }
}

/// Whether a store may overwrite what the term `load` takes from the same address. Where several
/// threads share a reduction, each loads what its steps need, and one may do so late. What comes
/// after the totals is done by one thread.
fn may_update(nest: &Nest, store: &Output, load: TermId) -> bool {
    let is_update = matches!(store.destination, Destination::Indexed(_) | Destination::InWindow);
    if is_update || nest.count(&[Role::Reduced]) == 1 {
        return true;
    }
    if nest.carries() {
        return false;
    }
    let totals = (0..nest.terms.len()).filter(|&id| nest.terms[id].kind.is_total());
    let stored_in_steps = nest.stores.iter().filter(|store| store.each_step);
    let in_steps = totals.chain(stored_in_steps.flat_map(Output::operands));
    store.each_step || !nest.needed(in_steps, |_| false)[load]
}

/// Whether points that may run at once store to different positions.
fn writes_apart(nest: &Nest, store: &Output) -> bool {
    let Access { position, offset, .. } = &store.access;
    let indexed: &[Axis] = match &store.destination {
        Destination::Affine => &[],
        Destination::Indexed(axes) => axes,
        Destination::Divided(layout) => return layout.has_distinct_positions(),
        Destination::InWindow => return true,
    };
    let reach: usize =
        indexed.iter().map(|axis| axis.stride.unsigned_abs() * (axis.size - 1)).sum();
    if offset.map_or(0, |offset| offset.most) != reach {
        return false;
    }

    // A position is a sum of digits, each with a stride and a size.
    let mut digits: SmallVec<[Digit; 8]> =
        indexed.iter().map(|axis| Digit::of(*axis, Freedom::Indexed)).collect();
    for (at, axis) in nest.axes.iter().enumerate() {
        let own = Axis { size: axis.size, stride: position.stride(at) };
        match axis.role {
            Role::Reduced if !store.each_step && own.stride != 0 => return false,
            Role::Reduced if !store.each_step => {}
            Role::Parallel | Role::Reduced => digits.push(Digit::of(own, Freedom::AtOnce)),
            Role::Ordered | Role::Window if own.stride == 0 => {}
            Role::Ordered | Role::Window => digits.push(Digit::of(own, Freedom::InTurn)),
        }
    }
    digits.sort_unstable_by_key(|digit| digit.stride);
    are_readable(&digits, nest.count(&[Role::Ordered]) == 1)
}

#[derive(Clone, Copy, PartialEq)]
enum Freedom {
    /// An axis whose points may run at once.
    AtOnce,
    InTurn,
    /// An index that data chooses.
    Indexed,
}

struct Digit {
    stride: usize,
    reach: usize,
    freedom: Freedom,
}

impl Digit {
    fn of(Axis { size, stride }: Axis, freedom: Freedom) -> Self {
        let stride = stride.unsigned_abs();
        Self { stride, reach: stride.saturating_mul(size - 1), freedom }
    }
}

/// Whether each digit that runs at once can be read back from the sum. `digits` ascend by stride.
///
/// Digits whose ranges overlap form a group, which is readable if its strides are multiples of its
/// first. A digit that runs at once must be alone in its group. But a scatter without ordered axes
/// has one window in each part of its target, and indices that move it whole are harmless.
fn are_readable(digits: &[Digit], has_one_window: bool) -> bool {
    let mut reach = 0usize;
    let mut group = (0, 0, 0);
    digits.iter().all(|digit| {
        if digit.stride > reach {
            group = (digit.stride, 0, 0);
        }
        reach = reach.saturating_add(digit.reach);
        let (unit, at_once, others) = &mut group;
        match digit.freedom {
            Freedom::AtOnce => *at_once += 1,
            Freedom::Indexed if has_one_window => {}
            _ => *others += 1,
        }
        *unit > 0
            && digit.stride.is_multiple_of(*unit)
            && (*at_once == 0 || *at_once + *others == 1)
    })
}
