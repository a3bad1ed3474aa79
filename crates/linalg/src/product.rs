//! Products of `f64` and complex matrices, on one thread.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use hlostream_ir::tensor::ElementType;
use num_complex::{Complex32, Complex64};

use super::field::Field;

/// Strides count elements.
#[derive(Clone, Copy)]
pub struct RawMatrix {
    pub start: *mut u8,
    pub dims: [usize; 2],
    pub strides: [isize; 2],
}

/// Sets the third matrix to the product of the others, or `adds` that to it.
///
/// # Safety
/// The matrices must be valid and of the type `element`, which is `f64` or complex. Nothing else
/// may use the third meanwhile.
pub unsafe fn multiply(element: ElementType, matrices: [RawMatrix; 3], adds: bool) {
    // SAFETY: the type is the one that the caller vouches for.
    unsafe {
        match element {
            ElementType::F64 => multiply_as::<f64>(matrices, adds),
            ElementType::C64 => multiply_as::<Complex32>(matrices, adds),
            _ => multiply_as::<Complex64>(matrices, adds),
        }
    }
}

/// # Safety
/// As for [`multiply`].
unsafe fn multiply_as<T: Field>([a, b, c]: [RawMatrix; 3], adds: bool) {
    // SAFETY: each view has its matrix's own dimensions and strides, and only `c` is borrowed
    // mutably.
    unsafe {
        let [a, b] = [a, b].map(|RawMatrix { start, dims, strides }| {
            MatRef::<T>::from_raw_parts(start.cast(), dims[0], dims[1], strides[0], strides[1])
        });
        let RawMatrix { start, dims, strides } = c;
        let c = MatMut::from_raw_parts_mut(start.cast(), dims[0], dims[1], strides[0], strides[1]);
        matmul(c, if adds { Accum::Add } else { Accum::Replace }, a, b, T::one(), Par::Seq);
    }
}
