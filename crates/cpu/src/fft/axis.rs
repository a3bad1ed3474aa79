//! The transforms of all the lines along one axis.

use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::{Arc, OnceLock};

use hlostream_ir::error::Result;
use hlostream_linalg::fourier::{ComplexToReal, Fft, FftDirection, Part, RealToComplex};
use hlostream_pool::{self as pool, Pool};
use num_complex::Complex;

use super::long::{Load, LongTransform, Store};
use super::real::{LongReal, complex_length};
use crate::address::Address;
use crate::jobs::Jobs;

/// Lines that are not contiguous are gathered this many at a time, to use whole cache lines.
const ABREAST: usize = 8;
/// A line is shared among threads if its tables would be this large, since it would take 10 ms or
/// so; or if there are at most so many lines, of at least such a length.
const LEAST_LONG_TABLE_BYTES: usize = 8 << 20;
const LINES_AND_LONG_LENGTHS: [[usize; 2]; 2] = [[1, 1 << 16], [15, 1 << 18]];
/// So many elements of whole lines take about a millisecond.
const UNCHECKED_ELEMENTS: usize = 1 << 17;

/// The lines of an `outer × length × inner` array. A real axis is the last, and of its spectrum only
/// the first half is stored.
pub(super) struct Lines {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
    pub is_real: bool,
    pub direction: FftDirection,
}

enum AxisPlan<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
    Long(LongTransform<T>),
    LongReal(LongReal<T>),
}

pub(super) struct AxisTransform<T> {
    pub lines: Lines,
    /// Of the kernel's operand and result together.
    tensor_bytes: usize,
    /// If each line is shared, the elements of scratch space that it needs. That decides the method,
    /// and so depends on the shape alone.
    long_room: Option<usize>,
    /// About what the plan's tables take.
    pub table_bytes: usize,
    /// Its tables are as long as the lines, so it waits for an execution that has the memory.
    plan: OnceLock<AxisPlan<T>>,
}

/// About how many elements the tables of a plan for whole lines have. A length with a large prime
/// factor is padded to a longer transform, with tables of its own.
fn whole_table_length(length: usize) -> usize {
    let mut rest = length;
    for prime in [2, 3, 5, 7, 11] {
        while rest > 1 && rest.is_multiple_of(prime) {
            rest /= prime;
        }
    }
    length.saturating_mul(if rest > 1 { 6 } else { 1 })
}

/// Padding makes many lines of zeros, which are their own transforms. Negative ones are not.
fn are_zeros<T: Part>(parts: &[T]) -> bool {
    parts.iter().all(|part| part.is_zero() && part.is_sign_positive())
}

impl<T: Part> AxisTransform<T> {
    pub(super) fn new(lines: Lines, tensor_bytes: usize) -> Self {
        let Lines { outer, length, inner, is_real, .. } = lines;
        let bytes = |elements: usize| elements.saturating_mul(size_of::<Complex<T>>());
        let whole_bytes = bytes(whole_table_length(length));
        let are_few =
            |[most, least_length]: [usize; 2]| outer * inner <= most && length >= least_length;
        let is_long = whole_bytes >= LEAST_LONG_TABLE_BYTES
            || LINES_AND_LONG_LENGTHS.into_iter().any(are_few);
        let sizes = is_long.then(|| {
            LongTransform::<T>::sizes(if is_real { complex_length(length) } else { length })
        });
        Self {
            lines,
            tensor_bytes,
            long_room: sizes.map(|[room, _]| room),
            table_bytes: sizes.map_or(whole_bytes, |[_, tables]| bytes(tables)),
            plan: OnceLock::new(),
        }
    }

    /// The elements that a job on whole lines copies.
    fn copied(&self) -> usize {
        let Lines { length, inner, is_real, direction, .. } = self.lines;
        match inner {
            _ if is_real && direction == FftDirection::Forward => length / 2 + 1,
            1 => 0,
            _ => ABREAST.min(inner) * length,
        }
    }

    /// For a plan that has so many elements of scratch space of its own.
    fn jobs(&self, own_room: usize) -> Jobs {
        let Lines { outer, length, inner, is_real, .. } = self.lines;
        let are_shared = self.long_room.is_some();
        let abreast = if are_shared { 1 } else { ABREAST.min(inner) };
        let room = self.long_room.unwrap_or(self.copied() + own_room);
        Jobs {
            count: outer * inner.div_ceil(abreast),
            cost_ns: abreast * length * if is_real { 1 } else { 2 },
            scratch_bytes: room.saturating_mul(size_of::<Complex<T>>()),
            tensor_bytes: self.tensor_bytes,
            are_shared,
        }
    }

    /// The plan is not made yet, so it allows two lines for its own work, which most need.
    pub(super) fn scratch_bytes(&self, threads: usize) -> usize {
        self.jobs(2 * self.lines.length).counted_bytes(threads)
    }

    fn plan(&self) -> &AxisPlan<T> {
        let Lines { length, is_real, direction, .. } = self.lines;
        self.plan.get_or_init(|| match (self.long_room, is_real, direction) {
            (Some(_), true, _) => AxisPlan::LongReal(LongReal::new(length, direction)),
            (Some(_), false, _) => AxisPlan::Long(LongTransform::new(length, direction)),
            (None, true, FftDirection::Forward) => AxisPlan::FromReal(T::plan_from_real(length)),
            (None, true, FftDirection::Inverse) => AxisPlan::ToReal(T::plan_to_real(length)),
            (None, false, _) => AxisPlan::Complex(T::plan(length, direction)),
        })
    }

