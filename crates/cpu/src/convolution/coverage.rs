//! Which inputs each result pixel is made from.
//!
//! The rows of the weights, one for each tap of the window and each input feature, are taken a
//! [`WeightBlock`] at a time. Pixels whose windows find input under the same taps of a block form a
//! [`Set`], and share one list of terms. So padding and the holes of a dilation cost nothing, and the
//! input is read where it lies.

use std::ops::Range;

use hlostream_ir::Window;
use hlostream_ir::tensor::row_major_strides;
use smallvec::SmallVec;

use super::tile::{Pixel, WeightedInput};

type PerAxis<T> = SmallVec<[T; 3]>;

/// One spatial dimension.
#[derive(Clone, Copy)]
struct SpatialAxis {
    window: Window,
    /// The position of the last input, once the input is dilated.
    last_position: usize,
    input_stride: usize,
    result_size: usize,
    /// The rows of the weights from one tap to the next.
    tap_rows: usize,
    /// Of the taps that meet inputs and not holes: how far apart they are, and those inputs.
    tap_step: usize,
    input_step: usize,
}

/// The taps along one axis that find input: `count` of them, [`SpatialAxis::tap_step`] apart.
#[derive(Clone, Copy)]
struct TapRange {
    /// Counted from the block's first tap.
    first: usize,
    count: usize,
    /// The offset of the input under the first.
    input: usize,
}

impl SpatialAxis {
    #[inline]
    fn reach(&self, index: usize, taps: &Range<usize>) -> Option<TapRange> {
        let Window { stride, dilation, pad_low, base_dilation, .. } = self.window;
        let in_taps = |distance: usize| if dilation == 1 { distance } else { distance / dilation };
        let origin = index as i128 * stride as i128 + taps.start as i128 * dilation as i128
            - i128::from(pad_low);
        let mut first = if origin < 0 { in_taps((-origin - 1) as usize) + 1 } else { 0 };
        loop {
            let position = origin + first as i128 * dilation as i128;
            if first >= taps.len() || position > self.last_position as i128 {
                return None;
            }
            let position = position as usize;
            let further = in_taps(self.last_position - position).min(taps.len() - 1 - first);
            if base_dilation == 1 {
                return Some(TapRange {
                    first,
                    count: further + 1,
                    input: position * self.input_stride,
                });
            }
            if position.is_multiple_of(base_dilation) {
                let input = position / base_dilation * self.input_stride;
                return Some(TapRange { first, count: further / self.tap_step + 1, input });
            }
            first += 1;
        }
    }

    /// For how many results, from one that has `reach`, the window only slides along the input.
    #[inline]
    fn run_length(&self, reach: TapRange, taps: &Range<usize>) -> usize {
        let Window { stride, dilation, base_dilation, .. } = self.window;
        if base_dilation != 1 || reach.count < taps.len() {
            return 1;
        }
        let end = reach.input / self.input_stride + (taps.len() - 1) * dilation;
        (self.last_position - end) / stride + 1
    }
}

/// Consecutive rows of the weights.
pub(super) struct WeightBlock {
    taps: PerAxis<Range<usize>>,
    channels: Range<usize>,
    pub rows: Range<usize>,
}

/// Names the taps of a block that find input, as two digits for each axis.
type TapsKey = u32;

/// The key of pixels that find no input in a block.
const NO_TAPS: TapsKey = TapsKey::MAX;

fn extend_key(key: TapsKey, reach: TapRange, taps: &Range<usize>) -> TapsKey {
    ((key as usize * taps.len() + reach.first) * taps.len() + reach.count - 1) as TapsKey
}

pub(super) struct WindowGeometry {
    /// At least one.
    axes: PerAxis<SpatialAxis>,
    image_stride: usize,
    /// The input features of one group.
    channels: usize,
    /// The features of the result, over all groups.
    features: usize,
    /// Each spatial axis and then the channels: its size, and how much of it a block takes.
    cuts: PerAxis<[usize; 2]>,
}

