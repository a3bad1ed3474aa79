//! The innermost kernel, which keeps a few vectors of features of a few pixels in registers.

use crate::isa::{Isa, LINE_BYTES, prefetch, vectorized};

/// Six pixels of four vectors, or of two where there are 16 registers, leave just enough registers
/// for a row of weights and an input.
pub(super) const TILE_PIXELS: usize = 6;
/// A tile asks for one line of later weights each time that it has added this many terms.
const TERMS_PER_PREFETCH: usize = 4;

/// Where a pixel's first input is, and its result, in elements.
#[derive(Clone, Copy, Default)]
pub(super) struct Pixel {
    pub input: usize,
    pub result: usize,
}

/// An input, counted from a pixel's first, and the weights that it is multiplied by.
#[derive(Clone, Copy)]
pub(super) struct WeightedInput {
    pub input: usize,
    pub weights: usize,
}

/// The memory for some neighbouring features of the result.
pub(super) struct Strip {
    pub input: *const f32,
    pub weights: *const f32,
    pub result: *mut f32,
    pub features: usize,
    /// Whether to add to the result rather than set it.
    pub accumulate: bool,
    /// The weights that will be needed next, as far as they have not been asked for yet.
    pub ahead: std::ops::Range<*const u8>,
}

/// Sums the terms for each of some pixels.
///
/// # Safety
/// The processor must have the instructions that it was selected for. Every term of every pixel must
/// lie within the input, with whole vectors of weights, and every pixel within the result.
pub(super) type StripKernel = unsafe fn(&mut Strip, &[Pixel], &[WeightedInput]);

/// The kernel for so many features. If `depthwise`, each has an input of its own, and they must fill
/// whole vectors. Otherwise they all share one.
pub(super) fn kernel<I: Isa>(features: usize, depthwise: bool) -> StripKernel {
    macro_rules! of_width {
        ($vectors:literal) => {
            if depthwise { sum_tiles::<I, $vectors, true> } else { sum_tiles::<I, $vectors, false> }
        };
    }
    match features.div_ceil(I::LANES) {
        1 => of_width!(1),
        3 if const { I::TILE_VECTORS == 4 } => of_width!(3),
        4 if const { I::TILE_VECTORS == 4 } => of_width!(4),
        _ => of_width!(2),
    }
}

/// # Safety
/// That of a [`StripKernel`] for `I`, with features that take `VECTORS` vectors.
unsafe fn sum_tiles<I: Isa, const VECTORS: usize, const DEPTHWISE: bool>(
    strip: &mut Strip,
    mut pixels: &[Pixel],
    terms: &[WeightedInput],
) {
    // SAFETY: each tile takes no more pixels than are left, with the same terms and instructions.
    unsafe {
        vectorized!(I, {
            while !pixels.is_empty() {
                // Fewer than four pixels would wait for each sum, so the last tiles are evened out.
                let count = match pixels.len() {
                    left @ ..=TILE_PIXELS => left,
                    7..=9 | 13 => 4,
                    14 => 5,
                    _ => TILE_PIXELS,
                };
                match count {
                    1 => sum_tile::<I, VECTORS, DEPTHWISE, 1>(strip, pixels, terms),
                    2 => sum_tile::<I, VECTORS, DEPTHWISE, 2>(strip, pixels, terms),
                    3 => sum_tile::<I, VECTORS, DEPTHWISE, 3>(strip, pixels, terms),
                    4 => sum_tile::<I, VECTORS, DEPTHWISE, 4>(strip, pixels, terms),
                    5 => sum_tile::<I, VECTORS, DEPTHWISE, 5>(strip, pixels, terms),
                    _ => sum_tile::<I, VECTORS, DEPTHWISE, TILE_PIXELS>(strip, pixels, terms),
                }
                pixels = &pixels[count..];
            }
        });
    }
}

