//! Transposed convolutions, and the gradients of strided ones, without their products with zeros.
//!
//! With `s - 1` holes after each input, every `s`th result sees the same few taps. Those results are
//! a plain convolution with just those taps, and the `s` phases are interleaved afterwards.

use hlostream_ir::error::Result;
use hlostream_ir::{ConvolutionSpec, Op, ValueId, Window};

use super::emitter::Emitter;

/// Each phase becomes a convolution of its own.
const MOST_PHASES: usize = 16;

impl Emitter {
    pub(super) fn by_phases(
        &mut self,
        spec: &ConvolutionSpec,
        x: ValueId,
        weights: ValueId,
    ) -> Result<Option<ValueId>> {
        let suits = |w: &Window| {
            (2..=w.size).contains(&w.base_dilation) && (w.stride, w.dilation) == (1, 1)
        };
        let phases = spec.window.iter().map(|w| w.base_dilation).fold(1, usize::saturating_mul);
        let Some(along) = spec.window.iter().position(suits).filter(|_| phases <= MOST_PHASES)
        else {
            return Ok(None);
        };
        let window = spec.window[along];
        let axis = along + 1;
        let step = window.base_dilation as i64;
        let inputs = self.dims(x)[axis] as i64;
        let is_tame = |pad: i64| (0..=window.size as i64 + step).contains(&pad);
        if !(is_tame(window.pad_low) && is_tame(window.pad_high)) {
            return Ok(None);
        }
        let results =
            (inputs - 1) * step + window.pad_low + window.pad_high + 2 - window.size as i64;
        if results < step || self.shape(weights).element_count() == 0 {
            return Ok(None);
        }
        let each = (results + step - 1) / step;
        let mut parts = Vec::new();
        for phase in 0..step {
            let end = self.dims(weights)[along];
            let first = (window.pad_low - phase).rem_euclid(step);
            let taps = self.slice_along(weights, along, first as usize..end, step as usize)?;
            let size = self.dims(taps)[along];
            let pad_low = (window.pad_low - phase - first) / step;
            let pad_high = each + size as i64 - 1 - inputs - pad_low;
            let mut plain = spec.clone();
            plain.window[along] = Window { pad_low, pad_high, ..Window::of_size(size) };
            let part = self.value(Op::Convolution(Box::new(plain)), &[x, taps])?;
            let mut dims = self.dims(part);
            dims.insert(axis + 1, 1);
            parts.push(self.value(Op::Reshape { dims }, &[part])?);
        }
        let stacked = self.value(Op::Concatenate { axis: axis + 1 }, &parts)?;
        let mut dims = self.dims(stacked);
        dims.remove(axis + 1);
        dims[axis] *= step as usize;
        let interleaved = self.value(Op::Reshape { dims }, &[stacked])?;
        let result = self.slice_along(interleaved, axis, 0..results as usize, 1)?;
        self.channels_last.insert(result);
        Ok(Some(result))
    }
}
