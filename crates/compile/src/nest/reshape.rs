//! Changes to a nest's axes that keep its results.

use super::{Access, Affine, LoopAxis, Nest, Output, Role, TermId, TermKind};
use crate::plan::Place;

impl Nest {
    pub(super) fn affines(&mut self) -> impl Iterator<Item = &mut Affine> {
        let of_terms = self.terms.iter_mut().filter_map(|term| match &mut term.kind {
            TermKind::Load(Access { position, .. }) | TermKind::Position(position) => {
                Some(position)
            }
            _ => None,
        });
        of_terms.chain(self.stores.iter_mut().map(|store| &mut store.access.position))
    }

    /// Which terms some others need, themselves included. The search stops at those that are `known`.
    pub fn needed(
        &self,
        roots: impl Iterator<Item = TermId>,
        known: impl Fn(TermId) -> bool,
    ) -> Vec<bool> {
        let mut is_needed = vec![false; self.terms.len()];
        let mut pending: Vec<TermId> = roots.collect();
        while let Some(term) = pending.pop() {
            if !std::mem::replace(&mut is_needed[term], true) && !known(term) {
                pending.extend(self.terms[term].kind.operands());
            }
        }
        is_needed
    }

    pub(super) fn remove_dead_terms(&mut self) {
        let is_needed = self.needed(self.stores.iter().flat_map(Output::operands), |_| false);
        if is_needed.iter().all(|&is_needed| is_needed) {
            return;
        }
        let counting = |next: &mut usize, &is_needed: &bool| {
            Some(std::mem::replace(next, *next + usize::from(is_needed)))
        };
        let moved_to: Vec<usize> = is_needed.iter().scan(0, counting).collect();
        let mut flags = is_needed.iter();
        self.terms.retain(|_| flags.next() == Some(&true));
        self.terms.iter_mut().for_each(|term| term.kind.rename(|term| moved_to[term]));
        self.stores.iter_mut().for_each(|store| store.rename(|term| moved_to[term]));
    }

    /// With only the terms that it needs, the reduced axes last, and as few axes as possible.
    pub(super) fn simplified(mut self) -> Self {
        self.remove_dead_terms();
        let old = std::mem::take(&mut self.axes);
        let mut order: Vec<usize> = (0..old.len()).filter(|&axis| old[axis].size > 1).collect();
        order.sort_by_key(|&axis| old[axis].role == Role::Reduced);
        // For each new axis, the innermost of the old ones that it stands for.
        let mut kept: Vec<usize> = Vec::new();
        for axis in order {
            let LoopAxis { size, role } = old[axis];
            let adjoins = kept.last().is_some_and(|&outer| {
                let follows = |affine: &mut Affine| {
                    affine.stride(axis).checked_mul(size as isize) == Some(affine.stride(outer))
                };
                old[outer].role == role && self.affines().all(follows)
            });
            let outer = self.axes.pop_if(|_| adjoins).map_or(1, |outer| outer.size);
            kept.truncate(self.axes.len());
            kept.push(axis);
            self.axes.push(LoopAxis { size: outer * size, role });
        }
        for affine in self.affines() {
            affine.strides = kept.iter().map(|&axis| affine.stride(axis)).collect();
        }
        self
    }

    /// The same nest with a last axis of `columns`, if its own last axis is whole rows of that length.
    pub fn in_rows(mut self, columns: usize) -> Option<Self> {
        let last = self.axes.len().checked_sub(1)?;
        let size = self.axes[last].size;
        if !size.is_multiple_of(columns) {
            return None;
        }
        if size > columns {
            self.split_axis(last, columns);
        }
        Some(self)
    }

    /// Makes two axes of one, of which the second has `inner` indices. That must divide its size.
    pub(super) fn split_axis(&mut self, axis: usize, inner: usize) {
        self.axes.insert(axis + 1, LoopAxis { size: inner, ..self.axes[axis] });
        self.axes[axis].size /= inner;
        for affine in self.affines() {
            affine.strides.insert(axis, affine.strides[axis] * inner as isize);
        }
    }

    /// The only total, if it may be combined in any order and nothing at a step depends on it.
    pub fn lone_reduction(&self) -> Option<TermId> {
        let is_fold = |term: &TermId| {
            let kind = &self.terms[*term].kind;
            kind.is_total() || matches!(kind, TermKind::Carried { .. })
        };
        let mut folds = (0..self.terms.len()).filter(is_fold);
        let (Some(total), None) = (folds.next(), folds.next()) else { return None };
        let at_steps = self.stores.iter().filter(|store| store.each_step);
        let is_needed = self.needed(at_steps.flat_map(Output::operands), |_| false);
        (self.terms[total].kind.is_total() && !is_needed[total]).then_some(total)
    }

    /// Cuts the outermost reduced axis of a [`Self::lone_reduction`] into parts of `length` steps.
    /// Gives the nests that put the total of each part at `partials`, and the nest that joins them.
    pub fn in_parts(&self, total: TermId, length: usize, partials: Place) -> (Vec<Self>, Self) {
        let cut = self.axes.iter().take_while(|axis| axis.role != Role::Reduced).count();
        let steps = self.axes[cut].size;
        let element = self.terms[total].element;
        let mut position = Affine::default();
        let mut part_stride = 1;
        for axis in (0..cut).rev() {
            position.add(&Affine::along(axis), part_stride);
            part_stride *= self.axes[axis].size as isize;
        }
        let partial =
            Access { place: partials, element, shifts: Vec::new(), position, offset: None };

        let some_parts = |first: usize, count: usize, size: usize| {
            let mut nest = self.clone();
            nest.stores.retain(|store| store.each_step);
            nest.axes[cut].size = size;
            nest.axes.insert(0, LoopAxis { size: count, role: Role::Parallel });
            for affine in nest.affines() {
                let stride = affine.stride(cut) * length as isize;
                affine.start += stride * first as isize;
                affine.strides.insert(0, stride);
            }
            let mut to = partial.clone();
            to.position.start = part_stride * first as isize;
            to.position.strides.insert(0, part_stride);
            nest.store(total, to, false);
            nest.simplified()
        };
        let mut firsts = vec![some_parts(0, steps / length, length)];
        if !steps.is_multiple_of(length) {
            firsts.push(some_parts(steps / length, 1, steps % length));
        }

        let mut joining = self.clone();
        joining.stores.retain(|store| !store.each_step);
        joining.axes.truncate(cut);
        let part = joining.axis(steps.div_ceil(length), Role::Reduced);
        let mut from = partial;
        from.position.add(&part, part_stride);
        // The total's operand is not needed any more, so the load takes its place.
        let (op, operand) = match self.terms[total].kind {
            TermKind::Reduce(op, _) => (op, self.terms[total].kind.operands()[0]),
            ref other => (hlostream_ir::BinaryOp::Add, other.operands()[0]),
        };
        joining.terms[operand].kind = TermKind::Load(from);
        joining.terms[total].kind = TermKind::Reduce(op, operand);
        (firsts, joining.simplified())
    }
}