/// Sums the terms for the first `PIXELS` pixels.
///
/// # Safety
/// As for [`sum_tiles`].
#[inline(always)]
unsafe fn sum_tile<I: Isa, const VECTORS: usize, const DEPTHWISE: bool, const PIXELS: usize>(
    strip: &mut Strip,
    pixels: &[Pixel],
    terms: &[WeightedInput],
) {
    let pixels = &pixels[..PIXELS];
    let mut inputs = [strip.input; PIXELS];
    for (input, pixel) in inputs.iter_mut().zip(pixels) {
        *input = input.wrapping_add(pixel.input);
        prefetch(strip.result.wrapping_add(pixel.result));
    }
    let weights = strip.weights;
    let (groups, last_terms) = terms.as_chunks::<TERMS_PER_PREFETCH>();
    let mut ahead = strip.ahead.start;
    let ahead_step = if strip.ahead.is_empty() { 0 } else { LINE_BYTES };

    // SAFETY: only these pixels and terms are touched, which lie within the strip's memory. A
    // prefetch may have any address.
    unsafe {
        let mut sums = [[I::assume().splat_f32s(0.0); VECTORS]; PIXELS];
        for group in groups {
            prefetch(ahead);
            ahead = ahead.wrapping_add(ahead_step);
            for &term in group {
                add_term::<I, VECTORS, DEPTHWISE, PIXELS>(&mut sums, &inputs, weights, term);
            }
        }
        for &term in last_terms {
            add_term::<I, VECTORS, DEPTHWISE, PIXELS>(&mut sums, &inputs, weights, term);
        }
        strip.ahead.start = ahead;
        store::<I, VECTORS, PIXELS>(strip, pixels, sums);
    }
}

/// # Safety
/// The term must lie within each of `inputs`, and have `VECTORS` vectors of `weights`. The
/// processor must have the instructions.
#[inline(always)]
unsafe fn add_term<I: Isa, const VECTORS: usize, const DEPTHWISE: bool, const PIXELS: usize>(
    sums: &mut [[I::f32s; VECTORS]; PIXELS],
    inputs: &[*const f32; PIXELS],
    weights: *const f32,
    term: WeightedInput,
) {
    // SAFETY: a term has `VECTORS` whole vectors of weights, and for each pixel one input, or as
    // many vectors if `DEPTHWISE`.
    unsafe {
        let isa = I::assume();
        let mut row = [isa.splat_f32s(0.0); VECTORS];
        for (vector, loaded) in row.iter_mut().enumerate() {
            *loaded = weights.add(term.weights).cast::<I::f32s>().add(vector).read_unaligned();
        }
        for (sums, input) in sums.iter_mut().zip(inputs) {
            let input = input.add(term.input);
            for (vector, (sum, &weight)) in sums.iter_mut().zip(&row).enumerate() {
                let factor = match DEPTHWISE {
                    true => input.cast::<I::f32s>().add(vector).read_unaligned(),
                    false => isa.splat_f32s(input.read()),
                };
                *sum = isa.mul_add_e_f32s(factor, weight, *sum);
            }
        }
    }
}

/// # Safety
/// The `PIXELS` pixels must lie within the strip's result, and the processor must have the
/// instructions.
#[inline(always)]
unsafe fn store<I: Isa, const VECTORS: usize, const PIXELS: usize>(
    strip: &Strip,
    pixels: &[Pixel],
    sums: [[I::f32s; VECTORS]; PIXELS],
) {
    let &Strip { result, features, accumulate, .. } = strip;
    // SAFETY: each pixel of the result has `features` features from here, and no more are touched.
    unsafe {
        if features < VECTORS * I::LANES {
            let mut spilled = [[I::assume().splat_f32s(0.0); VECTORS]; PIXELS];
            for pixel in 0..PIXELS {
                for vector in 0..VECTORS {
                    spilled[pixel][vector] = sums[pixel][vector];
                }
            }
            return store_ragged(strip, pixels, spilled.as_ptr().cast(), VECTORS * I::LANES);
        }
        for (sums, pixel) in sums.iter().zip(pixels) {
            for (vector, &sum) in sums.iter().enumerate() {
                let cell = result.add(pixel.result).cast::<I::f32s>().add(vector);
                let total =
                    if accumulate { I::assume().add_f32s(sum, cell.read_unaligned()) } else { sum };
                cell.write_unaligned(total);
            }
        }
    }
}

/// Stores features that do not fill their vectors.
///
/// # Safety
/// As for [`StripKernel`], and `sums` must hold `width` elements for each pixel.
#[inline(always)]
unsafe fn store_ragged(strip: &Strip, pixels: &[Pixel], sums: *const f32, width: usize) {
    for feature in 0..strip.features {
        for (index, pixel) in pixels.iter().enumerate() {
            // SAFETY: the feature is one of the strip's, which are fewer than `width`.
            unsafe {
                let sum = sums.add(index * width + feature).read();
                let cell = strip.result.add(pixel.result + feature);
                cell.write(if strip.accumulate { cell.read() + sum } else { sum });
            }
        }
    }
}
