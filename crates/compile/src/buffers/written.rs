//! Checks that every buffer is wholly written before it is read, on every way through a draft.
//!
//! Arenas are reused without being cleared, so a gap would show one execution another's data.
//!
//! A buffer may be written in strided pieces, as a concatenation's is. Listing their bytes would take
//! too long. So a set of bytes stands for the sum of `x^byte`, at one `x` and modulo a prime, which
//! is quick to find for any layout. The pieces tile the buffer when their sums add up to its own.

use hlostream_ir::error::{Result, ensure};
use rustc_hash::FxHashMap;

use super::access;
use crate::lower::Draft;
use crate::plan::{Base, Step};
use crate::view::Layout;

/// The results that are `aliased` start out holding arguments.
pub(crate) fn check_written(draft: &mut Draft, aliased: impl Fn(usize) -> bool) -> Result<()> {
    let Draft { steps, buffers, origins, .. } = draft;
    let mut whole = BufferSet(vec![0; buffers.len().div_ceil(64)]);
    for (index, buffer) in buffers.iter().enumerate() {
        if buffer.bytes == 0 || buffer.result.is_some_and(&aliased) {
            whole.insert(index);
        }
    }
    // What is whole on each jump ahead. A jump back brings no less than its target had before.
    let mut arriving: FxHashMap<usize, BufferSet> = FxHashMap::default();
    let mut pieces: FxHashMap<usize, u64> = FxHashMap::default();
    let mut goes_on = true;

    #[expect(clippy::needless_range_loop, reason = "a jump may also arrive after the last step")]
    for at in 0..=steps.len() {
        if let Some(jumped) = arriving.remove(&at) {
            if goes_on {
                whole.keep_common(&jumped)
            } else {
                whole = jumped
            }
            pieces.clear();
        }
        let Some(step) = steps.get_mut(at) else { break };
        let mut is_sound = true;
        access::visit(step, &mut |place, access| match (place.base, access.sets) {
            (Base::Draft(buffer), _) if whole.contains(buffer) => {}
            (Base::Draft(buffer), Some((layout, element_bytes))) => {
                let bytes = buffers[buffer].bytes;
                let is_all = layout.is_contiguous() && layout.count() * element_bytes == bytes;
                let mut is_last_piece = || {
                    let sum = pieces.entry(buffer).or_default();
                    *sum = (*sum + sum_over(place.offset_bytes, &layout, element_bytes)) % PRIME;
                    *sum == series(POINT, bytes)
                };
                if is_all || is_last_piece() {
                    whole.insert(buffer);
                }
            }
            (Base::Draft(_), None) => is_sound &= access.writes,
            _ => {}
        });
        ensure!(is_sound, Internal, "{}: {step} reads what has not been written", origins[at]);

        let is_idle = matches!(*step, Step::Jump { to } if to == at + 1);
        goes_on = is_idle || !matches!(step, Step::Jump { .. } | Step::Switch { .. });
        for &to in step.targets().iter().filter(|&&to| to > at && !is_idle) {
            arriving.entry(to).or_insert_with(|| whole.clone()).keep_common(&whole);
        }
    }

    for (index, buffer) in buffers.iter().enumerate() {
        if let Some(result) = buffer.result {
            ensure!(whole.contains(index), Internal, "result {result} is not wholly written");
        }
    }
    Ok(())
}

#[derive(Clone)]
struct BufferSet(Vec<u64>);

impl BufferSet {
    fn contains(&self, buffer: usize) -> bool {
        self.0[buffer / 64] >> (buffer % 64) & 1 == 1
    }

    fn insert(&mut self, buffer: usize) {
        self.0[buffer / 64] |= 1 << (buffer % 64);
    }

    fn keep_common(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= other);
    }
}

const PRIME: u64 = (1 << 61) - 1;
/// Any number of no special form would do.
const POINT: u64 = 0x0123_4567_89ab_cdef;

fn times(a: u64, b: u64) -> u64 {
    (u128::from(a) * u128::from(b) % u128::from(PRIME)) as u64
}

/// `ratio^count`, and the sum of the powers below that.
fn power_and_series(ratio: u64, count: usize) -> (u64, u64) {
    let bits = (0..usize::BITS - count.leading_zeros()).rev();
    bits.fold((1, 0), |(power, sum), bit| {
        let (power, sum) = (times(power, power), times(sum, power + 1));
        if count >> bit & 1 == 1 {
            (times(power, ratio), (sum + power) % PRIME)
        } else {
            (power, sum)
        }
    })
}

fn series(ratio: u64, count: usize) -> u64 {
    power_and_series(ratio, count).1
}

/// The sum of `POINT^byte` over the bytes of a layout's elements.
fn sum_over(offset_bytes: usize, layout: &Layout, element_bytes: usize) -> u64 {
    let power = |bytes: usize| power_and_series(POINT, bytes).0;
    let layout = layout.by_stride();
    let first = power(offset_bytes + layout.start as usize * element_bytes);
    layout.axes.iter().fold(times(first, series(POINT, element_bytes)), |sum, axis| {
        times(sum, series(power(axis.stride as usize * element_bytes), axis.size))
    })
}

#[cfg(test)]
mod tests {
    use hlostream_ir::tensor::{ElementType, Shape};

    use super::*;
    use crate::kernel::Kernel;
    use crate::plan::{Place, PlanSlot};
    use crate::view::View;

    const ARGUMENT: Place = Place { base: Base::Argument(0), offset_bytes: 0 };

    /// A copy to some columns of a result of 5 x 6.
    fn copy_to(first: usize, count: usize) -> Step {
        let shape = Shape::new(ElementType::F32, [5, 6]);
        let mut to =
            View::from(&PlanSlot { place: Place { base: Base::Draft(0), ..ARGUMENT }, shape });
        to.layout.narrow(1, first, count, 1);
        Step::Kernel(Kernel::Copy { from: View { place: ARGUMENT, ..to.clone() }, to })
    }

    fn verdict(steps: Vec<Step>) -> Result<()> {
        let mut draft =
            Draft { origins: vec![Default::default(); steps.len()], steps, ..Draft::default() };
        draft.result(0, Shape::new(ElementType::F32, [5, 6]));
        check_written(&mut draft, |_| false)
    }

    #[test]
    fn pieces_must_tile_their_buffer() {
        verdict(vec![copy_to(2, 4), copy_to(0, 2)]).unwrap();
        // As many elements, but one column twice and another never.
        let error = verdict(vec![copy_to(2, 4), copy_to(1, 2)]).unwrap_err();
        assert_eq!(error.to_string(), "result 0 is not wholly written");
    }

    #[test]
    fn a_write_counts_only_if_every_way_passes_it() {
        let read = || {
            let condition = Place { base: Base::Draft(0), ..ARGUMENT };
            Step::JumpUnless { condition, to: 3 }
        };
        let skip = |to| Step::JumpUnless { condition: ARGUMENT, to };
        verdict(vec![copy_to(0, 6), skip(2), read()]).unwrap();
        let error = verdict(vec![skip(2), copy_to(0, 6), read()]).unwrap_err();
        assert!(error.to_string().ends_with("reads what has not been written"), "{error}");
    }
}
