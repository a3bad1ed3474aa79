//! The instructions with which products and convolutions sum.
//!
//! Each adds to every lane the products of two groups of 32 bits: an `f32`, two `i16`s, two `bf16`s
//! or four bytes. A kernel is written once for any of them, and the processor decides which it gets.

#[cfg(target_arch = "aarch64")]
mod arm;
pub(crate) mod packing;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::marker::PhantomData;

use bytemuck::cast;
use packing::Group;
use pulp::Simd;

use crate::isa::{Isa, Level, vectorized, with_isa};

/// A vector of groups, or of the bits of sums.
pub(crate) type Groups<X> = <<X as Instruction>::Isa as Simd>::i32s;

pub(crate) trait Instruction: 'static {
    type Isa: Isa;
    /// Otherwise its sums are `i32`s.
    const SUMS_FLOATS: bool;

    /// # Safety
    /// The processor must have the instruction.
    unsafe fn add_products(sums: Groups<Self>, a: Groups<Self>, b: Groups<Self>) -> Groups<Self>;

    /// Adds to a tile of sums the products of its first groups, if the processor has an instruction
    /// that takes several at once, and gives their number. `across` gives the columns' groups at a
    /// depth.
    ///
    /// # Safety
    /// The processor must have the instruction, and each row `groups` groups. `ROWS` must be even.
    #[inline(always)]
    unsafe fn add_several_groups<const ROWS: usize, const VECTORS: usize>(
        _sums: &mut [[Groups<Self>; VECTORS]; ROWS],
        _rows: &[*mut Group],
        _across: impl Fn(usize) -> [Groups<Self>; VECTORS],
        _groups: usize,
    ) -> usize {
        0
    }

    /// Runs a closure compiled with the instruction. The closure must be `#[inline(always)]`.
    ///
    /// # Safety
    /// The processor must have the instruction.
    #[inline(always)]
    unsafe fn enable(work: impl FnOnce()) {
        // SAFETY: the instruction is one of its set's.
        unsafe { vectorized!(Self::Isa, work()) }
    }

    /// # Safety
    /// The processor must have the instruction.
    #[inline(always)]
    unsafe fn add_sums(a: Groups<Self>, b: Groups<Self>) -> Groups<Self> {
        // SAFETY: the instruction implies its set.
        let isa = unsafe { Self::Isa::assume() };
        if Self::SUMS_FLOATS { cast(isa.add_f32s(cast(a), cast(b))) } else { isa.add_i32s(a, b) }
    }
}

/// Adds the bits of two sums.
#[inline(always)]
pub(crate) fn add_sum(are_floats: bool, a: i32, b: i32) -> i32 {
    if are_floats { cast(cast::<_, f32>(a) + cast::<_, f32>(b)) } else { a.wrapping_add(b) }
}

/// One `f32` in each lane.
pub(crate) struct Floats<I>(PhantomData<I>);

impl<I: Isa> Instruction for Floats<I> {
    type Isa = I;
    const SUMS_FLOATS: bool = true;

    #[inline(always)]
    unsafe fn add_products(sums: I::i32s, a: I::i32s, b: I::i32s) -> I::i32s {
        // SAFETY: the processor has these instructions.
        cast(unsafe { I::assume() }.mul_add_e_f32s(cast(a), cast(b), cast(sums)))
    }
}

/// Two `i16`s in each lane, without any extension.
struct Shorts<I>(PhantomData<I>);

impl<I: Isa> Instruction for Shorts<I> {
    type Isa = I;
    const SUMS_FLOATS: bool = false;

    #[inline(always)]
    unsafe fn add_products(sums: I::i32s, a: I::i32s, b: I::i32s) -> I::i32s {
        // SAFETY: the processor has these instructions.
        unsafe { I::assume() }.add_pair_products(sums, a, b)
    }
}

/// Defines an [`Instruction`] of an extension, from the features that it needs.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! extension {
    ($name:ident: $isa:ty, $features:literal, sums_floats = $floats:literal, $add:expr $(, $more:item)?) => {
        struct $name;

        impl super::Instruction for $name {
            type Isa = $isa;
            const SUMS_FLOATS: bool = $floats;

            #[inline(always)]
            unsafe fn add_products(
                sums: super::Groups<Self>,
                a: super::Groups<Self>,
                b: super::Groups<Self>,
            ) -> super::Groups<Self> {
                use bytemuck::cast;
                // SAFETY: the processor has the extension.
                cast(unsafe { $add(cast(sums), cast(a), cast(b)) })
            }

            #[target_feature(enable = $features)]
            unsafe fn enable(work: impl FnOnce()) {
                work()
            }

            $($more)?
        }
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use extension;

/// A kernel that can be compiled with any instruction.
pub(crate) trait ForInstruction: Copy {
    fn with<X: Instruction>() -> Self;
}

/// A kernel with each of the instructions for several terms that a processor has.
#[derive(Clone, Copy)]
pub(crate) struct GroupKernels<K> {
    /// For pairs of `i16`.
    pub shorts: K,
    /// For fours of bytes, with the least number that the first operand's can be. The second's are
    /// signed.
    pub bytes: Option<(K, i32)>,
    /// For pairs of `bf16`. Subnormal numbers are read and given as zero.
    pub halves: Option<K>,
}

impl<K: ForInstruction> GroupKernels<K> {
    pub(crate) fn of(level: Level) -> Self {
        let shorts = with_isa!(level, I => K::with::<Shorts<I>>());
        let kernels = Self { shorts, bytes: None, halves: None };
        #[cfg(target_arch = "x86_64")]
        let kernels = x86::extended(level, kernels);
        #[cfg(target_arch = "aarch64")]
        let kernels = arm::extended(level, kernels);
        kernels
    }
}

impl ForInstruction for () {
    fn with<X: Instruction>() {}
}

pub(crate) fn multiplies_halves(level: Level) -> bool {
    GroupKernels::<()>::of(level).halves.is_some()
}
