//! One query's softmax, a stretch of its scores at a time.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use crate::isa::Isa;
use crate::matrix::Stored;

/// The bias and the boolean of each position of a stretch.
#[derive(Clone, Copy)]
pub(super) struct Masks {
    pub bias: *const f32,
    pub keep: *const u8,
    pub strides: [isize; 2],
}

#[derive(Clone, Copy)]
pub(super) struct RunningSoftmax {
    greatest: f32,
    /// Of all the weights so far.
    pub sum: f32,
    /// What the last stretch has multiplied the earlier weights by.
    pub shrinking: f32,
}

impl RunningSoftmax {
    pub(super) const START: Self = Self { greatest: f32::NEG_INFINITY, sum: 0.0, shrinking: 0.0 };

    /// Takes in a score that has no value, and gives what the other weights are multiplied by.
    #[inline(always)]
    pub(super) fn add_sink(&mut self, score: f32) -> f32 {
        if score == f32::NEG_INFINITY {
            return 1.0;
        }
        self.absorb(Self { greatest: score, sum: 1.0, ..Self::START })[0]
    }

    /// Takes in the weights of other positions, and gives what its own and those are multiplied by.
    pub(super) fn absorb(&mut self, other: Self) -> [f32; 2] {
        let greatest = self.greatest.max(other.greatest);
        let shift = if greatest == f32::NEG_INFINITY { 0.0 } else { greatest };
        let factors = [self.greatest, other.greatest].map(|own| (own - shift).exp());
        self.sum = self.sum * factors[0] + other.sum * factors[1];
        self.greatest = greatest;
        factors
    }

    /// Turns `count` products into scores. `padded` has them first, and is whole vectors long.
    ///
    /// # Safety
    /// The masks must be readable for `count` positions, and the processor have the instructions.
    #[inline(always)]
    pub(super) unsafe fn score<I: Isa>(
        &mut self,
        padded: &mut [f32],
        count: usize,
        scale: f32,
        masks: Masks,
    ) {
        // SAFETY: the instructions are present.
        let isa = unsafe { I::assume() };
        let vectors = I::as_mut_simd_f32s(padded).0;
        // A NaN may be passed over here, since its weight is NaN in any case.
        let mut greatest = isa.splat_f32s(self.greatest);
        for (at, vector) in vectors.iter_mut().enumerate() {
            let first = at * I::LANES;
            // SAFETY: the masks are read at no more than `count` positions in all.
            let (bias, keep) =
                unsafe { masks.lanes(isa, first..count.clamp(first, first + I::LANES)) };
            let scaled = isa.mul_f32s(*vector, isa.splat_f32s(scale));
            *vector = isa.add_f32s(bias, isa.and_f32s(scaled, keep));
            greatest = isa.max_f32s(greatest, *vector);
        }
        let greatest = isa.reduce_max_f32s(greatest);
        self.shrinking = match self.greatest {
            f32::NEG_INFINITY => 0.0,
            earlier => isa.reduce_max_f32s(exp(isa, isa.splat_f32s(earlier - greatest))),
        };
        self.greatest = greatest;
    }

    /// Turns the latest scores into weights.
    #[inline(always)]
    pub(super) fn weigh<I: Isa>(&mut self, isa: I, padded: &mut [f32]) {
        let shift = if self.greatest == f32::NEG_INFINITY { 0.0 } else { self.greatest };
        let mut sum = isa.splat_f32s(0.0);
        for vector in I::as_mut_simd_f32s(padded).0 {
            *vector = exp(isa, isa.sub_f32s(*vector, isa.splat_f32s(shift)));
            sum = isa.add_f32s(sum, *vector);
        }
        self.sum = self.sum * self.shrinking + isa.reduce_sum_f32s(sum);
    }
}

impl Masks {
    /// The bias of some positions, and all bits set where their products are kept. Further lanes are
    /// masked.
    ///
    /// # Safety
    /// The masks must be readable at the positions, which must not outnumber the lanes.
    #[inline(always)]
    unsafe fn lanes<I: Isa>(self, isa: I, positions: Range<usize>) -> (I::f32s, I::f32s) {
        let [bias_stride, keep_stride] = self.strides;
        let bias = self.bias.wrapping_offset(positions.start as isize * bias_stride);
        let keep = self.keep.wrapping_offset(positions.start as isize * keep_stride);
        let is_whole = positions.len() == I::LANES;
        // SAFETY: a whole vector is read only if there are so many neighbouring positions.
        unsafe {
            let biases = match bias_stride {
                0 if is_whole => isa.splat_f32s(bias.read()),
                1 if is_whole => f32::load::<I>(bias),
                _ => gathered::<I>(positions.len(), f32::NEG_INFINITY, |at| {
                    bias.offset(at * bias_stride).read()
                }),
            };
            let kept = match keep_stride {
                0 if is_whole => isa.splat_f32s(Kept(keep.read()).widen()),
                1 if is_whole => Kept::load::<I>(keep.cast()),
                _ => gathered::<I>(positions.len(), 0.0, |at| {
                    Kept(keep.offset(at * keep_stride).read()).widen()
                }),
            };
            (biases, kept)
        }
    }
}

/// A boolean, which widens to all bits or none.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Kept(u8);

impl Stored for Kept {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(if self.0 == 0 { 0 } else { u32::MAX })
    }
}

/// A vector whose first `count` lanes are given one by one.
#[inline(always)]
fn gathered<I: Isa>(count: usize, rest: f32, lane: impl Fn(isize) -> f32) -> I::f32s {
    let mut vector = [bytemuck::Zeroable::zeroed()];
    let lanes: &mut [f32] = bytemuck::cast_slice_mut(&mut vector);
    lanes.fill(rest);
    for (at, own) in lanes.iter_mut().enumerate().take(count) {
        *own = lane(at as isize);
    }
    vector[0]
}

/// For lanes that are not positive, or are NaN. What would be subnormal is zero.
#[inline(always)]
fn exp<I: Isa>(isa: I, x: I::f32s) -> I::f32s {
    const LEAST: f32 = -87.0;
    /// Adding this rounds to an integer, which then stands in the low bits as a biased exponent.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    /// The first part is so short that its product with an exponent is exact.
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    /// exp(r) for |r| <= ln(2) / 2, with the highest power first.
    const POLYNOMIAL: [f32; 7] =
        [0.0013814559, 0.008368735, 0.04166839, 0.16666521, 0.49999994, 1.0, 1.0];

    let vanishes = isa.less_than_f32s(x, isa.splat_f32s(LEAST));
    let x = isa.select_f32s(vanishes, isa.splat_f32s(0.0), x);
    let rounded = isa.mul_add_e_f32s(x, isa.splat_f32s(LOG2_E), isa.splat_f32s(ROUNDER));
    let doublings = isa.sub_f32s(rounded, isa.splat_f32s(ROUNDER));
    let mut rest = x;
    for part in LN_2_PARTS {
        rest = isa.mul_add_e_f32s(doublings, isa.splat_f32s(-part), rest);
    }
    let mut sum = isa.splat_f32s(POLYNOMIAL[0]);
    for &coefficient in &POLYNOMIAL[1..] {
        sum = isa.mul_add_e_f32s(sum, rest, isa.splat_f32s(coefficient));
    }
    let power = isa.wrapping_dyn_shl_u32s(bytemuck::cast(rounded), isa.splat_u32s(23));
    isa.select_f32s(vanishes, isa.splat_f32s(0.0), isa.mul_f32s(sum, bytemuck::cast(power)))
}
