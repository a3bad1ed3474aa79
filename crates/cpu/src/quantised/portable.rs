//! Products of bytes on any processor, one lane at a time.

#![expect(unsafe_op_in_unsafe_fn, reason = "each body needs just what its contract says")]

use half::bf16;
use hlostream_ir::tensor::Quantisation;

use super::panel::{ByteLanes, Panel, PanelKernels, kernels, multiply};

pub(super) fn kernels(quantisation: Quantisation) -> PanelKernels {
    kernels!(by_lanes, i32, quantisation, [1, 2])
}

/// # Safety
/// That of a [`Kernel`](super::panel::PanelKernel), on any processor.
unsafe fn by_lanes<const ROWS: usize, const NIBBLES: bool>(panel: &Panel) {
    multiply::<i32, 8, ROWS, NIBBLES>(panel)
}

impl ByteLanes for i32 {
    type Floats = f32;
    const LANES: usize = 1;
    const BYTE_OFFSET: i32 = 0;

    unsafe fn splat(number: i32) -> Self {
        number
    }

    unsafe fn load_bytes(from: *const u8) -> Self {
        from.cast::<Self>().read_unaligned()
    }

    unsafe fn load_nibbles(from: *const u8) -> [Self; 2] {
        let both = Self::load_bytes(from);
        [both & 0x0f0f_0f0f, both >> 4 & 0x0f0f_0f0f]
    }

    #[inline(always)]
    unsafe fn add_bytes(self, weights: Self, activations: Self) -> Self {
        let pairs = weights.to_ne_bytes().into_iter().zip(activations.to_ne_bytes());
        pairs.fold(self, |sum, (a, b)| sum.wrapping_add(Self::from(a as i8) * Self::from(b as i8)))
    }

    unsafe fn add_nibbles(self, weights: Self, activations: Self) -> Self {
        self.add_bytes(weights, activations)
    }

    unsafe fn start_nibbles(start: i32) -> Self {
        start
    }

    unsafe fn finish_nibbles(self, _: i32) -> Self {
        self
    }

    unsafe fn zeros() -> f32 {
        0.0
    }

    unsafe fn load_scales(from: *const u8) -> f32 {
        from.cast::<bf16>().read_unaligned().to_f32()
    }

    unsafe fn add_to(self, total: f32, scales: f32, scale: f32) -> f32 {
        total + self as f32 * (scales * scale)
    }
}
