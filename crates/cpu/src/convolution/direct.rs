//! Convolution by its definition, at the speed of a matrix product.
//!
//! The result's features are cut into strips as wide as a tile, and the weights are packed strip by
//! strip. One block of one strip's weights stays in the first-level cache while a few hundred pixels
//! go by, and meanwhile the next is fetched.
//!
//! Two neighbouring features of a 16-bit input count as one, of 32 bits. Each group of the
//! input has an [even number](super::pairs) of them.

use std::ops::Range;

use hlostream_ir::ConvolutionSpec;
use hlostream_ir::tensor::{Dims, ElementType, Shape};
use hlostream_pool::Pool;

use super::coverage::{PixelCoverage, WindowGeometry};
use super::tile::{self, Strip, StripKernels, TILE_PIXELS};
use crate::address::Address;
use crate::context::{MOST_PIECE_NS, chunks, pieces, share};
use crate::epilogue::Epilogue;
use crate::instruction::packing::Group;
use crate::instruction::{Floats, ForInstruction, GroupKernels};
use crate::isa::{Isa, Level, with_isa};

/// With AVX2, a block of one strip takes 18 KiB.
const BLOCK_ROWS: usize = 288;
/// The inputs of this many pixels for one block stay in the second-level cache.
const MOST_PIXELS: usize = 240;
/// The results that one piece adds to again and again: 128 KiB.
const MOST_RESULTS: usize = 32 << 10;
/// A core does about this many multiplications in a nanosecond.
const STEPS_PER_NS: usize = 40;

/// The features that one strip computes.
pub(super) struct StripFeatures {
    pub range: Range<usize>,
    first_input: usize,
}

pub(super) struct Direct {
    kernels: StripKernels,
    geometry: WindowGeometry,
    pixels: usize,
    /// The rows of the weights.
    depth: usize,
    /// Whether each feature is made from one input feature, so that a strip can span groups.
    depthwise: bool,
    /// A strip lies within one of this many groups, of this many features each.
    groups: usize,
    group_features: usize,
    /// The elements in a row of packed weights: whole vectors.
    width: usize,
}

