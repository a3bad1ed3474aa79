//! Convolution as a matrix product of the input's patches with the weights.

use hlostream_compile::kernel::{Convolution, Product};
use hlostream_compile::view::{Axis, Layout, View};
use hlostream_ir::Window;
use hlostream_ir::error::Result;
use smallvec::smallvec;

use super::commands::KernelArgument;
use super::generator::KernelGenerator;
use super::writer::{PhaseWriter, coordinate, emit};

/// The patches are laid out a band of results at a time, of about this many elements,
const BAND_ELEMENTS: usize = 16 << 20;
/// unless that makes more bands than this.
const MOST_BANDS: usize = 256;

/// Statements that take `at` one axis further into an input, to the element under a window's
/// `tap` when the window is at `place`. They clear `inside` if that is padding or a hole.
fn window_position(window: &Window, size: usize, place: &str, tap: &str) -> String {
    let Window { stride, dilation, pad_low, base_dilation, .. } = *window;
    format!(
        "{{ const i64 x = {place} * {stride} + {tap} * {dilation} - ({pad_low});\n\
         inside = inside && x >= 0 && x % {base_dilation} == 0 && x / {base_dilation} < {size};\n\
         at = inside ? at * {size} + x / {base_dilation} : 0; }}"
    )
}

impl KernelGenerator<'_> {
    pub(super) fn convolution(&mut self, convolution: &Convolution) -> Result<()> {
        let Convolution { spec, input, weights, result } = convolution;
        let groups = spec.feature_groups;
        let depth = convolution.depth();
        let features = weights.layout.count() / depth;
        let rows = result.shape.element_count() / features;
        let outputs = features / groups;
        let as_matrices = |view: &View| {
            let layout = view.layout.reshape(&[depth, groups, outputs])?.select(&[1, 0, 2]);
            Some(View { layout, ..view.clone() })
        };
        let weights = match as_matrices(weights) {
            Some(weights) => weights,
            None => as_matrices(&self.packed(weights, weights.element)?)
                .expect("a dense view takes any shape"),
        };
        // `[group, row, column]` over rows that hold every group's `columns` side by side.
        let band_of = |view: &View, first: usize, rows: usize, columns: usize| {
            let axis = |size, stride| Axis { size, stride: stride as isize };
            let axes =
                smallvec![axis(groups, columns), axis(rows, groups * columns), axis(columns, 1)];
            let layout = Layout { start: (first * groups * columns) as isize, axes };
            View { layout, ..view.clone() }
        };
        let is_pointwise = spec.window.iter().all(|window| *window == Window::of_size(1));
        let band = match is_pointwise {
            true => rows,
            false => (BAND_ELEMENTS / (groups * depth)).clamp(rows.div_ceil(MOST_BANDS), rows),
        };
        let patches = match is_pointwise {
            true => input.into(),
            false => self.scratch(input.shape.element_type(), &[band, groups * depth]),
        };
        let scratch_next = self.scratch_next;
        for first in (0..rows).step_by(band) {
            let rows = band.min(rows - first);
            self.scratch_next = scratch_next;
            if !is_pointwise {
                self.lay_out_patches(convolution, &patches, first, rows);
            }
            self.product(&Product {
                lhs: band_of(&patches, 0, rows, depth),
                rhs: weights.clone(),
                result: band_of(&result.into(), first, rows, outputs),
            })?;
        }
        Ok(())
    }

    /// Writes `[row, group, tap.., channel]` for some rows of the result.
    fn lay_out_patches(&mut self, of: &Convolution, patches: &View, first: usize, rows: usize) {
        let windows = &of.spec.window;
        let groups = of.spec.feature_groups;
        let input_dims = of.input.shape.dims();
        let places = &of.result.shape.dims()[..=windows.len()];
        let channels = input_dims[windows.len() + 1] / groups;
        let mut dims = vec![rows, groups];
        dims.extend(windows.iter().map(|window| window.size).chain([channels]));

        let mut w = PhaseWriter::for_each(rows.saturating_mul(groups * of.depth()));
        let input = w.pointer(of.input.place, patches.element);
        let patches = w.start(patches);
        let first = w.argument(KernelArgument::Number(first as u64));
        let index =
            if places.iter().product::<usize>() > i32::MAX as usize { "u64" } else { "u32" };
        emit!(w, "const {index} row = {first} + id / {};", groups * of.depth());
        emit!(w, "i64 at = {}; bool inside = true;", coordinate(places, 0, "row"));
        for (axis, window) in (1..).zip(windows) {
            let place = coordinate(places, axis, "row");
            let tap = coordinate(&dims, axis + 1, "id");
            w.line(&window_position(window, input_dims[axis], &place, &tap));
        }
        let group = coordinate(&dims, 1, "id");
        let channel = coordinate(&dims, dims.len() - 1, "id");
        let at = format!("(at * {groups} + {group}) * {channels} + {channel}");
        emit!(w, "{patches}[id] = inside ? {input}[{at}] : 0;");
        self.add(w);
    }
}
