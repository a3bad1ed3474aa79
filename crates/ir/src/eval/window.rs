//! Which elements a sliding window covers.

use smallvec::SmallVec;

use crate::Window;
use crate::error::Result;

/// Called with an element's offset in the input, and its position in the window.
pub(super) type WindowVisitor<'a> = dyn FnMut(usize, usize) -> Result<()> + 'a;

/// A window over an input that is not empty. Padding and the holes of dilation are never visited.
pub(super) struct Sliding {
    axes: SmallVec<[WindowAxis; 4]>,
}

struct WindowAxis {
    window: Window,
    input_size: usize,
    /// How many places the window takes along this axis, and along all later ones together.
    places: usize,
    inner_places: usize,
}

impl Sliding {
    pub(super) fn new(input_dims: &[usize], window: &[Window], places: &[usize]) -> Self {
        let axis = |i: usize| WindowAxis {
            window: window[i],
            input_size: input_dims[i],
            places: places[i],
            inner_places: places[i + 1..window.len()].iter().product(),
        };
        Self { axes: (0..window.len()).map(axis).collect() }
    }

    /// Visits, in row-major order, what the window covers at its row-major `place`.
    pub(super) fn visit(&self, place: usize, visit: &mut WindowVisitor) -> Result<()> {
        walk(&self.axes, place, 0, 0, visit)
    }
}

fn walk(
    axes: &[WindowAxis],
    place: usize,
    offset: usize,
    tap: usize,
    visit: &mut WindowVisitor,
) -> Result<()> {
    let [axis, inner @ ..] = axes else { return visit(offset, tap) };
    let Window { size, stride, pad_low, base_dilation, dilation, .. } = axis.window;
    // Positions are in the dilated input, and those of its elements fit in a `usize`.
    let origin = (place / axis.inner_places % axis.places * stride) as i128 - i128::from(pad_low);
    let last = (axis.input_size - 1) * base_dilation;
    let mut k = ((-origin).max(0) as usize).div_ceil(dilation);
    while k < size
        && let position = (origin + (k * dilation) as i128) as usize
        && position <= last
    {
        match position % base_dilation {
            0 => {
                let offset = offset * axis.input_size + position / base_dilation;
                walk(inner, place, offset, tap.wrapping_mul(size).wrapping_add(k), visit)?;
                k += 1;
            }
            into_hole => k += (base_dilation - into_hole).div_ceil(dilation),
        }
    }
    Ok(())
}