impl WindowGeometry {
    /// `input` and `result` are dimensions. A block will have at most `most_rows`.
    pub(super) fn new(
        windows: &[Window],
        [input, result]: [&[usize]; 2],
        groups: usize,
        most_rows: usize,
    ) -> Self {
        if windows.is_empty() {
            let [input, result] = [input, result].map(|dims| [1, dims[0], dims[1]]);
            return Self::new(&[Window::of_size(1)], [&input, &result], groups, most_rows);
        }
        let strides = row_major_strides(input);
        let channels = input[input.len() - 1] / groups;
        let axis = |(at, &window): (usize, &Window)| {
            let common = greatest_common_divisor(window.dilation, window.base_dilation);
            SpatialAxis {
                window,
                last_position: (input[at + 1] - 1) * window.base_dilation,
                input_stride: strides[at + 1],
                result_size: result[at + 1],
                tap_rows: windows[at + 1..].iter().fold(channels, |rows, later| rows * later.size),
                tap_step: window.base_dilation / common,
                input_step: (window.dilation / common).wrapping_mul(strides[at + 1]),
            }
        };

        let mut cuts: PerAxis<_> = windows.iter().map(|window| [window.size, 1]).collect();
        cuts.push([channels, 1]);
        let mut room = most_rows;
        for [size, taken] in cuts.iter_mut().rev() {
            *taken = size.div_ceil(size.div_ceil(room));
            room = (room / *size).max(1);
        }
        Self {
            axes: windows.iter().enumerate().map(axis).collect(),
            image_stride: strides[0],
            channels,
            features: result[result.len() - 1],
            cuts,
        }
    }

    pub(super) fn channels(&self) -> usize {
        self.channels
    }

    pub(super) fn block_count(&self) -> usize {
        self.cuts.iter().map(|[size, taken]| size.div_ceil(*taken)).product()
    }

