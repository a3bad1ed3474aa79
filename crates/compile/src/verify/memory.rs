//! The bytes that a step touches.

use std::ops::Range;

use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::tensor::ElementType;

use crate::plan::{Base, Place, Plan, PlanSlot};
use crate::view::{Shift, View};

/// The memory that kernels are given.
#[derive(Clone, Copy)]
pub enum Extents<'a> {
    /// That of a plan, with an arena that a back end may have made larger.
    Plan { plan: &'a Plan, arena_bytes: usize },
    /// Only arguments and results, of so many bytes each.
    Apart { arguments: &'a [usize], results: &'a [usize] },
}

impl<'a> Extents<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        Self::Plan { plan, arena_bytes: plan.arena_bytes }
    }

    fn size_bytes(self, base: Base) -> Option<usize> {
        match (self, base) {
            (Self::Plan { arena_bytes, .. }, Base::Arena) => Some(arena_bytes),
            (Self::Plan { plan, .. }, Base::Argument(index)) => {
                let is_aliased = plan.aliases.iter().any(|&(argument, _)| argument == index);
                Some(plan.arguments.get(index).filter(|_| !is_aliased)?.size_bytes())
            }
            (Self::Plan { plan, .. }, Base::Constant(index)) => {
                Some(plan.constants.get(index)?.shape().size_bytes())
            }
            (Self::Plan { plan, .. }, Base::Result(index)) => {
                Some(plan.results.get(index)?.size_bytes())
            }
            (Self::Apart { arguments, .. }, Base::Argument(index)) => arguments.get(index).copied(),
            (Self::Apart { results, .. }, Base::Result(index)) => results.get(index).copied(),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Read,
    Write,
}

pub(super) struct Touch {
    pub base: Base,
    pub bytes: Range<usize>,
    pub how: Use,
}

impl Touch {
    pub(super) fn meets(&self, other: &Self) -> bool {
        self.base == other.base
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

/// Gathers what one step touches, and checks each part as it is added.
pub(super) struct Checker<'a> {
    extents: Extents<'a>,
    pub touches: Vec<Touch>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(extents: Extents<'a>) -> Self {
        Self { extents, touches: Vec::new() }
    }

    pub(super) fn slots(&mut self, read: &[PlanSlot], written: &[PlanSlot]) -> Result<()> {
        read.iter().try_for_each(|slot| self.slot(slot, Use::Read))?;
        written.iter().try_for_each(|slot| self.slot(slot, Use::Write))
    }

    pub(super) fn slot(&mut self, PlanSlot { place, shape }: &PlanSlot, how: Use) -> Result<()> {
        self.run(*place, shape.element_type(), shape.element_count(), how)
    }

    /// Consecutive elements.
    pub(super) fn run(
        &mut self,
        place: Place,
        element: ElementType,
        count: usize,
        how: Use,
    ) -> Result<()> {
        if count == 0 { Ok(()) } else { self.touch(place, element, [0, count as i128 - 1], how) }
    }

    pub(super) fn view(&mut self, view: &View, how: Use) -> Result<()> {
        let View { place, element, ref layout, ref shifts } = *view;
        ensure!(layout.count() > 0, Internal, "the view of {place} is empty");
        let is_sound = how == Use::Read || layout.has_distinct_positions();
        ensure!(is_sound, Internal, "it writes an element of {place} twice");
        let mut range = [layout.start as i128; 2];
        let of_axes = layout.axes.iter().map(|axis| (axis.stride, axis.size - 1));
        for (stride, most) in of_axes.chain(shifts.iter().map(|shift| (shift.stride, shift.most))) {
            range[usize::from(stride > 0)] += stride as i128 * most as i128;
        }
        self.shifts(shifts)?;
        self.touch(place, element, range, how)
    }

    pub(super) fn shifts(&mut self, shifts: &[Shift]) -> Result<()> {
        shifts.iter().try_for_each(|shift| self.run(shift.index, shift.element, 1, Use::Read))
    }

    /// Adds the bytes from the first to the last of some positions, if they may be used so.
    pub(super) fn touch(
        &mut self,
        place: Place,
        element: ElementType,
        [first, last]: [i128; 2],
        how: Use,
    ) -> Result<()> {
        let size_bytes = self.extents.size_bytes(place.base);
        let size_bytes = size_bytes.ok_or_else(|| err!(Internal, "{place} has no memory"))?;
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
        self.touches.push(Touch { base: place.base, bytes: start as usize..end as usize, how });
        Ok(())
    }

    /// Fails if a write meets another touch, unless that is a read and `is_in_place` holds for the
    /// numbers of the two.
    pub(super) fn overlaps(&self, is_in_place: impl Fn(usize, usize) -> bool) -> Result<()> {
        let writes = self.touches.iter().enumerate().filter(|(_, touch)| touch.how == Use::Write);
        for (at, written) in writes {
            let clashes = |(index, other): (usize, &Touch)| {
                index != at
                    && other.meets(written)
                    && !(other.how == Use::Read && is_in_place(at, index))
            };
            let place = Place { base: written.base, offset_bytes: written.bytes.start };
            let is_alone = !self.touches.iter().enumerate().any(clashes);
            ensure!(is_alone, Internal, "it writes {place} while it uses that for something else");
        }
        Ok(())
    }
}
