//! The loops over a nest's parallel and ordered axes.

use hlostream_compile::nest::Role;

use super::bases::Bases;
use super::point::{Coordinate, NestGenerator, Point};
use super::schedule::{Blocking, Schedule, Scheduled};
use crate::context::MOST_PIECE_NS;
use crate::machine::{EntryPoint, FunctionBuilder, LaneKind, Linker, MachineValue, RunParameter};

/// Adds a function with one entry, whose code `body` writes.
fn add_function(
    linker: &mut Linker,
    bases: Bases,
    Scheduled { nest, schedule }: &Scheduled,
    body: impl FnOnce(&NestGenerator),
) -> EntryPoint {
    let builder = FunctionBuilder::new(linker.target);
    let entry = builder.label();
    builder.place(entry);
    body(&NestGenerator { builder: &builder, bases, nest, schedule });
    builder.leave(0);
    linker.add(builder.finish(), vec![entry])[0]
}

/// Adds a function that does the nest's blocks from [`RunParameter::Start`] to [`RunParameter::End`].
pub(crate) fn function_of(linker: &mut Linker, bases: Bases, scheduled: &Scheduled) -> EntryPoint {
    add_function(linker, bases, scheduled, |generator| {
        let NestGenerator { builder, nest, schedule, .. } = generator;
        match schedule.blocks(nest) {
            Some(blocks) => {
                let range =
                    [RunParameter::Start, RunParameter::End].map(|which| builder.parameter(which));
                builder.repeat(range, 1, |block| generator.block(blocks, block));
            }
            None => generator.whole(),
        }
    })
}

/// Adds a function that does part of some rows of a nest from [`Scheduled::by_rows`]: the rows from
/// [`RunParameter::Start`] to [`RunParameter::End`], and [`RunParameter::FirstColumn`] to
/// [`RunParameter::EndColumn`] of each.
pub(crate) fn function_of_rows(
    linker: &mut Linker,
    bases: Bases,
    scheduled: &Scheduled,
) -> EntryPoint {
    add_function(linker, bases, scheduled, |generator| {
        let NestGenerator { builder, nest, .. } = generator;
        let rows = [RunParameter::Start, RunParameter::End].map(|which| builder.parameter(which));
        let range = [RunParameter::FirstColumn, RunParameter::EndColumn]
            .map(|which| builder.parameter(which));
        let axis = nest.axes.len() - 1;
        builder.repeat(rows, 1, |row| {
            let mut point = generator.origin();
            let mut rest = row;
            for outer in (1..axis).rev() {
                let index;
                (rest, index) = builder.divide(rest, nest.axes[outer].size);
                point.at[outer].counter = Some(index);
            }
            point.at[0].counter = Some(rest);
            generator.walk(&[axis], Some(Chunk { axis, range }), vec![point]);
        });
    })
}

/// The indices of one axis that a block has, but for the ragged end of the last.
#[derive(Clone, Copy)]
struct Chunk {
    axis: usize,
    range: [MachineValue; 2],
}

impl<'a> NestGenerator<'a> {
    pub(super) fn whole(&self) {
        self.builder.begin_kernel();
        self.walk(&self.schedule.outer, None, vec![self.origin()]);
    }

    fn block(&self, Blocking { position, chunk, chunks, .. }: Blocking, block: MachineValue) {
        let builder = self.builder;
        let axes = &self.schedule.outer;
        let (mut rest, number) = builder.divide(block, chunks);
        let mut point = self.origin();
        let is_fixed = |at: usize| at < position && self.nest.axes[axes[at]].role == Role::Parallel;
        for at in (0..position).rev().filter(|&at| is_fixed(at)) {
            let index;
            (rest, index) = builder.divide(rest, self.nest.axes[axes[at]].size);
            point.at[axes[at]].counter = Some(index);
        }
        let axis = axes[position];
        let start = builder.scale(number, chunk as i64);
        let end = builder.sum(start, builder.number(chunk as i64));
        let end = builder.least(end, builder.number(self.even_end(axis) as i64));
        let walked: Vec<usize> =
            (0..axes.len()).filter(|&at| !is_fixed(at)).map(|at| axes[at]).collect();
        self.walk(&walked, Some(Chunk { axis, range: [start, end] }), vec![point]);
    }

