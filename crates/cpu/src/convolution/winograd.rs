//! 3 × 3 convolutions by Winograd's minimal filtering, F(4 × 4, 3 × 3).
//!
//! Each 6 × 6 patch of the input and each filter is evaluated, as a polynomial in two variables, at
//! 36 points. There the convolution is 36 independent matrix products, and interpolation gives 4 × 4
//! results for a quarter of the multiplications. The points along each axis are 0, ±`A`, ±`B` and
//! infinity; these lose several times less precision than the customary ±1 and ±2.
//!
//! The error of each result is relative to the largest input of its patch, so sums that should be
//! exact, zero or positive may not be. That is why it runs only on request.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use hlostream_compile::kernel::Convolution;
use hlostream_ir::Window;
use hlostream_pool::Pool;

use crate::address::Address;
use crate::context::{Scratch, chunks, share, split};
use crate::isa::{Isa, Level, vectorized, with_isa};
use crate::matrix::MatrixView;
use crate::product::{Panels, depth_block, multiply_rows};

const A: f32 = 0.625;
const B: f32 = 1.5;
const POINTS: usize = 36;
/// Tiles in one round: enough to reuse each weight, few enough for their transforms to stay cached.
const ROUND: usize = 24;

pub(super) struct Winograd {
    level: Level,
    /// Each is `[batch, height, width, features]`.
    input: [usize; 4],
    result: [usize; 4],
    padding: [i64; 2],
    /// Tiles down and across one image.
    tiles: [usize; 2],
}

impl Winograd {
    pub(super) fn new(
        Convolution { spec, input, result, .. }: &Convolution,
        level: Level,
    ) -> Option<Self> {
        let [input, result]: [[usize; 4]; 2] =
            [input.shape.dims().try_into().ok()?, result.shape.dims().try_into().ok()?];
        let is_plain = |w: &Window| (w.size, w.stride, w.dilation, w.base_dilation) == (3, 1, 1, 1);
        let is_wide =
            |features: usize| features.is_multiple_of(16) && (32..=1024).contains(&features);
        let tiles = [result[1].div_ceil(4), result[2].div_ceil(4)];
        // The transformed weights are four times as large, so few tiles do not repay reading them.
        let pays = result[0] * tiles[0] * tiles[1] >= 12 && result[1] >= 4 && result[2] >= 4;
        (spec.feature_groups == 1
            && spec.window.iter().all(is_plain)
            && is_wide(input[3])
            && is_wide(result[3])
            && pays)
            .then(|| Self {
                level,
                input,
                result,
                padding: [0, 1].map(|axis| spec.window[axis].pad_low),
                tiles,
            })
    }

    pub(super) fn packed_bytes(&self) -> usize {
        POINTS * Panels::size_bytes(self.level, [self.input[3], self.result[3]])
    }

    fn weights(&self, packed: Address, point: usize) -> Panels {
        Panels::at(
            self.level,
            packed.at(point as isize, self.packed_bytes() / POINTS),
            [self.input[3], self.result[3]],
        )
    }

    /// Transforms the weights, given as a matrix for each position in the window.
    ///
    /// # Safety
    /// The matrices must be valid, and `packed` writable for [`Self::packed_bytes`].
    pub(super) unsafe fn pack(&self, pool: &Pool, taps: [MatrixView; 9], packed: Address) {
        let inputs = self.input[3];
        let features = self.result[3];
        split(pool, inputs, inputs * features * POINTS, |some| {
            let mut scratch = Scratch::new((9 + POINTS) * features * 4);
            let rows = MatrixView::rows(scratch.address(), [9 + POINTS, features], features);
            let row = |index: usize| rows.part(index..index + 1, 0..features);
            let cell =
                |index: usize, feature: usize| rows.grid.at(index, feature, 4).address.get::<f32>();
            // SAFETY: each input feature is a row of every tap and has its own row of the panels.
            // The scratch space has a row for each tap and each point.
            some.for_each(|input| unsafe {
                (0..9).for_each(|tap| {
                    taps[tap].part(input..input + 1, 0..features).copy_to(self.level, row(tap))
                });
                for feature in 0..features {
                    let across = [0, 3, 6].map(|first| {
                        evaluate_filter([0, 1, 2].map(|at| cell(first + at, feature).read().into()))
                    });
                    for x in 0..6 {
                        let down = evaluate_filter(across.map(|line| line[x]));
                        (0..6).for_each(|y| cell(9 + y * 6 + x, feature).write(down[y] as f32));
                    }
                }
                for point in 0..POINTS {
                    self.weights(packed, point)
                        .part(self.level, input..input + 1, 0..features)
                        .fill(self.level, row(9 + point));
                }
            });
        });
    }

