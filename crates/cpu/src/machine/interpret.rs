//! Runs a function without machine code. This is also the definition of each instruction.

use half::f16;

use super::CodeTarget;
use super::function::{
    ByteOp, Condition, Instruction, Label, LaneTransfer, MachineFunction, MachineOp, MachineValue,
    Provenance, Rounding, RunParameter, Storage,
};
use super::lifetimes::{lifetimes, loops};
use super::types::Class;
use crate::isa::Level;

/// The word of the workspace, after the parameters, that holds its own address.
const OWN_ADDRESS: usize = RunParameter::COUNT;

/// A value's bytes: at an offset in the workspace, the constants or the table of bases.
#[derive(Clone, Copy, Default)]
struct Home {
    region: u8,
    offset: u32,
}

pub(super) struct Interpreted {
    level: Level,
    function: MachineFunction,
    /// For each instruction, its arguments and then its result.
    homes: Vec<[Home; 5]>,
    constants: Vec<u64>,
    /// The position of each label, and of each entry.
    labels: Vec<usize>,
    entries: Vec<usize>,
    pub workspace_bytes: usize,
}

impl Interpreted {
    pub(super) fn new(target: CodeTarget, function: MachineFunction, entries: &[Label]) -> Self {
        let mut labels = vec![0; function.label_count];
        for (at, instruction) in function.code.iter().enumerate() {
            if let MachineOp::Label(label) = instruction.op {
                labels[label.0 as usize] = at;
            }
        }
        let mut constants = Vec::new();
        let (by_value, workspace_bytes) = homes(&function, target.vector_bytes, &mut constants);
        let of_instruction = |instruction: &Instruction| {
            let [a, b, c, d] = instruction.arguments;
            let home =
                |value: MachineValue| by_value.get(value.index()).copied().unwrap_or_default();
            [a, b, c, d, instruction.result].map(home)
        };
        Self {
            level: target.level,
            homes: function.code.iter().map(of_instruction).collect(),
            entries: entries.iter().map(|label| labels[label.0 as usize]).collect(),
            function,
            constants,
            labels,
            workspace_bytes,
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(&self.function.code[..])
            + size_of_val(&self.homes[..])
            + size_of_val(&self.constants[..])
    }

    /// # Safety
    /// As for [`super::LinkedCode::run`].
    pub(super) unsafe fn run(&self, entry: usize, bases: &[usize], workspace: *mut u8) -> usize {
        // SAFETY: the workspace has this word, and both levels of x86-64 include AVX2 and FMA.
        unsafe {
            workspace.cast::<usize>().add(OWN_ADDRESS).write(workspace.expose_provenance());
            let constants = self.constants.as_ptr().cast::<u8>().cast_mut();
            let regions = [workspace, constants, bases.as_ptr().cast::<u8>().cast_mut()];
            let at = self.entries[entry];
            match self.level {
                // A copy of this long function for AVX-512 would take seconds to compile.
                #[cfg(target_arch = "x86_64")]
                Level::Avx512(_) | Level::Avx2(_) => {
                    crate::isa::vectorized!(pulp::x86::V3, self.follow(at, regions))
                }
                _ => self.follow(at, regions),
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`], with the three regions that homes are in.
    #[inline(always)]
    unsafe fn follow(&self, mut at: usize, regions: [*mut u8; 3]) -> usize {
        loop {
            let instruction = &self.function.code[at];
            let place =
                |home: Home| regions[usize::from(home.region)].wrapping_add(home.offset as usize);
            let [a, b, c, d, to] = self.homes[at].map(place);
            let step = LaneOperands { lanes: instruction.ty.lanes.into(), from: [a, b, c, d], to };
            at += 1;
            // SAFETY: each value's home is as large as its type, and is set before it is read.
            // The addresses that the function computes are valid by the contract of `run`.
            unsafe {
                match instruction.op {
                    MachineOp::Label(_) => {}
                    MachineOp::Jump(label) => at = self.labels[label.0 as usize],
                    MachineOp::Branch(condition, label) => {
                        let a = step.get::<i64>(0, 0);
                        let b = step.get::<i64>(1, 0);
                        let holds = match condition {
                            Condition::Equal => a == b,
                            Condition::NotEqual => a != b,
                            Condition::Less => a < b,
                        };
                        if holds {
                            at = self.labels[label.0 as usize];
                        }
                    }
                    MachineOp::Return(number) => return number as usize,
                    MachineOp::Spend { cost_ns, number } => {
                        let budget = regions[0].cast::<i64>().add(RunParameter::Budget as usize);
                        *budget -= i64::from(cost_ns);
                        if *budget < 0 {
                            return number as usize;
                        }
                    }
                    MachineOp::Parameter(which) => {
                        step.fill(|_| *regions[0].cast::<i64>().add(which as usize))
                    }
                    MachineOp::Call(index) => {
                        let arguments = step.from.map(<*mut u8>::cast_const);
                        self.function.callouts[index as usize].run(arguments, to);
                    }
                    MachineOp::Load(transfer)
                    | MachineOp::Gather(transfer)
                    | MachineOp::Store { transfer, .. } => {
                        step.transfer(instruction, transfer);
                    }
                    op if instruction.ty.class == Class::Narrow => step.narrow(op),
                    op => step.wide(op),
                }
            }
        }
    }
}

/// Each value's home, and the size of the workspace. No result shares a home with an argument.
fn homes(
    function: &MachineFunction,
    vector_bytes: usize,
    constants: &mut Vec<u64>,
) -> (Vec<Home>, usize) {
    let mut homes = vec![Home::default(); function.values.len()];
    for (home, definition) in homes.iter_mut().zip(&function.values) {
        let (start, step) = match definition.origin {
            Provenance::Constant(bits) => (bits, 0),
            Provenance::Ramp(step) => (0, step as u64),
            Provenance::Base(index) => {
                *home = Home { region: 2, offset: index * size_of::<usize>() as u32 };
                continue;
            }
            _ => {
                home.offset = (OWN_ADDRESS * 8) as u32;
                continue;
            }
        };
        *home = Home { region: 1, offset: size_of_val(&constants[..]) as u32 };
        let lanes =
            (0..definition.ty.lanes).map(|lane| start.wrapping_add(step.wrapping_mul(lane.into())));
        match definition.ty.class {
            Class::Narrow => {
                let narrow: Vec<u32> = lanes.map(|bits| bits as u32).collect();
                constants.extend(bytemuck::pod_collect_to_vec::<u32, u64>(&narrow));
            }
            _ => constants.extend(lanes),
        }
    }

    let lifetimes = lifetimes(function, &loops(function));
    let is_used = |&value: &usize| lifetimes[value].first != usize::MAX;
    let mut kept: Vec<usize> = (0..homes.len()).filter(is_used).collect();
    kept.retain(|&value| function.is_kept(MachineValue(value as u32)));
    kept.sort_unstable_by_key(|&value| lifetimes[value].first);

    let mut end = function.reserved_bytes;
    // Every home so far, the one that is free soonest on top.
    let mut taken = std::collections::BinaryHeap::<std::cmp::Reverse<(usize, u32)>>::new();
    for value in kept {
        let is_free = taken.peek().is_some_and(|soonest| soonest.0.0 < lifetimes[value].first);
        let offset = match is_free.then(|| taken.pop()).flatten() {
            Some(freed) => freed.0.1,
            None => {
                end += vector_bytes;
                (end - vector_bytes) as u32
            }
        };
        homes[value] = Home { region: 0, offset };
        taken.push(std::cmp::Reverse((lifetimes[value].last, offset)));
    }
    (homes, end)
}

/// One instruction's arguments and result.
#[derive(Clone, Copy)]
struct LaneOperands {
    lanes: usize,
    from: [*mut u8; 4],
    to: *mut u8,
}

/// The ops that both widths have, on an unsigned, a signed and a float type of that width.
macro_rules! either_width {
    ($step:ident, $op:ident, $bits:ty, $signed:ty, $float:ty) => {{
        let mask = |holds: bool| if holds { <$bits>::MAX } else { 0 };
        let amount = |amount: $bits| u32::try_from(amount).unwrap_or(u32::MAX);
        match $op {
            MachineOp::Add => $step.binary(|a: $float, b| a + b),
            MachineOp::Subtract => $step.binary(|a: $float, b| a - b),
            MachineOp::Multiply => $step.binary(|a: $float, b| a * b),
            MachineOp::Divide => $step.binary(|a: $float, b| a / b),
            MachineOp::Sqrt => $step.unary(<$float>::sqrt),
            MachineOp::MultiplyAdd => $step.ternary(<$float>::mul_add),
            MachineOp::Round(Rounding::NearestEven) => $step.unary(<$float>::round_ties_even),
            MachineOp::Round(Rounding::Down) => $step.unary(<$float>::floor),
            MachineOp::Round(Rounding::Up) => $step.unary(<$float>::ceil),
            MachineOp::Round(Rounding::TowardZero) => $step.unary(<$float>::trunc),
            MachineOp::Lesser => $step.binary(|a: $float, b| if a < b { a } else { b }),
            MachineOp::Greater => $step.binary(|a: $float, b| if a > b { a } else { b }),
            MachineOp::IsEqual => $step.binary(|a: $float, b| mask(a == b)),
            MachineOp::IsNotEqual => $step.binary(|a: $float, b| mask(a != b)),
            MachineOp::IsLess => $step.binary(|a: $float, b| mask(a < b)),
            MachineOp::IsLessOrEqual => $step.binary(|a: $float, b| mask(a <= b)),
            MachineOp::IsUnordered => $step.binary(|a: $float, b| mask(a.is_nan() | b.is_nan())),
            MachineOp::IntAdd | MachineOp::Sum => $step.binary(<$bits>::wrapping_add),
            MachineOp::IntSubtract => $step.binary(<$bits>::wrapping_sub),
            MachineOp::IntIsEqual => $step.binary(|a: $bits, b| mask(a == b)),
            MachineOp::IntIsGreater => $step.binary(|a: $signed, b| mask(a > b)),
            MachineOp::ShiftLeftBy(bits) => $step.unary(|a: $bits| a << bits),
            MachineOp::ShiftRightBy(bits) => $step.unary(|a: $bits| a >> bits),
            MachineOp::ShiftLeft => $step.binary(|a: $bits, b| a.unbounded_shl(amount(b))),
            MachineOp::ShiftRight => $step.binary(|a: $bits, b| a.unbounded_shr(amount(b))),
            MachineOp::And => $step.binary(|a: $bits, b| a & b),
            MachineOp::Or => $step.binary(|a: $bits, b| a | b),
            MachineOp::Xor => $step.binary(|a: $bits, b| a ^ b),
            MachineOp::AndNot => $step.binary(|a: $bits, b| !a & b),
            MachineOp::Select => $step.ternary(|mask: $bits, a, b| mask & a | !mask & b),
            MachineOp::IntToFloat => $step.unary(|a: i32| a as $float),
            MachineOp::Swap(distance) => {
                $step.fill(|lane| $step.get::<$bits>(0, lane ^ usize::from(distance)))
            }
            MachineOp::Pick { first, step } => $step.fill(|lane| {
                $step.get::<$bits>(0, (usize::from(first) + lane * usize::from(step)) % $step.lanes)
            }),
            MachineOp::Zip { upper } => {
                let first = if upper { $step.lanes / 2 } else { 0 };
                $step.fill(|lane| $step.get::<$bits>(lane % 2, first + lane / 2));
            }
            MachineOp::Unzip { odd } => $step.fill(|lane| {
                let source = 2 * lane + usize::from(odd);
                $step.get::<$bits>(source / $step.lanes, source % $step.lanes)
            }),
            MachineOp::Splat => $step.fill(|_| $step.get::<u64>(0, 0) as $bits),
            MachineOp::Copy | MachineOp::Assign => $step.unary(|a: $bits| a),
            _ => unreachable!("{:?} is not for lanes of this width", $op),
        }
    }};
}

#[expect(
    unsafe_op_in_unsafe_fn,
    reason = "each body only reads and writes the lanes of its contract"
)]
impl LaneOperands {
    /// # Safety
    /// The argument must have that lane, of type `T`.
    #[inline(always)]
    unsafe fn get<T>(self, argument: usize, lane: usize) -> T {
        self.from[argument].cast::<T>().add(lane).read()
    }

    /// # Safety
    /// The result must have room for `lanes` lanes of type `T`.
    #[inline(always)]
    unsafe fn fill<T>(self, lane: impl Fn(usize) -> T) {
        for at in 0..self.lanes {
            self.to.cast::<T>().add(at).write(lane(at));
        }
    }

    /// # Safety
    /// The first argument must have `lanes` lanes of type `A`, and the result as many of `T`.
    #[inline(always)]
    unsafe fn unary<A, T>(self, function: impl Fn(A) -> T) {
        self.fill(|lane| function(self.get(0, lane)));
    }

    /// # Safety
    /// As for [`Self::unary`], with two arguments.
    #[inline(always)]
    unsafe fn binary<A, T>(self, function: impl Fn(A, A) -> T) {
        self.fill(|lane| function(self.get(0, lane), self.get(1, lane)));
    }

    /// # Safety
    /// Three arguments and the result must each have `lanes` lanes of type `A`.
    #[inline(always)]
    unsafe fn ternary<A>(self, function: impl Fn(A, A, A) -> A) {
        self.fill(|lane| function(self.get(0, lane), self.get(1, lane), self.get(2, lane)));
    }

    /// # Safety
    /// The arguments and the result must be those of an instruction with this op and lanes of 32
    /// bits.
    #[inline(always)]
    unsafe fn narrow(self, op: MachineOp) {
        match op {
            MachineOp::IntMultiply => self.binary(u32::wrapping_mul),
            MachineOp::Bytewise(op) => {
                let bytes = Self { lanes: 4 * self.lanes, ..self };
                match op {
                    ByteOp::Add => bytes.binary(u8::wrapping_add),
                    ByteOp::Subtract => bytes.binary(u8::wrapping_sub),
                    ByteOp::Minimum => bytes.binary(<u8 as Ord>::min),
                    ByteOp::Maximum => bytes.binary(<u8 as Ord>::max),
                    ByteOp::IsEqual => bytes.binary(|a: u8, b| if a == b { u8::MAX } else { 0 }),
                }
            }
            MachineOp::MultiplyHigh => {
                self.binary(|a: u32, b| ((u64::from(a) * u64::from(b)) >> 32) as u32)
            }
            MachineOp::ShiftSignedBy(bits) => self.unary(|a: i32| a >> bits),
            MachineOp::ShiftSigned => self.binary(|a: i32, b| a.unbounded_shr(b as u32)),
            MachineOp::IntMinimum { signed: true } => self.binary(<i32 as Ord>::min),
            MachineOp::IntMinimum { signed: false } => self.binary(<u32 as Ord>::min),
            MachineOp::IntMaximum { signed: true } => self.binary(<i32 as Ord>::max),
            MachineOp::IntMaximum { signed: false } => self.binary(<u32 as Ord>::max),
            MachineOp::FloatToInt(Class::Wide) => self.unary(|a: f64| a as i32),
            MachineOp::FloatToInt(_) => self.unary(|a: f32| a as i32),
            MachineOp::NarrowFloat => self.unary(|a: f64| a as f32),
            MachineOp::NarrowInt => self.unary(|a: u64| a as u32),
            MachineOp::HalfToFloat => self.unary(|a: u32| f16::from_bits(a as u16).to_f32()),
            MachineOp::FloatToHalf => self.unary(|a: f32| u32::from(f16::from_f32(a).to_bits())),
            MachineOp::UpperHalf => self.fill(|lane| self.get::<u32>(0, self.lanes + lane)),
            MachineOp::JoinHalves => {
                let half = self.lanes / 2;
                self.to.copy_from_nonoverlapping(self.from[0], half * 4);
                self.to.add(half * 4).copy_from_nonoverlapping(self.from[1], half * 4);
            }
            _ => either_width!(self, op, u32, i32, f32),
        }
    }

    /// An address is one wide lane.
    ///
    /// # Safety
    /// The arguments and the result must be those of an instruction with this op and lanes of 64
    /// bits.
    #[inline(always)]
    unsafe fn wide(self, op: MachineOp) {
        match op {
            MachineOp::MultiplyHalves => {
                self.binary(|a: u64, b| (a & 0xffff_ffff) * (b & 0xffff_ffff))
            }
            MachineOp::WidenFloat => self.unary(|a: f32| f64::from(a)),
            MachineOp::WidenInt { signed: true } => self.unary(|a: i32| i64::from(a)),
            MachineOp::WidenInt { signed: false } => self.unary(|a: u32| u64::from(a)),
            MachineOp::Scale(factor) => self.unary(|a: i64| a.wrapping_mul(factor)),
            MachineOp::Quotient(divisor) => self.unary(|a: u64| a / divisor),
            MachineOp::Least => self.binary(<i64 as Ord>::min),
            MachineOp::Lane(ty, lane) if ty.class == Class::Narrow => {
                self.fill(|_| i64::from(self.get::<i32>(0, lane.into())));
            }
            MachineOp::Lane(_, lane) => self.fill(|_| self.get::<i64>(0, lane.into())),
            _ => either_width!(self, op, u64, i64, f64),
        }
    }

    /// # Safety
    /// The arguments and the result must be the instruction's, and the memory that it names valid.
    #[inline(always)]
    unsafe fn transfer(self, instruction: &Instruction, transfer: LaneTransfer) {
        match transfer.storage {
            Storage::I8 => self.transfer_as(instruction, transfer, |lane: i32| lane as i8),
            Storage::U8 => self.transfer_as(instruction, transfer, |lane: i32| lane as u8),
            Storage::I16 => self.transfer_as(instruction, transfer, |lane: i32| lane as i16),
            Storage::U16 => self.transfer_as(instruction, transfer, |lane: i32| lane as u16),
            Storage::Half => self.transfer_as(instruction, transfer, f16::from_f32),
            Storage::Bits32 => self.transfer_as(instruction, transfer, |lane: u32| lane),
            Storage::Bits64 => self.transfer_as(instruction, transfer, |lane: u64| lane),
        }
    }

    /// # Safety
    /// As for [`Self::transfer`], with the two types that the transfer's storage stands for.
    #[inline(always)]
    unsafe fn transfer_as<Stored: Copy, Lane: From<Stored> + Copy>(
        self,
        instruction: &Instruction,
        transfer: LaneTransfer,
        to_stored: impl Fn(Lane) -> Stored,
    ) {
        let count = usize::from(transfer.count);
        let scale = isize::from(transfer.scale);
        let base = std::ptr::with_exposed_provenance_mut::<Stored>(self.get(0, 0));
        let mut first = base.wrapping_byte_offset(transfer.offset as isize);

        if let MachineOp::Gather(_) = instruction.op {
            let element =
                |lane| first.wrapping_byte_offset(self.get::<i32>(1, lane) as isize * scale);
            return self.fill(|lane| Lane::from(element(lane).read_unaligned()));
        }

        if instruction.arguments[1].is_some() {
            first = first.wrapping_byte_offset(self.get::<isize>(1, 0) * scale);
        }
        let stride = transfer.stride as isize;
        let element = |lane: usize| first.wrapping_byte_offset(lane as isize * stride);
        let is_adjacent = stride == size_of::<Stored>() as isize;

        match instruction.op {
            MachineOp::Store { .. }
                if instruction.arguments[3].is_some() && self.get::<i64>(3, 0) == 0 => {}
            MachineOp::Store { first: 0, .. } if is_adjacent => {
                (0..count).for_each(|at| first.add(at).write_unaligned(to_stored(self.get(2, at))));
            }
            MachineOp::Store { first: skipped, .. } => {
                for lane in 0..count {
                    element(lane)
                        .write_unaligned(to_stored(self.get(2, lane + usize::from(skipped))));
                }
            }
            _ if is_adjacent && count == self.lanes => {
                self.fill(|lane| Lane::from(first.add(lane).read_unaligned()));
            }
            _ if count == 1 => {
                let only = Lane::from(first.read_unaligned());
                self.fill(|_| only);
            }
            _ => self.fill(|lane| Lane::from(element(lane.min(count - 1)).read_unaligned())),
        }
    }
}
