//! Rows of two to four elements, such as a pixel's colours, while the lanes go from row to row.
//!
//! A vector's rows are loaded and stored as whole runs of memory, and sorted in registers. Usually
//! each point then has one column. Where most of a nest's memory is such rows, each has one run
//! instead, and it is the other operands that are sorted.

use hlostream_compile::nest::{Access, Nest, Output, Role, TermId, TermKind};

use super::point::{NestGenerator, Point};
use super::scalar::{Number, decode, encode, kind_of};
use super::schedule::Schedule;
use crate::machine::{Lanes, Memory, Vectors};

impl Schedule {
    /// The axis along an access's short rows, if they adjoin along `lane_axis`.
    pub(super) fn row_axis_of(
        &self,
        nest: &Nest,
        access: &Access,
        lane_axis: usize,
    ) -> Option<usize> {
        let length = access.position.stride(lane_axis).unsigned_abs();
        if !(2..=4).contains(&length) || access.element.is_complex() {
            return None;
        }
        let scattered = access.offset.map_or(0, |offset| self.varies[offset.term]);
        let is_row = |&axis: &usize| {
            nest.axes[axis].size == length
                && access.position.stride(axis).abs() == 1
                && scattered & (1 << axis | 1 << lane_axis) == 0
        };
        (0..nest.axes.len()).find(is_row)
    }

    /// The same, if both the rows and their elements go forward.
    fn forward_row_axis(&self, nest: &Nest, access: &Access, lane_axis: usize) -> Option<usize> {
        let goes_forward = |axis: usize| access.position.stride(axis) > 0;
        let axis = self.row_axis_of(nest, access, lane_axis)?;
        (goes_forward(axis) && goes_forward(lane_axis)).then_some(axis)
    }

    /// The same for a store, which must write every element.
    pub(super) fn stored_row_axis(
        &self,
        nest: &Nest,
        store: &Output,
        lane_axis: usize,
    ) -> Option<usize> {
        let Output { access, guard, each_step, .. } = store;
        let axis = self.forward_row_axis(nest, access, lane_axis)?;
        let is_free = self.outer.iter().all(|&own| nest.axes[own].role == Role::Parallel);
        (is_free && guard.is_none() && !each_step).then_some(axis)
    }

    fn has_plain_rows(&self, nest: &Nest, access: &Access) -> bool {
        self.lane_axis.zip(self.row_axis).is_some_and(|(lane_axis, axis)| {
            self.forward_row_axis(nest, access, lane_axis) == Some(axis)
        })
    }

    /// Whether the points can be runs, and that takes less sorting.
    pub(super) fn suits_runs(&self, nest: &Nest, vector_bytes: usize) -> bool {
        let is_simple = |access: &Access| {
            let fits = access.element.size_bytes() * self.lanes <= vector_bytes;
            fits && access.offset.is_none() && !access.element.is_complex()
        };
        let is_plain = |access: &&Access| self.has_plain_rows(nest, access);
        let moves =
            |access: &&Access| self.lane_axis.is_some_and(|axis| access.position.stride(axis) != 0);
        self.reduced.is_empty()
            && !nest.terms.iter().any(|term| matches!(term.kind, TermKind::Position(_)))
            && nest.accesses().all(is_simple)
            && nest.stores.iter().all(|store| store.guard.is_none() && is_plain(&&store.access))
            && 2 * nest.accesses().filter(is_plain).count() > nest.accesses().filter(moves).count()
    }
}