    /// Says whether every result is finite. If not, the transforms have spread an infinity or a NaN
    /// to results that it does not belong in.
    ///
    /// # Safety
    /// The addresses must be those of the convolution's input, packed weights and result.
    pub(super) unsafe fn run(&self, pool: &Pool, addresses: [Address; 3]) -> bool {
        let count = self.result[0] * self.tiles[0] * self.tiles[1];
        let threads = pool.threads();
        // With few tiles the threads share each round, and so the weights, rather than the tiles.
        let rounds =
            if count <= 3 * ROUND { 1 } else { count.div_ceil(ROUND).next_multiple_of(threads) };
        let finite = AtomicBool::new(true);
        pool.for_each(rounds, &|round| {
            let sixes = share(count.div_ceil(6), rounds, round);
            // SAFETY: the tiles are below `count`, and rounds write disjoint ones.
            unsafe {
                self.round(
                    pool,
                    addresses,
                    count.min(sixes.start * 6)..count.min(sixes.end * 6),
                    &finite,
                )
            };
        });
        finite.into_inner()
    }

    /// Computes some tiles of the result, and clears `finite` if one of them is not.
    ///
    /// # Safety
    /// As for [`Self::run`]. The tiles must be the result's, and no other thread may write them.
    unsafe fn round(
        &self,
        pool: &Pool,
        [input, packed, result]: [Address; 3],
        tiles: Range<usize>,
        finite: &AtomicBool,
    ) {
        let level = self.level;
        let count = tiles.len();
        let inputs = self.input[3];
        let features = self.result[3];

        // One matrix for each point, an odd number of cache lines apart.
        let strides = [inputs, features].map(|width| (count * width) | 16);
        let mut scratch = Scratch::new(POINTS * (strides[0] + strides[1]) * 4);
        let patches = scratch.address();
        let sums = scratch.address().at((POINTS * strides[0]) as isize, 4);

        // SAFETY: each phase's pieces write disjoint parts of the scratch space or the result.
        unsafe {
            split(pool, count, count * inputs * 5, |some| {
                for at in some {
                    let to = patches.at((at * inputs) as isize, 4).get();
                    with_isa!(level, I => self.evaluate::<I>(input.get(), tiles.start + at, to, strides[0]));
                }
            });
            split(pool, POINTS, count * inputs * features, |points| {
                for point in points {
                    let a = MatrixView::rows(
                        patches.at((point * strides[0]) as isize, 4),
                        [count, inputs],
                        inputs,
                    );
                    let c = MatrixView::rows(
                        sums.at((point * strides[1]) as isize, 4),
                        [count, features],
                        features,
                    );
                    for inner in chunks(0..inputs, depth_block(inputs)) {
                        let b = self.weights(packed, point).part(level, inner.clone(), 0..features);
                        multiply_rows(
                            level,
                            a.part(0..count, inner.clone()),
                            b,
                            c,
                            inner.start > 0,
                        );
                    }
                }
            });
            split(pool, count, count * features * 5, |some| {
                for at in some {
                    let from = sums.at((at * features) as isize, 4).get();
                    if !with_isa!(level, I => self.interpolate::<I>(from, strides[1], tiles.start + at, result.get()))
                    {
                        finite.store(false, Ordering::Relaxed);
                    }
                }
            });
        }
    }

    /// A tile's image, and its first row and column in the result.
    fn corner(&self, tile: usize) -> [usize; 3] {
        [
            tile / (self.tiles[0] * self.tiles[1]),
            tile / self.tiles[1] % self.tiles[0] * 4,
            tile % self.tiles[1] * 4,
        ]
    }

    /// Evaluates one tile's patch at every point; the points' rows are `stride` apart.
    ///
    /// # Safety
    /// `input` must be the convolution's, and `to` writable for a row of its features at every
    /// point. The processor must have the instructions.
    unsafe fn evaluate<I: Isa>(&self, input: *const f32, tile: usize, to: *mut f32, stride: usize) {
        static ZEROS: [f32; 1024] = [0.0; 1024];
        let [image, top, left] = self.corner(tile);
        let [_, height, width, inputs] = self.input;

        let inside = |at: usize, padding: i64, size| {
            usize::try_from(at as i64 - padding).ok().filter(|&at| at < size)
        };
        let pixel = |y, x| {
            let y = inside(top + y, self.padding[0], height)?;
            let x = inside(left + x, self.padding[1], width)?;
            Some(input.wrapping_add(((image * height + y) * width + x) * inputs))
        };
        let pixels: [[_; 6]; 6] =
            std::array::from_fn(|y| std::array::from_fn(|x| pixel(y, x).unwrap_or(ZEROS.as_ptr())));

        // SAFETY: every pixel has `inputs` features, in whole vectors, and so has every row of `to`.
        unsafe {
            let pixels = &pixels;
            vectorized!(
                I,
                for feature in (0..inputs).step_by(I::LANES) {
                    let isa = I::assume();
                    let mut across = [[isa.splat_f32s(0.0); 6]; 6];
                    for (line, pixels) in across.iter_mut().zip(pixels) {
                        for (value, pixel) in line.iter_mut().zip(pixels) {
                            *value = pixel.add(feature).cast::<I::f32s>().read_unaligned();
                        }
                        *line = evaluate_patch(isa, *line);
                    }
                    for x in 0..6 {
                        for (y, &value) in
                            evaluate_patch(isa, column(&across, x)).iter().enumerate()
                        {
                            to.add((y * 6 + x) * stride + feature)
                                .cast::<I::f32s>()
                                .write_unaligned(value);
                        }
                    }
                }
            );
        }
    }