    /// A complex axis is transformed in place, at `to`. An inverse real one uses up what is at `from`.
    ///
    /// # Safety
    /// Both must hold arrays of the axis's sizes and types, which nothing else uses meanwhile.
    pub(super) unsafe fn run(&self, pool: &Pool, [from, to]: [Address; 2]) -> Result<()> {
        const FITS: &str = "the lengths are the plan's";
        let plan = self.plan();
        let own_room = match plan {
            AxisPlan::Complex(plan) => plan.get_inplace_scratch_len(),
            AxisPlan::FromReal(plan) => plan.get_scratch_len(),
            AxisPlan::ToReal(plan) => plan.get_scratch_len(),
            AxisPlan::Long(_) | AxisPlan::LongReal(_) => 0,
        };
        let Lines { length, is_real, direction, .. } = self.lines;
        let copied = self.copied();
        let half = length / 2 + 1;
        let reals = |all: Address, line: usize| all.at((line * length) as isize, size_of::<T>());
        let halved =
            |all: Address, line: usize| all.at((line * half) as isize, size_of::<Complex<T>>());

        // SAFETY: each line lies within its array, and one job has it. The scratch space has the
        // elements that the job needs, and any bytes are one.
        self.jobs(own_room).run(pool, |some, scratch| unsafe {
            let room = || {
                from_raw_parts_mut(scratch.get::<Complex<T>>(), copied + own_room)
                    .split_at_mut(copied)
            };
            for job in some {
                if is_real && direction == FftDirection::Inverse {
                    // The terms that are their own mirror images count as real.
                    let spectrum = from_raw_parts_mut(halved(from, job).get::<Complex<T>>(), half);
                    spectrum[0].im = T::zero();
                    spectrum[if length.is_multiple_of(2) { half - 1 } else { 0 }].im = T::zero();
                }
                match plan {
                    AxisPlan::Complex(plan) => self.whole_lines(&**plan, to, job, room())?,
                    AxisPlan::FromReal(plan) => {
                        let line = from_raw_parts(reals(from, job).get(), length);
                        let spectrum = from_raw_parts_mut(halved(to, job).get(), half);
                        if are_zeros(line) {
                            spectrum.fill(T::zero().into());
                            continue;
                        }
                        // The transform uses up its input.
                        let (copy, work) = room();
                        let copy = &mut bytemuck::cast_slice_mut(copy)[..length];
                        copy.copy_from_slice(line);
                        plan.process_with_scratch(copy, spectrum, work).expect(FITS);
                    }
                    AxisPlan::ToReal(plan) => {
                        let spectrum = from_raw_parts_mut(halved(from, job).get(), half);
                        let line = from_raw_parts_mut(reals(to, job).get(), length);
                        plan.process_with_scratch(spectrum, line, room().1).expect(FITS);
                    }
                    AxisPlan::Long(plan) => self.long_line(pool, plan, to, job, scratch)?,
                    AxisPlan::LongReal(plan) if direction == FftDirection::Forward => {
                        plan.forward(pool, [reals(from, job), halved(to, job)], scratch)?
                    }
                    AxisPlan::LongReal(plan) => {
                        plan.inverse(pool, [halved(from, job), reals(to, job)], scratch)?
                    }
                }
            }
            Ok(())
        })
    }

    /// Transforms one group of neighbouring lines.
    ///
    /// # Safety
    /// As for [`Self::run`], and no other thread may have the group.
    #[inline]
    unsafe fn whole_lines(
        &self,
        plan: &dyn Fft<T>,
        data: Address,
        group: usize,
        (lines, work): (&mut [Complex<T>], &mut [Complex<T>]),
    ) -> Result<()> {
        let Lines { length, inner, .. } = self.lines;
        // SAFETY: the lines lie within the array, and `lines` has room for a group of them.
        unsafe {
            if inner == 1 {
                let line = from_raw_parts_mut(data.get::<Complex<T>>().add(group * length), length);
                if !are_zeros::<T>(bytemuck::cast_slice(line)) {
                    plan.process_with_scratch(line, work);
                }
                return Ok(());
            }
            let groups = inner.div_ceil(ABREAST);
            let first = group % groups * ABREAST;
            let width = ABREAST.min(inner - first);
            let origin = data.get::<Complex<T>>().add(group / groups * length * inner + first);
            let own = lines.as_mut_ptr();
            for at in 0..length {
                (0..width).for_each(|line| {
                    own.add(line * length + at).write(origin.add(at * inner + line).read())
                });
            }
            if are_zeros::<T>(bytemuck::cast_slice(&lines[..width * length])) {
                return Ok(());
            }
            let stretches =
                lines[..width * length].chunks_mut(UNCHECKED_ELEMENTS.next_multiple_of(length));
            for (index, some) in stretches.enumerate() {
                if index > 0 {
                    pool::checkpoint()?;
                }
                plan.process_with_scratch(some, work);
            }
            let own = lines.as_ptr();
            for at in 0..length {
                (0..width).for_each(|line| {
                    origin.add(at * inner + line).write(own.add(line * length + at).read())
                });
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::run`] and [`LongTransform::run`], and no other thread may have the line.
    unsafe fn long_line(
        &self,
        pool: &Pool,
        plan: &LongTransform<T>,
        data: Address,
        line: usize,
        scratch: Address,
    ) -> Result<()> {
        let Lines { length, inner, .. } = self.lines;
        let first = line / inner * length * inner + line % inner;
        let cell = |at: usize| data.get::<Complex<T>>().wrapping_add(first + at * inner);
        // SAFETY: every index is within the line, and all loads come before the stores.
        unsafe {
            let load: Load<T> =
                &|start, to| (start..).zip(to).for_each(|(at, to)| *to = cell(at).read());
            let store: Store<T> =
                &|start, from| (start..).zip(from).for_each(|(at, &z)| cell(at).write(z));
            plan.run(pool, load, store, scratch)
        }
    }
}
