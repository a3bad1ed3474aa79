//! Products of bytes with AVX-512's VNNI, and with AVX2.

#![expect(unsafe_op_in_unsafe_fn, reason = "each body needs just what its contract says")]

use std::arch::x86_64::*;

use hlostream_ir::tensor::Quantisation;

use super::panel::{ByteLanes, Panel, PanelKernels, kernels, multiply};
use crate::isa::Level;

pub(super) fn kernels(level: Level, quantisation: Quantisation) -> Option<PanelKernels> {
    match level {
        Level::Avx512(_) if is_x86_feature_detected!("avx512vnni") => {
            Some(kernels!(with_vnni, __m512i, quantisation, [1, 2, 3, 4, 5, 6]))
        }
        Level::Avx512(_) | Level::Avx2(_) => {
            Some(kernels!(with_avx2, __m256i, quantisation, [1, 2, 3, 4]))
        }
        Level::Portable(_) => None,
    }
}

/// # Safety
/// That of a [`Kernel`](super::panel::PanelKernel), on a processor with AVX-512 and VNNI.
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
unsafe fn with_vnni<const ROWS: usize, const NIBBLES: bool>(panel: &Panel) {
    multiply::<__m512i, 2, ROWS, NIBBLES>(panel)
}

/// # Safety
/// That of a [`Kernel`](super::panel::PanelKernel), on a processor with AVX2 and FMA.
#[target_feature(enable = "avx2,fma")]
unsafe fn with_avx2<const ROWS: usize, const NIBBLES: bool>(panel: &Panel) {
    match ROWS {
        1 => multiply::<__m256i, 4, ROWS, NIBBLES>(panel),
        _ => multiply::<__m256i, 2, ROWS, NIBBLES>(panel),
    }
}

/// The instruction multiplies unsigned bytes by signed ones.
impl ByteLanes for __m512i {
    type Floats = __m512;
    const LANES: usize = 16;
    const BYTE_OFFSET: i32 = 128;

    #[inline(always)]
    unsafe fn splat(number: i32) -> Self {
        _mm512_set1_epi32(number)
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8) -> Self {
        _mm512_xor_si512(from.cast::<Self>().read_unaligned(), _mm512_set1_epi8(i8::MIN))
    }

    #[inline(always)]
    unsafe fn load_nibbles(from: *const u8) -> [Self; 2] {
        let both = from.cast::<Self>().read_unaligned();
        let low = _mm512_set1_epi8(15);
        [_mm512_and_si512(both, low), _mm512_and_si512(_mm512_srli_epi32::<4>(both), low)]
    }

    #[inline(always)]
    unsafe fn add_bytes(self, weights: Self, activations: Self) -> Self {
        _mm512_dpbusd_epi32(self, weights, activations)
    }

    #[inline(always)]
    unsafe fn add_nibbles(self, weights: Self, activations: Self) -> Self {
        self.add_bytes(weights, activations)
    }

    #[inline(always)]
    unsafe fn start_nibbles(start: i32) -> Self {
        Self::splat(start)
    }

    #[inline(always)]
    unsafe fn finish_nibbles(self, _: i32) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn zeros() -> __m512 {
        _mm512_setzero_ps()
    }

    #[inline(always)]
    unsafe fn load_scales(from: *const u8) -> __m512 {
        let words = _mm512_cvtepu16_epi32(from.cast::<__m256i>().read_unaligned());
        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
    }

    #[inline(always)]
    unsafe fn add_to(self, total: __m512, scales: __m512, scale: f32) -> __m512 {
        _mm512_fmadd_ps(
            _mm512_cvtepi32_ps(self),
            _mm512_mul_ps(scales, _mm512_set1_ps(scale)),
            total,
        )
    }
}

/// The instruction adds two such products in 16 bits. That has room for a whole block of nibbles,
/// but for bytes only if the unsigned ones are magnitudes, whose signs go to the other side.
impl ByteLanes for __m256i {
    type Floats = __m256;
    const LANES: usize = 8;
    const BYTE_OFFSET: i32 = 0;

    #[inline(always)]
    unsafe fn splat(number: i32) -> Self {
        _mm256_set1_epi32(number)
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8) -> Self {
        from.cast::<Self>().read_unaligned()
    }

    #[inline(always)]
    unsafe fn load_nibbles(from: *const u8) -> [Self; 2] {
        let both = Self::load_bytes(from);
        let low = _mm256_set1_epi8(15);
        [_mm256_and_si256(both, low), _mm256_and_si256(_mm256_srli_epi32::<4>(both), low)]
    }

    #[inline(always)]
    unsafe fn add_bytes(self, weights: Self, activations: Self) -> Self {
        let signed = _mm256_sign_epi8(activations, weights);
        let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), signed);
        _mm256_add_epi32(self, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
    }

    #[inline(always)]
    unsafe fn add_nibbles(self, weights: Self, activations: Self) -> Self {
        _mm256_add_epi16(self, _mm256_maddubs_epi16(weights, activations))
    }

    #[inline(always)]
    unsafe fn start_nibbles(_: i32) -> Self {
        Self::splat(0)
    }

    #[inline(always)]
    unsafe fn finish_nibbles(self, start: i32) -> Self {
        _mm256_add_epi32(_mm256_madd_epi16(self, _mm256_set1_epi16(1)), Self::splat(start))
    }

    #[inline(always)]
    unsafe fn zeros() -> __m256 {
        _mm256_setzero_ps()
    }

    #[inline(always)]
    unsafe fn load_scales(from: *const u8) -> __m256 {
        let words = _mm256_cvtepu16_epi32(from.cast::<__m128i>().read_unaligned());
        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))
    }

    #[inline(always)]
    unsafe fn add_to(self, total: __m256, scales: __m256, scale: f32) -> __m256 {
        _mm256_fmadd_ps(
            _mm256_cvtepi32_ps(self),
            _mm256_mul_ps(scales, _mm256_set1_ps(scale)),
            total,
        )
    }
}