    /// Writes one tile of the result from its sums at every point, and says whether it is finite.
    ///
    /// # Safety
    /// `from` must have a row of features for every point, `stride` apart, and `result` be the
    /// convolution's. No other thread may write the tile, and the processor must have the
    /// instructions.
    unsafe fn interpolate<I: Isa>(
        &self,
        from: *const f32,
        stride: usize,
        tile: usize,
        result: *mut f32,
    ) -> bool {
        let [image, top, left] = self.corner(tile);
        let [_, height, width, features] = self.result;
        // SAFETY: only pixels within the result are written, in whole vectors.
        unsafe {
            vectorized!(I, {
                let isa = I::assume();
                let zero = isa.splat_f32s(0.0);
                let mut poison = isa.splat_f32s(0.0);
                for feature in (0..features).step_by(I::LANES) {
                    let mut across = [[zero; 4]; 6];
                    for (y, line) in across.iter_mut().enumerate() {
                        let mut sums = [zero; 6];
                        for (x, sum) in sums.iter_mut().enumerate() {
                            *sum = from
                                .add((y * 6 + x) * stride + feature)
                                .cast::<I::f32s>()
                                .read_unaligned();
                        }
                        *line = interpolate_line(isa, sums);
                    }
                    for x in 0..4.min(width - left) {
                        for (y, &value) in
                            interpolate_line(isa, column(&across, x)).iter().enumerate()
                        {
                            if top + y < height {
                                let pixel = (image * height + top + y) * width + left + x;
                                result
                                    .add(pixel * features + feature)
                                    .cast::<I::f32s>()
                                    .write_unaligned(value);
                                poison = isa.mul_add_e_f32s(value, zero, poison);
                            }
                        }
                    }
                }
                isa.reduce_sum_f32s(poison) == 0.0
            })
        }
    }
}

#[inline(always)]
fn column<T: Copy, const N: usize>(lines: &[[T; N]; 6], x: usize) -> [T; 6] {
    [lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]]
}

/// The filter's polynomial at each point, over that point's Lagrange denominator.
fn evaluate_filter([g0, g1, g2]: [f64; 3]) -> [f64; 6] {
    let a = f64::from(A);
    let b = f64::from(B);
    let at =
        |p: f64, other: f64| (g0 + p * g1 + p * p * g2) * (0.5 / (p * p * (p * p - other * other)));
    [g0 * (a * b).powi(-2), at(a, b), at(-a, b), at(b, a), at(-b, a), g2]
}

/// `factor * x + y`.
#[inline(always)]
fn scaled<I: Isa>(isa: I, factor: f32, x: I::f32s, y: I::f32s) -> I::f32s {
    isa.mul_add_e_f32s(isa.splat_f32s(factor), x, y)
}

/// For each point, the line weighted by the coefficients of the polynomial that vanishes at the
/// other points.
#[inline(always)]
fn evaluate_patch<I: Isa>(isa: I, d: [I::f32s; 6]) -> [I::f32s; 6] {
    let a_even = scaled(isa, -B * B, d[2], d[4]);
    let a_odd = scaled(isa, -B * B, d[1], d[3]);
    let b_even = scaled(isa, -A * A, d[2], d[4]);
    let b_odd = scaled(isa, -A * A, d[1], d[3]);
    [
        scaled(isa, -A * A, scaled(isa, -B * B, d[0], d[2]), a_even),
        scaled(isa, A, a_odd, a_even),
        scaled(isa, -A, a_odd, a_even),
        scaled(isa, B, b_odd, b_even),
        scaled(isa, -B, b_odd, b_even),
        scaled(isa, -A * A, a_odd, scaled(isa, -B * B, d[3], d[5])),
    ]
}

/// Result `i` is the sum over the points of each one's value times its `i`th power.
#[inline(always)]
fn interpolate_line<I: Isa>(isa: I, m: [I::f32s; 6]) -> [I::f32s; 4] {
    let a_even = isa.add_f32s(m[1], m[2]);
    let a_odd = isa.sub_f32s(m[1], m[2]);
    let b_even = isa.add_f32s(m[3], m[4]);
    let b_odd = isa.sub_f32s(m[3], m[4]);
    [
        isa.add_f32s(m[0], isa.add_f32s(a_even, b_even)),
        scaled(isa, A, a_odd, isa.mul_f32s(isa.splat_f32s(B), b_odd)),
        scaled(isa, A * A, a_even, isa.mul_f32s(isa.splat_f32s(B * B), b_even)),
        scaled(isa, A * A * A, a_odd, scaled(isa, B * B * B, b_odd, m[5])),
    ]
}