impl<'a> NestGenerator<'a> {
    /// Loads a point's elements by loading their whole rows, which the other columns then share.
    pub(super) fn load_column(&self, access: &Access, point: &Point<'a>) -> Option<Number<'a>> {
        let lane_axis = self.schedule.lane_axis?;
        let axis = self.schedule.row_axis_of(self.nest, access, lane_axis)?;
        let kind = kind_of(access.element).int();
        if point.at[axis].counter.is_some() || !self.builder.is_one_full_register(kind) {
            return None;
        }
        let length = self.nest.axes[axis].size;
        let index = point.at[axis].offset;
        let column = if access.position.stride(axis) > 0 { index } else { length - 1 - index };
        let goes_back = access.position.stride(lane_axis) < 0;
        let rows_before = if goes_back { self.schedule.lanes - 1 } else { 0 };

        let own = self.memory(access, point, Some(0));
        let runs = self.runs(own, rows_before * length + column, length);
        let runs = Vectors::from_iter(runs.map(|run| self.builder.load(kind, run)));
        let bits = Lanes::column(&runs, column);
        Some(decode(if goes_back { bits.reversed() } else { bits }, access.element).into())
    }

    /// Does all the work of one vector of rows, with a run at each of its points.
    pub(super) fn in_runs(&self, row: &mut [Point<'a>]) {
        self.focus(&row[0]);
        for (id, term) in self.nest.terms.iter().enumerate() {
            if let TermKind::Load(access) = &term.kind {
                let runs = self.load_runs(id, access, row);
                row.iter_mut()
                    .zip(runs)
                    .for_each(|(point, run)| point.values[id] = Some(run.into()));
            }
        }
        self.builder.side_by_side(row.len(), |at| self.evaluate_stored(&mut row[at], false));
        for Output { term, access, .. } in &self.nest.stores {
            let runs = self.runs(self.memory(access, &row[0], None), 0, row.len());
            for (point, run) in row.iter().zip(runs) {
                encode(point.value(*term).real, access.element).store(
                    run,
                    None,
                    &self.extent(access),
                );
            }
        }
    }

    fn load_runs(&self, term: TermId, access: &Access, row: &[Point<'a>]) -> Vectors<'a> {
        if self.schedule.has_plain_rows(self.nest, access) {
            let runs = self.runs(self.memory(access, &row[0], None), 0, row.len());
            let load = |run| self.builder.load(kind_of(access.element).int(), run);
            return runs.map(|run| decode(load(run), access.element)).collect();
        }
        let columns = Vectors::from_iter(row.iter().map(|point| self.load(access, point).real));
        let varies = |axis: usize| self.schedule.varies[term] >> axis & 1 == 1;
        let is_one_number =
            !self.varies_across_lanes(term) && !self.schedule.row_axis.is_some_and(varies);
        if is_one_number { columns } else { Lanes::rows(&columns) }
    }

    /// Does the last stores of the points of one vector of rows, whose values are known.
    pub(super) fn store_rows(&self, row: &[Point<'a>]) {
        let schedule = self.schedule;
        self.focus(&row[0]);
        for store in self.nest.stores.iter().filter(|store| !store.each_step) {
            let Output { term, access, .. } = store;
            let axis =
                schedule.lane_axis.and_then(|own| schedule.stored_row_axis(self.nest, store, own));
            let is_full = self.builder.is_one_full_register(kind_of(access.element));
            if axis != schedule.row_axis || !is_full {
                row.iter().for_each(|point| self.store(store, point));
                continue;
            }
            let bits = |point: &Point<'a>| encode(point.value(*term).real, access.element);
            let rows = Lanes::rows(&Vectors::from_iter(row.iter().map(bits)));
            let runs = self.runs(self.memory(access, &row[0], Some(0)), 0, row.len());
            for (bits, run) in rows.into_iter().zip(runs) {
                bits.store(run, None, &self.extent(access));
            }
        }
    }

    /// `count` vectors of neighbours, which start some elements before the memory.
    fn runs(&self, memory: Memory, before: usize, count: usize) -> impl Iterator<Item = Memory> {
        let bytes = memory.storage.size_bytes() as i64;
        let lanes = self.schedule.lanes;
        (0..count).map(move |run| {
            let position = (run * lanes) as i64 - before as i64;
            Memory { offset: memory.offset + position * bytes, stride: bytes, ..memory }
        })
    }
}
