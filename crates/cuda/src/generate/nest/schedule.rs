//! Which thread takes which points and steps of a nest.
//!
//! Neighbouring threads go along the grain: the axis along which most of the memory is adjacent.
//! Each takes a vector's worth of it. A schedule depends on the nest alone, so that a result does
//! not depend on the GPU.

use hlostream_compile::nest::{Access, Nest, Role, TermKind};

use super::update::{self, Update};
use crate::generate::tile::{ENOUGH_THREADS, ThreadTile};
use crate::generate::{BLOCK, VECTOR_BYTES};

/// Up to this many ordered points go one after another, as on the CPU. More go at once if they can,
/// and then those that meet are combined in no fixed order.
const MOST_ORDERED: usize = 256;
/// A larger window of a scatter is shared among a block's threads.
const MOST_WINDOW_ALONE: usize = 4;
/// Bounds the registers for running totals.
const MOST_TOTALS: usize = 32;
/// Bounds the statements in a phase, and so the time to compile it.
const MOST_STATEMENTS: usize = 1024;
/// With no more steps than this, a thread keeps its terms in registers from one pass to the next.
const MOST_RESIDENT_STEPS: usize = 8;

/// Some neighbours along an axis that one thread takes together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    pub axis: usize,
    /// It divides the axis's size.
    pub count: usize,
}

/// What is done about the axes whose points may update the same memory.
#[derive(Debug, PartialEq)]
pub(super) enum Ordering {
    /// A thread goes through them, if there are any.
    InThread,
    /// A block goes through the ordered ones, and shares out the windows.
    InBlock,
    /// They are taken as parallel, and this is how to do each store.
    Atomic(Vec<Update>),
}

#[derive(Debug)]
pub(super) struct ThreadSchedule {
    /// The axes that are shared out among tiles of threads, outermost first, and their points.
    pub point_axes: Vec<usize>,
    pub points: usize,
    /// The same for the reduced axes, which a tile's rows share.
    pub step_axes: Vec<usize>,
    pub steps: usize,
    pub tile: ThreadTile,
    /// How many tiles share the steps of each point. Only a running total has several.
    pub parts: usize,
    /// Along the grain.
    pub lanes: Option<Spread>,
    /// Along an axis whose points all read the largest operand's same elements.
    pub rows: Option<Spread>,
    pub ordering: Ordering,
    pub is_carried: bool,
    /// Whether a thread's steps are written out, and not a loop.
    pub is_resident: bool,
}

/// About how much memory an access touches.
fn touched_bytes(nest: &Nest, access: &Access) -> u128 {
    let moving = nest.axes.iter().zip(&access.position.strides).filter(|(_, stride)| **stride != 0);
    let affine = moving.map(|(axis, _)| axis.size).fold(1, usize::saturating_mul);
    let offsets = access.offset.map_or(1, |offset| offset.most + 1);
    let [first, last] = nest.reach(access);
    let count = affine.saturating_mul(offsets).min(nest.point_count()) as u128;
    count.min((last - first + 1) as u128) * access.element.size_bytes() as u128
}

/// The grain among some axes, and the largest access that is adjacent along it.
fn grain(nest: &Nest, axes: impl Iterator<Item = usize>) -> Option<(usize, &Access)> {
    let adjacent =
        |axis: usize| nest.accesses().filter(move |access| access.position.stride(axis).abs() == 1);
    let bytes = |access: &&Access| touched_bytes(nest, access);
    let axis =
        axes.max_by_key(|&axis| adjacent(axis).map(|access| bytes(&access)).sum::<u128>())?;
    Some((axis, adjacent(axis).max_by_key(bytes)?))
}

/// The greatest number up to `most` that divides an axis and `fits`, unless that is 1.
fn spread(nest: &Nest, axis: usize, most: usize, fits: fn(usize) -> bool) -> Option<Spread> {
    let divides = |count: &usize| nest.axes[axis].size.is_multiple_of(*count) && fits(*count);
    (2..=most).rfind(divides).map(|count| Spread { axis, count })
}

fn ordering(nest: &Nest) -> Ordering {
    let atomic = (nest.count(&[Role::Ordered]) > MOST_ORDERED).then(|| update::updates(nest));
    match atomic.flatten() {
        Some(updates) => Ordering::Atomic(updates),
        None if nest.count(&[Role::Window]) > MOST_WINDOW_ALONE => Ordering::InBlock,
        None => Ordering::InThread,
    }
}

impl ThreadSchedule {
    pub(super) fn of(nest: &Nest) -> Self {
        /// Along a shorter axis, a point's threads would mostly be idle.
        const LEAST_REDUCED_GRAIN: usize = 16;

        let ordering = ordering(nest);
        let is_atomic = matches!(ordering, Ordering::Atomic(_));
        let with_role = |wanted: &dyn Fn(Role) -> bool| {
            (0..nest.axes.len()).filter(|&axis| wanted(nest.axes[axis].role)).collect::<Vec<_>>()
        };
        let mut schedule = Self {
            point_axes: with_role(&|role| {
                role == Role::Parallel || is_atomic && role != Role::Reduced
            }),
            points: 1,
            step_axes: with_role(&|role| role == Role::Reduced),
            steps: 1,
            tile: ThreadTile::ALONE,
            parts: 1,
            lanes: None,
            rows: None,
            ordering,
            is_carried: nest.carries(),
            is_resident: false,
        };

        let may_share = !schedule.is_carried || nest.joins_pieces.is_some();
        let is_long = |axis: &usize| may_share && nest.axes[*axis].size >= LEAST_REDUCED_GRAIN;
        let long_steps = schedule.step_axes.iter().copied().filter(is_long);
        let grain = grain(nest, schedule.point_axes.iter().copied().chain(long_steps));
        if let Some((grain, access)) = grain {
            schedule.point_axes.sort_by_key(|&axis| axis == grain);
            schedule.step_axes.sort_by_key(|&axis| axis == grain);
            schedule.choose_lanes(nest, grain, access);
        }
        schedule.choose_rows(nest);
        schedule.points = schedule.extents(nest, &schedule.point_axes).product();
        schedule.steps = schedule.extents(nest, &schedule.step_axes).fold(1, usize::saturating_mul);

        if may_share {
            schedule.tile = schedule.choose_tile(nest, grain);
        }
        if nest.joins_pieces.is_some() {
            schedule.parts = schedule.choose_parts();
        }
        let each = schedule.steps_each();
        schedule.is_resident = each == 1
            || each <= MOST_RESIDENT_STEPS && each * schedule.statements(nest) <= MOST_STATEMENTS;
        schedule
    }

