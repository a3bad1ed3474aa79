//! Plans of Fourier transforms. The libraries' code is generic and large, so it is instantiated
//! here, where it is seldom compiled again.

use std::sync::Arc;

use hlostream_ir::FftKind;
use num_traits::Float;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

pub struct Plans<T> {
    /// For each transformed axis, but the last if that is real.
    pub complex: Vec<Arc<dyn Fft<T>>>,
    pub from_real: Option<Arc<dyn RealToComplex<T>>>,
    pub to_real: Option<Arc<dyn ComplexToReal<T>>>,
}

/// The type of a transform's real parts.
pub trait Part: FftNum + Float {
    fn plans(kind: FftKind, lengths: &[usize]) -> Plans<Self>;
}

impl Part for f32 {
    #[inline(never)]
    fn plans(kind: FftKind, lengths: &[usize]) -> Plans<Self> {
        plans(kind, lengths)
    }
}

impl Part for f64 {
    #[inline(never)]
    fn plans(kind: FftKind, lengths: &[usize]) -> Plans<Self> {
        plans(kind, lengths)
    }
}

fn plans<T: FftNum>(kind: FftKind, lengths: &[usize]) -> Plans<T> {
    let direction = match kind {
        FftKind::Forward | FftKind::RealForward => FftDirection::Forward,
        FftKind::Inverse | FftKind::RealInverse => FftDirection::Inverse,
    };
    let from_real = kind == FftKind::RealForward;
    let to_real = kind == FftKind::RealInverse;
    let mut planner = FftPlanner::new();
    let last = lengths[lengths.len() - 1];
    let complex = &lengths[..lengths.len() - usize::from(from_real || to_real)];
    Plans {
        complex: complex.iter().map(|&length| planner.plan_fft(length, direction)).collect(),
        from_real: from_real.then(|| RealFftPlanner::new().plan_fft_forward(last)),
        to_real: to_real.then(|| RealFftPlanner::new().plan_fft_inverse(last)),
    }
}
