//! Arm's dot products of bytes and of `bf16`, and I8MM's small matrix products. Their intrinsics are not stable.

#![expect(unsafe_op_in_unsafe_fn, reason = "each body needs just what its contract says")]

use std::arch::aarch64::{int32x4_t, vzip1q_s32, vzip1q_s64, vzip2q_s32, vzip2q_s64};
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;
use pulp::aarch64::Neon;

use super::packing::Group;
use super::{ForInstruction, GroupKernels, Groups, extension};
use crate::isa::Level;
use crate::quantised::add_dots;

pub(super) fn extended<K: ForInstruction>(
    level: Level,
    mut kernels: GroupKernels<K>,
) -> GroupKernels<K> {
    let is_neon = matches!(level, Level::Neon(_));
    if is_neon && is_aarch64_feature_detected!("dotprod") {
        let kernel = match is_aarch64_feature_detected!("i8mm") {
            true => K::with::<ByteMatrices>(),
            false => K::with::<Bytes>(),
        };
        kernels.bytes = Some((kernel, i8::MIN.into()));
    }
    if is_neon && is_aarch64_feature_detected!("bf16") {
        kernels.halves = Some(K::with::<Halves>());
    }
    kernels
}

extension!(Bytes: Neon, "neon,dotprod", sums_floats = false, add_dots);
extension!(Halves: Neon, "neon,bf16", sums_floats = true, add_halves);

extension!(
    ByteMatrices: Neon, "neon,dotprod,i8mm", sums_floats = false, add_dots,
    /// The instruction takes two groups of two rows and of two columns. So meanwhile each vector of
    /// sums has two columns of two rows.
    #[inline(always)]
    unsafe fn add_several_groups<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[Groups<Self>; VECTORS]; ROWS],
        rows: &[*mut Group],
        across: impl Fn(usize) -> [Groups<Self>; VECTORS],
        groups: usize,
    ) -> usize {
        let done = groups - groups % 2;
        exchange_corners(sums);
        for group in (0..done).step_by(2) {
            let two_groups = |row: usize| rows[row].add(group).cast::<i64>().read_unaligned();
            for (vector, (first, second)) in across(group).into_iter().zip(across(group + 1)).enumerate() {
                let [first, second] = [cast(first), cast(second)];
                let columns = [vzip1q_s32(first, second), vzip2q_s32(first, second)];
                for (at, sums) in sums.iter_mut().enumerate() {
                    let two_rows = cast([two_groups(at - at % 2), two_groups(at | 1)]);
                    sums[vector] = cast(add_matrix(cast(sums[vector]), two_rows, columns[at % 2]));
                }
            }
        }
        exchange_corners(sums);
        done
    }
);

/// In each two rows, exchanges the second half of each vector of the first with the first half of
/// the vector below.
///
/// # Safety
/// The processor must have NEON.
#[inline(always)]
unsafe fn exchange_corners<const VECTORS: usize>(sums: &mut [[Groups<Bytes>; VECTORS]]) {
    for [upper, lower] in sums.as_chunks_mut().0 {
        for (upper, lower) in upper.iter_mut().zip(lower) {
            let [a, b] = [cast(*upper), cast(*lower)];
            *upper = cast(vzip1q_s64(a, b));
            *lower = cast(vzip2q_s64(a, b));
        }
    }
}

/// # Safety
/// The processor must have I8MM.
#[inline]
#[target_feature(enable = "neon,i8mm")]
unsafe fn add_matrix(mut sums: int32x4_t, rows: int32x4_t, columns: int32x4_t) -> int32x4_t {
    asm!(
        "smmla {sums:v}.4s, {rows:v}.16b, {columns:v}.16b",
        sums = inout(vreg) sums,
        rows = in(vreg) rows,
        columns = in(vreg) columns,
        options(pure, nomem, nostack, preserves_flags),
    );
    sums
}

/// The instruction rounds to odd.
///
/// # Safety
/// The processor must have the BF16 extension.
#[inline]
#[target_feature(enable = "neon,bf16")]
unsafe fn add_halves(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    asm!(
        "bfdot {sums:v}.4s, {a:v}.8h, {b:v}.8h",
        sums = inout(vreg) sums,
        a = in(vreg) a,
        b = in(vreg) b,
        options(pure, nomem, nostack, preserves_flags),
    );
    sums
}