impl Direct {
    /// `result` is dimensions. Neither is empty.
    pub(super) fn new(
        spec: &ConvolutionSpec,
        input: &Shape,
        result: &[usize],
        level: Level,
    ) -> Self {
        let element = input.element_type();
        let mut input = Dims::from_slice(input.dims());
        let inputs = input.last_mut().expect("the input has features");
        let terms = size_of::<Group>() / element.size_bytes();
        *inputs = (*inputs / spec.feature_groups).div_ceil(terms) * spec.feature_groups;
        let (&features, places) = result.split_last().expect("the result has features");
        let geometry =
            WindowGeometry::new(&spec.window, [&input, result], spec.feature_groups, BLOCK_ROWS);
        let lanes = with_isa!(level, I => I::LANES);
        let depthwise = element == ElementType::F32
            && geometry.channels() == 1
            && spec.feature_groups == features
            && features.is_multiple_of(lanes);
        let groups = if depthwise { 1 } else { spec.feature_groups };
        let widest = with_isa!(level, I => I::TILE_VECTORS * I::LANES);
        let kernels = match element {
            ElementType::I16 => GroupKernels::of(level).shorts,
            ElementType::Bf16 => GroupKernels::of(level).halves.expect("the target has said so"),
            _ if depthwise => with_isa!(level, I => tile::depthwise_kernels::<I>()),
            _ => with_isa!(level, I => StripKernels::with::<Floats<I>>()),
        };
        Self {
            kernels,
            pixels: places.iter().product(),
            depth: spec.window.iter().fold(geometry.channels(), |rows, window| rows * window.size),
            geometry,
            depthwise,
            groups,
            group_features: features / groups,
            width: (features / groups).next_multiple_of(lanes).min(widest),
        }
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn group_features(&self) -> usize {
        self.group_features
    }

    pub(super) fn feature_count(&self) -> usize {
        self.groups * self.group_features
    }

    /// Whether each strip starts at a multiple of the width.
    pub(super) fn has_even_strips(&self) -> bool {
        self.groups == 1 || self.group_features.is_multiple_of(self.width)
    }

    pub(super) fn strip_count(&self) -> usize {
        self.groups * self.group_features.div_ceil(self.width)
    }

    pub(super) fn features(&self, strip: usize) -> StripFeatures {
        let each = self.group_features.div_ceil(self.width);
        let group = strip / each;
        let start = group * self.group_features + strip % each * self.width;
        StripFeatures {
            range: start..(start + self.width).min((group + 1) * self.group_features),
            first_input: if self.depthwise { start } else { group * self.geometry.channels() },
        }
    }

    pub(super) fn packed_bytes(&self) -> usize {
        (self.strip_count() * self.width * size_of::<f32>()).saturating_mul(self.depth)
    }

    /// Where a row of a strip is among the packed weights.
    pub(super) fn packed_row(&self, packed: Address, strip: usize, row: usize) -> Address {
        packed.at(((strip * self.depth + row) * self.width) as isize, size_of::<f32>())
    }

    /// Into how many parts to cut the pixels, and the strips.
    fn grid(&self, pool: &Pool, cost_ns: usize) -> [usize; 2] {
        let strips = self.strip_count();
        // A shallow sum reads few inputs, and needs more pixels to repay finding them.
        let most_pixels = MOST_PIXELS * (BLOCK_ROWS / self.depth).clamp(1, 4);
        let mut down = self.pixels.div_ceil(most_pixels);
        let most_strips = MOST_RESULTS / (self.pixels.div_ceil(down) * self.width);
        let mut across = strips.div_ceil(most_strips.max(1));

        // More parts of the pixels read the weights more often, and the other way round.
        let wanted = pieces(pool, cost_ns).min(4 * pool.threads());
        while down * across < wanted
            || wanted > 1 && !(down * across).is_multiple_of(pool.threads())
        {
            let part_pixels = self.pixels / down;
            let finer = (across + 1..=strips).find(|&parts| strips.is_multiple_of(parts));
            match finer {
                Some(parts) if part_pixels < 4 * strips / across * self.width => across = parts,
                _ if part_pixels >= 2 * TILE_PIXELS => down += 1,
                _ => break,
            }
        }
        [down, across]
    }

    /// # Safety
    /// The addresses must be those of the convolution's input, packed weights and result.
    pub(super) unsafe fn run(
        &self,
        pool: &Pool,
        addresses: [Address; 3],
        epilogue: Option<Epilogue>,
    ) {
        let strips = self.strip_count();
        let cost_ns = (self.pixels * strips * self.width.max(16)).saturating_mul(self.depth + 8)
            / STEPS_PER_NS;
        let [down, across] = self.grid(pool, cost_ns);
        let blocks = self.geometry.block_count();
        // A deep sum is done in stages, so that no piece is long.
        let stages = (cost_ns / (down * across)).div_ceil(MOST_PIECE_NS).max(1);
        for stage in chunks(0..blocks, blocks.div_ceil(stages)) {
            pool.for_each(down * across, &|piece| {
                let pixels = share(self.pixels, down, piece / across);
                let strips = share(strips, across, piece % across);
                // SAFETY: the addresses are the caller's, and pieces have disjoint parts of the result.
                unsafe { self.sum(addresses, pixels.clone(), strips.clone(), stage.clone()) };
                if let Some(epilogue) = epilogue.filter(|_| stage.end == blocks) {
                    let [first, last] = [strips.start, strips.end - 1].map(|at| self.features(at));
                    epilogue(pixels, first.range.start..last.range.end);
                }
            });
        }
    }

    /// Adds some blocks to some strips of some pixels. The first block sets them.
    ///
    /// # Safety
    /// As for [`Self::run`], and no other thread may be using that part of the result.
    unsafe fn sum(
        &self,
        [input, packed, result]: [Address; 3],
        pixels: Range<usize>,
        strips: Range<usize>,
        blocks: Range<usize>,
    ) {
        let mut coverage = PixelCoverage::default();
        for block in blocks.map(|index| self.geometry.block(index)) {
            coverage.find(&self.geometry, &block, pixels.clone(), self.width);
            for index in strips.clone() {
                let features = self.features(index);
                let next = match index + 1 < strips.end {
                    true => self.packed_row(packed, index + 1, block.rows.start),
                    false => self.packed_row(packed, strips.start, block.rows.end),
                };
                let next_end = next.at((block.rows.len() * self.width) as isize, size_of::<f32>());
                let mut strip = Strip {
                    input: input.get::<Group>().wrapping_add(features.first_input),
                    weights: self.packed_row(packed, index, block.rows.start).get(),
                    result: result.get::<i32>().wrapping_add(features.range.start),
                    features: features.range.len(),
                    accumulate: block.rows.start > 0,
                    ahead: next.get::<u8>().cast_const()..next_end.get::<u8>().cast_const(),
                };
                let kernel = (self.kernels)(strip.features);
                for set in &coverage.sets {
                    let pixels = &coverage.pixels[set.pixels.clone()];
                    // SAFETY: the kernels are this processor's, and a set's terms are those of the
                    // block's taps that lie within the input.
                    unsafe { kernel(&mut strip, pixels, &coverage.terms[set.terms.clone()]) };
                }
            }
        }
    }
}
