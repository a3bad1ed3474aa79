//! The driver against plain loops: with this processor's instructions, and with models of all.

use half::bf16;
use pulp::Scalar128b;

use super::*;
use crate::address::Address;
use crate::config::Simd;
use crate::copy::Grid;
use crate::instruction::{ForInstruction, Groups, Instruction};

/// An instruction for groups of `T`s and of signed bytes, or for groups of `bf16`s.
struct Model<T>(T);

trait Term: bytemuck::Pod {
    const IS_FLOAT: bool = false;

    fn add_products(sum: i32, a: i32, b: i32) -> i32;
}

impl<T: Term> Instruction for Model<T> {
    type Isa = Scalar128b;
    const SUMS_FLOATS: bool = T::IS_FLOAT;

    unsafe fn add_products(sums: Groups<Self>, a: Groups<Self>, b: Groups<Self>) -> Groups<Self> {
        let [sums, a, b]: [[i32; 4]; 3] = bytemuck::cast([sums, a, b]);
        bytemuck::cast([0, 1, 2, 3].map(|lane| T::add_products(sums[lane], a[lane], b[lane])))
    }
}

fn add_bytes<T: bytemuck::Pod + Into<i32>>(sum: i32, a: i32, b: i32) -> i32 {
    let pairs = bytemuck::cast::<_, [T; 4]>(a).into_iter().zip(bytemuck::cast::<_, [i8; 4]>(b));
    pairs.fold(sum, |sum, (a, b)| sum.wrapping_add(a.into() * i32::from(b)))
}

impl Term for u8 {
    fn add_products(sum: i32, a: i32, b: i32) -> i32 {
        add_bytes::<Self>(sum, a, b)
    }
}

impl Term for i8 {
    fn add_products(sum: i32, a: i32, b: i32) -> i32 {
        add_bytes::<Self>(sum, a, b)
    }
}

impl Term for bf16 {
    const IS_FLOAT: bool = true;

    fn add_products(sum: i32, a: i32, b: i32) -> i32 {
        let [a, b]: [[bf16; 2]; 2] = bytemuck::cast([a, b]);
        let term = |at: usize| a[at].to_f32() * b[at].to_f32();
        bytemuck::cast(bytemuck::cast::<_, f32>(sum) + term(1) + term(0))
    }
}

fn all_kernels() -> Vec<(Level, GroupKernels<GroupKernel>)> {
    let portable = Level::Portable(Scalar128b);
    let modelled = |bytes| GroupKernels {
        bytes: Some(bytes),
        halves: Some(GroupKernel::with::<Model<bf16>>()),
        ..GroupKernels::of(portable)
    };
    let unsigned = GroupKernel::with::<Model<u8>>();
    let signed = GroupKernel::with::<Model<i8>>();
    let levels = [Simd::Avx512, Simd::Avx2, Simd::Neon].into_iter().flat_map(Level::detect);
    let real = levels.map(|level| (level, GroupKernels::of(level)));
    real.chain([(unsigned, 0), (signed, -128)].map(|bytes| (portable, modelled(bytes)))).collect()
}

/// A matrix of whole numbers, by rows or by columns, with gaps between them and at its start.
struct Stored {
    view: MatrixView,
    numbers: Vec<i32>,
    _memory: Vec<u32>,
}

impl Stored {
    fn random(
        random: &mut fastrand::Rng,
        (element, least, most): (ElementType, i32, i32),
        dims @ [rows, columns]: [usize; 2],
    ) -> Self {
        let gap = random.usize(0..2) * random.usize(0..5);
        let strides = if random.bool() { [columns + gap, 1] } else { [1, rows + gap] };
        let mut memory = vec![0u32; (rows + gap) * (columns + gap) + gap];
        let size = element.size_bytes();
        let numbers = Vec::from_iter((0..rows * columns).map(|_| random.i32(least..=most)));
        for (at, &number) in numbers.iter().enumerate() {
            let bits = match element {
                ElementType::Bf16 => bf16::from_f32(number as f32).to_bits().into(),
                _ => number,
            };
            let position = gap + at / columns * strides[0] + at % columns * strides[1];
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut memory);
            bytes[position * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
        }
        let address = Address::of(memory.as_mut_ptr()).at(gap as isize, size);
        let grid = Grid { address, strides: strides.map(|stride| stride as isize) };
        Self { view: MatrixView { grid, element, dims }, numbers, _memory: memory }
    }
}

#[test]
fn every_instruction_gives_exact_sums_in_every_layout() {
    use ElementType::{Bf16, F32, I4, I8, I16, I32, U8};
    let integers =
        [(I8, -128, 127), (U8, 0, 255), (I4, -8, 7), (I16, -200, 55), (I16, -32768, 32767)];
    let mut random = fastrand::Rng::with_seed(7);
    let mut used = [0; 3];
    for (level, kernels) in all_kernels() {
        for case in 0..30 {
            let (kinds, result) = match case {
                ..25 => ([integers[case / 5], integers[case % 5]], I32),
                _ => ([(Bf16, -50, 50); 2], F32),
            };
            let least = if result == F32 { 33 } else { 1 };
            let [m, n] = [least + 14, least + 80].map(|most| random.usize(least..most));
            let k = if case % 9 == 7 { 3100 } else { random.usize(least..60) };
            let a = Stored::random(&mut random, kinds[0], [m, k]);
            let b = Stored::random(&mut random, kinds[1], [k, n]);
            let c = Stored::random(&mut random, (result, 1, 9), [m, n]);
            let matrices = [a.view, b.view, c.view];
            // SAFETY: the three matrices are valid and apart, and the kernels are the level's.
            let Some(grouped) = (unsafe { Grouped::among(kernels, level, None, matrices, &[]) })
            else {
                continue;
            };
            // SAFETY: it was chosen for these.
            unsafe { grouped.multiply(None, matrices, &[], None) };
            used[if result == F32 { 0 } else { grouped.packings[0].terms() / 2 }] += 1;

            for (row, column) in (0..m * n).map(|at| (at / n, at % n)) {
                let term = |at: usize| a.numbers[row * k + at] * b.numbers[at * n + column];
                let sum = (0..k).map(term).fold(0, i32::wrapping_add);
                let expected = if result == F32 { bytemuck::cast(sum as f32) } else { sum };
                // SAFETY: the cell is one of the result's.
                let found = unsafe { c.view.grid.at(row, column, 4).address.get::<i32>().read() };
                assert_eq!(found, expected, "{} {kinds:?} {m} x {k} x {n}", level.name());
            }
        }
    }
    assert!(used.iter().all(|&count| count >= 10), "{used:?}");
}