    pub(super) fn block(&self, mut index: usize) -> WeightBlock {
        let mut taps = PerAxis::new();
        for &[size, taken] in self.cuts.iter().rev() {
            let parts = size.div_ceil(taken);
            let start = index % parts * taken;
            taps.push(start..size.min(start + taken));
            index /= parts;
        }
        taps.reverse();
        let channels = taps.pop().expect("the last cut is of the channels");
        let start: usize =
            taps.iter().zip(&self.axes).map(|(taps, axis)| taps.start * axis.tap_rows).sum();
        let count: usize = taps.iter().map(Range::len).product();
        let start = start + channels.start;
        WeightBlock { rows: start..start + count * channels.len(), taps, channels }
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Pixels that have the same terms, as ranges of a [`PixelCoverage`]'s lists.
pub(super) struct Set {
    key: TapsKey,
    pub pixels: Range<usize>,
    pub terms: Range<usize>,
}

/// Neighbouring pixels of one set.
struct PixelRun {
    set: usize,
    first: Pixel,
    count: usize,
}

/// What some pixels take from one block. It is reused from block to block.
#[derive(Default)]
pub(super) struct PixelCoverage {
    pub sets: Vec<Set>,
    pub pixels: Vec<Pixel>,
    pub terms: Vec<WeightedInput>,
    runs: Vec<PixelRun>,
}

impl PixelCoverage {
    /// Sorts the result's `pixels` into sets, for weights whose rows are `row_length` apart. Pixels
    /// without terms are left out, except from the first block, which must write every pixel.
    pub(super) fn find(
        &mut self,
        geometry: &WindowGeometry,
        block: &WeightBlock,
        pixels: Range<usize>,
        row_length: usize,
    ) {
        self.sets.clear();
        self.runs.clear();
        self.terms.clear();
        self.find_runs(geometry, block, pixels);

        // Each set's range has held its size so far. It now grows from its start.
        let mut total = 0;
        for set in &mut self.sets {
            let size = set.pixels.end;
            set.pixels = total..total;
            total += size;
            let start = self.terms.len();
            add_terms(&mut self.terms, geometry, block, set.key, row_length);
            set.terms = start..self.terms.len();
        }
        self.pixels.resize(total, Pixel::default());
        let last = geometry.axes[geometry.axes.len() - 1];
        // This can wrap only for pixels without terms, whose input is never read.
        let input_step = last.window.stride.wrapping_mul(last.input_stride);
        for &PixelRun { set, first, count } in &self.runs {
            let filled = &mut self.sets[set].pixels.end;
            for (at, pixel) in self.pixels[*filled..][..count].iter_mut().enumerate() {
                pixel.input = first.input.wrapping_add(at.wrapping_mul(input_step));
                pixel.result = first.result + at * geometry.features;
            }
            *filled += count;
        }
    }

    fn find_runs(&mut self, geometry: &WindowGeometry, block: &WeightBlock, pixels: Range<usize>) {
        let (last, outer) = geometry.axes.split_last().expect("there is an axis");
        let last_taps = &block.taps[outer.len()];
        let mut next = pixels.start;
        while next < pixels.end {
            let line_start = next - next % last.result_size;
            let line_end = pixels.end.min(line_start + last.result_size);
            let line = line_reach(geometry, block, next / last.result_size);
            while next < line_end {
                let mut first = Pixel { input: 0, result: next * geometry.features };
                let mut key = NO_TAPS;
                let mut count = line_end - next;
                if let Some((line_key, line_input)) = line {
                    if let Some(reach) = last.reach(next - line_start, last_taps) {
                        key = extend_key(line_key, reach, last_taps);
                        first.input = line_input + reach.input;
                        count = count.min(last.run_length(reach, last_taps));
                    } else {
                        count = 1;
                    }
                }
                if key != NO_TAPS || block.rows.start == 0 {
                    self.add_run(key, first, count);
                }
                next += count;
            }
        }
    }

    #[inline]
    fn add_run(&mut self, key: TapsKey, first: Pixel, count: usize) {
        let set = self.sets.iter().position(|set| set.key == key).unwrap_or_else(|| {
            self.sets.push(Set { key, pixels: 0..0, terms: 0..0 });
            self.sets.len() - 1
        });
        self.sets[set].pixels.end += count;
        self.runs.push(PixelRun { set, first, count });
    }
}

/// The key and the input's offset along all axes but the last, for one line of result pixels.
#[inline]
fn line_reach(
    geometry: &WindowGeometry,
    block: &WeightBlock,
    line: usize,
) -> Option<(TapsKey, usize)> {
    let mut key = 0;
    let mut input = block.channels.start;
    let mut rest = line;
    for (axis, taps) in geometry.axes.iter().zip(&block.taps).rev().skip(1) {
        let reach = axis.reach(rest % axis.result_size, taps)?;
        key = extend_key(key, reach, taps);
        input += reach.input;
        rest /= axis.result_size;
    }
    Some((key, input + rest * geometry.image_stride))
}

/// Adds the terms of the set that has `key`.
fn add_terms(
    terms: &mut Vec<WeightedInput>,
    geometry: &WindowGeometry,
    block: &WeightBlock,
    key: TapsKey,
    row_length: usize,
) {
    if key == NO_TAPS {
        return;
    }
    // The key's digits are those of the last axis, and then those of the others from the first.
    let rank = geometry.axes.len();
    let mut digits = key as usize;
    let mut first_row = 0;
    let mut counts = PerAxis::from_elem(0, rank);
    for at in [rank - 1].into_iter().chain(0..rank - 1) {
        let base = block.taps[at].len();
        counts[at] = digits % base + 1;
        first_row += digits / base % base * geometry.axes[at].tap_rows;
        digits /= base * base;
    }

    let start = terms.len();
    let channel = |at| WeightedInput { input: at, weights: (first_row + at) * row_length };
    terms.extend((0..block.channels.len()).map(channel));
    for (axis, &count) in geometry.axes.iter().zip(&counts).rev() {
        let inner = start..terms.len();
        for tap in 1..count {
            let copies = terms.len();
            terms.extend_from_within(inner.clone());
            for term in &mut terms[copies..] {
                term.input += tap * axis.input_step;
                term.weights += tap * axis.tap_step * axis.tap_rows * row_length;
            }
        }
    }
}