    fn choose_lanes(&mut self, nest: &Nest, grain: usize, largest: &Access) {
        let is_plain = !self.is_carried && self.ordering == Ordering::InThread;
        if is_plain && nest.point_count() > BLOCK {
            let in_vector = VECTOR_BYTES / largest.element.size_bytes();
            let most = in_vector.min(MOST_STATEMENTS / nest.terms.len());
            self.lanes = spread(nest, grain, most, usize::is_power_of_two);
        }
    }

    fn choose_rows(&mut self, nest: &Nest) {
        /// A smaller operand stays in the inner cache.
        const LEAST_BYTES: u128 = 16 << 10;
        let is_at_steps = |access: &&Access| {
            let moves = self.step_axes.iter().any(|&axis| access.position.stride(axis) != 0);
            moves && access.offset.is_none() && touched_bytes(nest, access) >= LEAST_BYTES
        };
        let largest = nest.accesses().filter(is_at_steps).max_by_key(|a| touched_bytes(nest, a));
        let Some(largest) = largest.filter(|_| !self.is_carried) else { return };

        let lanes = self.lanes.map_or(1, |lanes| lanes.count);
        let most = (MOST_TOTALS / lanes).min(MOST_STATEMENTS / self.statements(nest)).min(8);
        let is_free = |axis: &usize| {
            largest.position.stride(*axis) == 0 && self.lanes.is_none_or(|own| own.axis != *axis)
        };
        let free = self.point_axes.iter().copied().filter(is_free);
        let spreads = free.filter_map(|axis| spread(nest, axis, most, |_| true));
        self.rows = spreads.max_by_key(|spread| spread.count);
    }

    fn choose_tile(&self, nest: &Nest, grain: Option<(usize, &Access)>) -> ThreadTile {
        let is_along_steps = grain.is_some_and(|(axis, _)| self.step_axes.contains(&axis));
        let lanes = self.lanes.map_or(1, |lanes| lanes.count);
        let bytes = grain.map_or(VECTOR_BYTES, |(_, access)| access.element.size_bytes() * lanes);
        match is_along_steps {
            // Each thread has a stretch of its own, which it reads whole.
            true if self.is_carried => {
                ThreadTile::along_points(self.points, self.steps, usize::MAX)
            }
            true => {
                let has_passes = nest.lone_reduction().is_none();
                let most_each = if has_passes { MOST_RESIDENT_STEPS } else { usize::MAX };
                ThreadTile::along_steps(self.points, self.steps, most_each)
            }
            false => ThreadTile::along_points(self.points, self.steps, bytes),
        }
    }

    fn choose_parts(&self) -> usize {
        /// A thread takes no longer over this many steps than another launch would.
        const MOST_UNCUT_STEPS: usize = 32;
        /// Pieces this short keep neighbouring threads within the same cache lines.
        const STEPS: usize = 8;
        const MOST_PARTS: usize = 4096;
        let is_idle = self.points.saturating_mul(self.tile.height) <= ENOUGH_THREADS / 4;
        let each = self.steps_each();
        if is_idle && each > MOST_UNCUT_STEPS { each.div_ceil(STEPS).min(MOST_PARTS) } else { 1 }
    }

    /// How many neighbours along an axis a thread takes together.
    pub(super) fn together(&self, axis: usize) -> usize {
        let mut spreads = self.lanes.iter().chain(&self.rows);
        spreads.find(|spread| spread.axis == axis).map_or(1, |spread| spread.count)
    }

    /// How many such groups each of some axes has.
    pub(super) fn extents(&self, nest: &Nest, axes: &[usize]) -> impl Iterator<Item = usize> {
        axes.iter().map(|&axis| nest.axes[axis].size / self.together(axis))
    }

    pub(super) fn steps_each(&self) -> usize {
        self.steps.div_ceil(self.tile.height * self.parts)
    }

    /// At most how many statements one step takes.
    pub(super) fn statements(&self, nest: &Nest) -> usize {
        let spreads = self.lanes.iter().chain(&self.rows);
        nest.terms.len() * spreads.map(|spread| spread.count).product::<usize>()
    }

    /// The greatest number that the phase counts to, or has as a position.
    pub(super) fn greatest_index(&self, nest: &Nest) -> usize {
        let positions = nest.terms.iter().filter_map(|term| match &term.kind {
            TermKind::Position(position) => Some(nest.range(position)),
            _ => None,
        });
        let ranges = nest.accesses().map(|access| nest.reach(access)).chain(positions);
        let magnitudes = ranges.flatten().map(|bound| bound.unsigned_abs());
        let greatest = usize::try_from(magnitudes.max().unwrap_or(0)).unwrap_or(usize::MAX);
        let roles = [Role::Parallel, Role::Ordered, Role::Window];
        greatest.max(nest.count(&roles)).max(nest.count(&[Role::Reduced]))
    }
}
