//! Fourier transforms in the operand's own precision, one axis at a time, by `rustfft` and `realfft`.

use std::ops::Range;
use std::slice::from_raw_parts_mut;
use std::sync::OnceLock;

use hlostream_compile::plan::PlanSlot;
use hlostream_ir::error::{Error, Result};
use hlostream_ir::tensor::{Dims, ElementType};
use hlostream_ir::{FftKind, Op};
use hlostream_linalg::fourier::{Part, Plans};
use hlostream_pool::Pool;
use num_complex::Complex;
use num_traits::Zero;

use super::address::Address;
use super::context::{KernelContext, Routine, Scratch, split};
use super::reference::Reference;

/// Lines that are not contiguous are gathered this many at a time, to use whole cache lines.
const ABREAST: usize = 8;

pub(crate) fn prepare(Reference { op, operands, results }: &Reference) -> Option<Box<dyn Routine>> {
    let Op::Fft { kind, lengths } = op else { return None };
    let kind = *kind;
    let lengths = lengths.clone();
    let slots = [&operands[0], &results[0]].map(PlanSlot::clone);
    match slots[0].shape.element_type().real() {
        ElementType::F32 => {
            Some(Box::new(Transform::<f32> { kind, lengths, slots, plans: OnceLock::new() }))
        }
        ElementType::F64 => {
            Some(Box::new(Transform::<f64> { kind, lengths, slots, plans: OnceLock::new() }))
        }
        _ => None,
    }
}

struct Transform<T> {
    kind: FftKind,
    lengths: Dims,
    /// The operand and the result.
    slots: [PlanSlot; 2],
    /// Their tables are as long as the lines, so they wait for an execution that has the memory.
    plans: OnceLock<Plans<T>>,
}

impl<T: Part> Transform<T> {
    fn is_inverse(&self) -> bool {
        matches!(self.kind, FftKind::Inverse | FftKind::RealInverse)
    }

    /// About what the plans' tables take. A length with a large prime factor is padded to a longer
    /// transform, with tables of its own.
    fn table_bytes(&self) -> usize {
        let bytes = |&length: &usize| {
            let mut rest = length;
            for prime in [2, 3, 5, 7, 11] {
                while rest > 1 && rest.is_multiple_of(prime) {
                    rest /= prime;
                }
            }
            length.saturating_mul(size_of::<Complex<T>>() * if rest > 1 { 6 } else { 1 })
        };
        self.lengths.iter().map(bytes).fold(0, usize::saturating_add)
    }

    /// Transforms a complex array in place, along each axis that has a plan.
    ///
    /// # Safety
    /// `data` must hold complex numbers of these dimensions, which nothing else uses meanwhile.
    unsafe fn along_axes(
        &self,
        plans: &Plans<T>,
        pool: &Pool,
        data: Address,
        dims: &[usize],
    ) -> Result<()> {
        for (axis, plan) in (dims.len() - self.lengths.len()..).zip(&plans.complex) {
            let length = dims[axis];
            let inner = dims[axis + 1..].iter().product::<usize>();
            let outer = dims[..axis].iter().product::<usize>();
            let groups = inner.div_ceil(ABREAST);
            let gathered = if inner == 1 { 0 } else { ABREAST.min(inner) * length };
            let room = gathered + plan.get_inplace_scratch_len();
            in_parallel::<T>(
                pool,
                outer * groups,
                inner.min(ABREAST) * length,
                room,
                |some, room| {
                    let (lines, work) = room.split_at_mut(gathered);
                    for group in some {
                        let block = group / groups;
                        let first = group % groups * ABREAST;
                        let width = ABREAST.min(inner - first);
                        // SAFETY: the lines lie within the caller's array, and no other group has them.
                        unsafe {
                            let origin =
                                data.get::<Complex<T>>().add(block * length * inner + first);
                            if inner == 1 {
                                plan.process_with_scratch(from_raw_parts_mut(origin, length), work);
                                continue;
                            }
                            let cells = (0..length).flat_map(|at| {
                                (0..width).map(move |line| (line * length + at, at * inner + line))
                            });
                            cells
                                .clone()
                                .for_each(|(own, far)| lines[own] = origin.add(far).read());
                            plan.process_with_scratch(&mut lines[..width * length], work);
                            cells.for_each(|(own, far)| origin.add(far).write(lines[own]));
                        }
                    }
                },
            )?;
        }
        Ok(())
    }
}