    /// How many indices of an axis one turn of its loop does.
    pub(super) fn step(&self, axis: usize) -> usize {
        self.schedule.span(axis) * self.schedule.abreast[axis]
    }

    /// Where the last whole turn of an axis's loop ends.
    pub(super) fn even_end(&self, axis: usize) -> usize {
        self.nest.axes[axis].size / self.step(axis) * self.step(axis)
    }

    /// For each of some points, those of one turn of an axis's loop, which has `count` indices.
    pub(super) fn spread(
        &self,
        points: &[Point<'a>],
        axis: usize,
        first: Coordinate,
        count: usize,
    ) -> Vec<Point<'a>> {
        let Schedule { lane_axis, lanes, packs_bytes, .. } = *self.schedule;
        let mut spread = Vec::new();
        for point in points {
            let mut skipped = 0;
            while skipped < count {
                let mut point = point.clone();
                point.at[axis] = Coordinate { offset: first.offset + skipped, ..first };
                let mut span = self.schedule.span(axis);
                if lane_axis == Some(axis) {
                    point.is_packed = packs_bytes && count - skipped >= span;
                    point.active = lanes.min(count - skipped);
                    span = if point.is_packed { span } else { lanes };
                }
                spread.push(point);
                skipped += span;
            }
        }
        spread
    }

    /// A loop over at most `length` indices of an axis. If it is long it pauses now and then, so that
    /// no block holds up a cancellation or a more urgent execution.
    pub(super) fn repeat(
        &self,
        (axis, length): (usize, usize),
        range: [MachineValue; 2],
        step: usize,
        turn: impl FnOnce(MachineValue),
    ) {
        let builder = self.builder;
        let unbroken = MOST_PIECE_NS as f64 / self.schedule.index_ns(self.nest, axis);
        if length as f64 <= 4.0 * unbroken {
            return builder.repeat(range, step, turn);
        }
        let stretch = (unbroken as usize).max(1).next_multiple_of(step);
        builder.repeat(range, stretch, |start| {
            let end = builder.least(builder.sum(start, builder.number(stretch as i64)), range[1]);
            builder.repeat([start, end], step, turn);
            builder.pause();
        });
    }

    /// Whether an axis has no loop, but its turns one after another.
    pub(super) fn is_unrolled(&self, axis: usize) -> bool {
        self.schedule.unrolled >> axis & 1 == 1 || self.even_end(axis) <= self.step(axis)
    }

    /// Does all that is inside the outer loops.
    fn finish_points(&self, points: &mut [Point<'a>]) {
        self.reduce(points);
        let count = points.len();
        let Some(axis) = self.schedule.row_axis else {
            return self.builder.side_by_side(count, |at| self.store_all(&mut points[at], false));
        };
        for row in points.chunks_mut(self.nest.axes[axis].size) {
            self.focus(&row[0]);
            if self.schedule.keeps_runs && self.builder.is_full(LaneKind::I32) {
                self.in_runs(row);
                continue;
            }
            self.builder.side_by_side(row.len(), |at| self.evaluate_stored(&mut row[at], false));
            self.store_rows(row);
        }
    }

    fn walk(&self, axes: &[usize], chunk: Option<Chunk>, mut points: Vec<Point<'a>>) {
        let Some((&axis, inner)) = axes.split_first() else {
            return self.finish_points(&mut points);
        };
        let builder = self.builder;
        let size = self.nest.axes[axis].size;
        let step = self.step(axis);
        let even_end = self.even_end(axis);

        let turn = |counter: Option<MachineValue>, offset: usize| {
            let count = step.min(size - offset);
            self.walk(
                inner,
                chunk,
                self.spread(&points, axis, Coordinate { counter, offset }, count),
            );
        };
        let ragged_end = || {
            if even_end < size {
                turn(None, even_end);
            }
        };

        let last = builder.number(even_end as i64);
        match chunk.filter(|chunk| chunk.axis == axis) {
            Some(Chunk { range, .. }) => {
                builder.repeat(range, step, |counter| turn(Some(counter), 0));
                if even_end < size {
                    builder.when_equal([range[1], last], ragged_end);
                }
            }
            None if self.is_unrolled(axis) => (0..size).step_by(step).for_each(|at| turn(None, at)),
            None => {
                let range = [builder.number(0), last];
                self.repeat((axis, size), range, step, |counter| turn(Some(counter), 0));
                ragged_end();
            }
        }
    }
}