impl<T: Part> Routine for Transform<T> {
    unsafe fn run(&self, context: &KernelContext) -> Result<()> {
        let plans = self.plans.get_or_init(|| T::plans(self.kind, &self.lengths));
        let pool = context.pool;
        let [operand, result] = &self.slots;
        let [from, to] = [operand, result].map(|slot| context.address(slot.place));
        let length = self.lengths[self.lengths.len() - 1];
        let half = length / 2 + 1;

        // SAFETY: the plan gives this kernel both slots. Each line lies within its slot, and one
        // thread has it.
        unsafe {
            let real =
                |all: Address, line| from_raw_parts_mut(all.get::<T>().add(line * length), length);
            let halved = |all: Address, line| {
                from_raw_parts_mut(all.get::<Complex<T>>().add(line * half), half)
            };
            if let Some(plan) = &plans.from_real {
                let lines = operand.shape.element_count() / length;
                in_parallel::<T>(
                    pool,
                    lines,
                    half,
                    half + plan.get_scratch_len(),
                    |some, room| {
                        // The transform uses up its input.
                        let (copy, work) = room.split_at_mut(half);
                        let copy = from_raw_parts_mut(copy.as_mut_ptr().cast::<T>(), length);
                        for line in some {
                            from.get::<T>()
                                .add(line * length)
                                .copy_to_nonoverlapping(copy.as_mut_ptr(), length);
                            plan.process_with_scratch(copy, halved(to, line), work)
                                .expect("the lengths are the plan's");
                        }
                    },
                )?;
                self.along_axes(plans, pool, to, result.shape.dims())?;
            } else if let Some(plan) = &plans.to_real {
                let mut scratch = Scratch::try_new(operand.shape.size_bytes())?;
                let copy = scratch.address();
                copy_bytes(pool, from, copy, operand.shape.size_bytes());
                self.along_axes(plans, pool, copy, operand.shape.dims())?;
                let lines = result.shape.element_count() / length;
                in_parallel::<T>(pool, lines, half, plan.get_scratch_len(), |some, work| {
                    for line in some {
                        // The terms that are their own mirror images count as real.
                        let spectrum = halved(copy, line);
                        spectrum[0].im = T::zero();
                        spectrum[if length.is_multiple_of(2) { half - 1 } else { 0 }].im =
                            T::zero();
                        plan.process_with_scratch(spectrum, real(to, line), work)
                            .expect("the lengths are the plan's");
                    }
                })?;
            } else {
                copy_bytes(pool, from, to, operand.shape.size_bytes());
                self.along_axes(plans, pool, to, result.shape.dims())?;
            }
            if self.is_inverse() {
                let count =
                    T::from_usize(self.lengths.iter().product()).expect("a float holds any size");
                let parts = result.shape.size_bytes() / size_of::<T>();
                split(pool, parts, parts / 4, |some| {
                    let some = from_raw_parts_mut(to.get::<T>().add(some.start), some.len());
                    some.iter_mut().for_each(|part| *part = *part / count);
                });
            }
        }
        Ok(())
    }

    /// The plans are not made yet, so it allows two lines for their own work, which most need. Their
    /// tables are not in the arena, but as much of it is set aside.
    fn scratch_bytes(&self, threads: usize) -> usize {
        let [operand, result] = &self.slots;
        let dims = operand.shape.dims();
        let first_axis = dims.len() - self.lengths.len();
        let along = |(axis, &length): (usize, &usize)| {
            let inner = dims[axis + 1..].iter().product::<usize>();
            let gathered = if inner == 1 { 0 } else { ABREAST.min(inner) };
            let bytes = ((gathered + 2) * size_of::<Complex<T>>()).saturating_mul(length);
            let lines = operand.shape.element_count() / dims[axis];
            Scratch::counted_bytes(bytes).saturating_mul(threads.min(lines))
        };
        let lines = (first_axis..).zip(&self.lengths).map(along).max().unwrap_or(0);
        let to_real = !result.shape.element_type().is_complex();
        let copy = if to_real { operand.shape.size_bytes() } else { 0 };
        [copy, self.table_bytes()]
            .map(Scratch::counted_bytes)
            .into_iter()
            .fold(lines, usize::saturating_add)
    }
}

/// # Safety
/// Both must be valid for so many bytes, and must not overlap.
unsafe fn copy_bytes(pool: &Pool, from: Address, to: Address, bytes: usize) {
    split(pool, bytes, bytes / 16, |some| {
        let [from, to] = [from, to].map(|all| all.at(some.start as isize, 1).get::<u8>());
        // SAFETY: the range lies within the caller's bytes, and no other thread has it.
        unsafe { from.copy_to_nonoverlapping(to, some.len()) };
    });
}

/// Shares `count` jobs of `elements` each among the threads, and lends each thread `room` zeros.
fn in_parallel<T: Part>(
    pool: &Pool,
    count: usize,
    elements: usize,
    room: usize,
    work: impl Fn(Range<usize>, &mut [Complex<T>]) + Sync,
) -> Result<()> {
    let failure = OnceLock::<Error>::new();
    split(pool, count, count * elements * 2, |some| {
        match Scratch::try_new((room * size_of::<Complex<T>>()).max(1)) {
            Ok(mut scratch) => {
                let first = scratch.address().get::<Complex<T>>();
                // SAFETY: the scratch space has this many elements, and they are set before use.
                let room = unsafe {
                    (0..room).for_each(|at| first.add(at).write(Complex::zero()));
                    from_raw_parts_mut(first, room)
                };
                work(some, room);
            }
            Err(error) => drop(failure.set(error)),
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
