//! Arithmetic, conversions and shuffles.

use super::emitter::NeonEmitter;
use super::registers::{FIRST, SECOND};
use crate::machine::allocate::Location;
use crate::machine::function::{ByteOp, MachineOp, Rounding};
use crate::machine::types::{Class, MachineType};

pub(super) const AND: u32 = 0x4e20_1c00;
const OR: u32 = 0x4ea0_1c00;
const NOT: u32 = 0x6e20_5800;
/// The result starts as the mask; as the second choice; as the first.
const SELECT: u32 = 0x6e60_1c00;
const INSERT_IF_TRUE: u32 = 0x6ea0_1c00;
const INSERT_IF_FALSE: u32 = 0x6ee0_1c00;
const SWAP_HALVES: u32 = 0x6e00_4000;
const LOOK_UP_BYTES: u32 = 0x4e00_0000;

// These need the bits that `floats` gives.
const IS_EQUAL: u32 = 0x4e20_e400;
const IS_GREATER: u32 = 0x6ea0_e400;
const MULTIPLY_ADD: u32 = 0x4e20_cc00;
const TO_FLOAT: u32 = 0x4e21_d800;
const TO_INT: u32 = 0x4ea1_b800;

// These are for bytes, or need the bits that `integers` gives.
const INT_ADD: u32 = 0x4e20_8400;
const INT_SUBTRACT: u32 = 0x6e20_8400;
const INT_IS_EQUAL: u32 = 0x6e20_8c00;
const UNSIGNED_MAXIMUM: u32 = 0x6e20_6400;
const NEGATE: u32 = 0x6e20_b800;
const IS_ABOVE: u32 = 0x6e20_3400;
const UNSIGNED_MINIMUM: u32 = 0x6e20_6c00;
/// To the left, or to the right by a negative amount.
const SHIFT: u32 = 0x6e20_4400;
const SHIFT_SIGNED: u32 = 0x4e20_4400;
const ZIP_LOWER: u32 = 0x4e00_3800;
const ZIP_UPPER: u32 = 0x4e00_7800;
const UNZIP_EVEN: u32 = 0x4e00_1800;
const UNZIP_ODD: u32 = 0x4e00_5800;

/// Between four `f16`s in a register's lower half and four `f32`s.
pub(super) const WIDEN_HALVES: u32 = 0x0e21_7800;
pub(super) const NARROW_TO_HALVES: u32 = 0x0e21_6800;

/// The whole products of the lower two narrow lanes, and of the upper two.
const MULTIPLY_LOWER: u32 = 0x2ea0_c000;
const MULTIPLY_UPPER: u32 = 0x6ea0_c000;
const ODD_LANES: u32 = 0x4e80_5800;

/// Doubles the size of the integers of `bytes` in a register's lower half.
pub(super) fn widening(bytes: usize, signed: bool) -> u32 {
    0x0f00_a400 | u32::from(!signed) << 29 | (bytes as u32) << 19
}

/// Cuts integers to `bytes`, which is half their size.
pub(super) fn narrowing(bytes: usize) -> u32 {
    0x0e21_2800 | bytes.ilog2() << 22
}

fn floats(ty: MachineType) -> u32 {
    u32::from(ty.class == Class::Wide) << 22
}

fn integers(ty: MachineType) -> u32 {
    ty.lane_bytes().ilog2() << 22
}

/// The opcode that does an op of two vectors on its own, and whether it takes them the other way.
fn plain_binary(op: MachineOp, ty: MachineType) -> Option<(u32, bool)> {
    let opcode = match op {
        MachineOp::IsLess => return Some((IS_GREATER | floats(ty), true)),
        MachineOp::IsLessOrEqual => return Some((0x6e20_e400 | floats(ty), true)),
        MachineOp::AndNot => return Some((0x4e60_1c00, true)),
        MachineOp::Add => 0x4e20_d400 | floats(ty),
        MachineOp::Subtract => 0x4ea0_d400 | floats(ty),
        MachineOp::Multiply => 0x6e20_dc00 | floats(ty),
        MachineOp::Divide => 0x6e20_fc00 | floats(ty),
        MachineOp::IsEqual => IS_EQUAL | floats(ty),
        MachineOp::IntAdd => INT_ADD | integers(ty),
        MachineOp::IntSubtract => INT_SUBTRACT | integers(ty),
        MachineOp::IntIsEqual => INT_IS_EQUAL | integers(ty),
        MachineOp::IntIsGreater => 0x4e20_3400 | integers(ty),
        MachineOp::IntMultiply => 0x4e20_9c00 | integers(ty),
        MachineOp::IntMinimum { signed: true } => 0x4e20_6c00 | integers(ty),
        MachineOp::IntMinimum { signed: false } => UNSIGNED_MINIMUM | integers(ty),
        MachineOp::IntMaximum { signed: true } => 0x4e20_6400 | integers(ty),
        MachineOp::IntMaximum { signed: false } => UNSIGNED_MAXIMUM | integers(ty),
        MachineOp::Bytewise(ByteOp::Add) => INT_ADD,
        MachineOp::Bytewise(ByteOp::Subtract) => INT_SUBTRACT,
        MachineOp::Bytewise(ByteOp::Minimum) => UNSIGNED_MINIMUM,
        MachineOp::Bytewise(ByteOp::Maximum) => UNSIGNED_MAXIMUM,
        MachineOp::Bytewise(ByteOp::IsEqual) => INT_IS_EQUAL,
        MachineOp::And => AND,
        MachineOp::Or => OR,
        MachineOp::Xor => 0x6e20_1c00,
        MachineOp::Zip { upper: false } => ZIP_LOWER | integers(ty),
        MachineOp::Zip { upper: true } => ZIP_UPPER | integers(ty),
        MachineOp::Unzip { odd: false } => UNZIP_EVEN | integers(ty),
        MachineOp::Unzip { odd: true } => UNZIP_ODD | integers(ty),
        MachineOp::JoinHalves => ZIP_LOWER | integers(MachineType { class: Class::Wide, ..ty }),
        _ => return None,
    };
    Some((opcode, false))
}

/// The one or two opcodes that do an op of one vector, in order.
fn plain_unary(op: MachineOp, ty: MachineType) -> Option<(u32, Option<u32>)> {
    let wide = MachineType { class: Class::Wide, ..ty };
    let lane_bits = 8 * ty.lane_bytes() as u32;
    let opcode = match op {
        MachineOp::IntToFloat if ty == wide => {
            return Some((widening(4, true), Some(TO_FLOAT | floats(wide))));
        }
        MachineOp::FloatToInt(Class::Wide) => {
            return Some((TO_INT | floats(wide), Some(narrowing(4))));
        }
        MachineOp::HalfToFloat => return Some((narrowing(2), Some(WIDEN_HALVES))),
        MachineOp::FloatToHalf => return Some((NARROW_TO_HALVES, Some(widening(2, false)))),
        MachineOp::Sqrt => 0x6ea1_f800 | floats(ty),
        MachineOp::Round(Rounding::NearestEven) => 0x4e21_8800 | floats(ty),
        MachineOp::Round(Rounding::Down) => 0x4e21_9800 | floats(ty),
        MachineOp::Round(Rounding::Up) => 0x4ea1_8800 | floats(ty),
        MachineOp::Round(Rounding::TowardZero) => 0x4ea1_9800 | floats(ty),
        MachineOp::ShiftLeftBy(bits) => 0x4f00_5400 | (lane_bits + u32::from(bits)) << 16,
        // No shift to the right can be by nothing.
        MachineOp::ShiftRightBy(0) | MachineOp::ShiftSignedBy(0) => {
            return plain_unary(MachineOp::ShiftLeftBy(0), ty);
        }
        MachineOp::ShiftRightBy(bits) => 0x6f00_0400 | (2 * lane_bits - u32::from(bits)) << 16,
        MachineOp::ShiftSignedBy(bits) => 0x4f00_0400 | (2 * lane_bits - u32::from(bits)) << 16,
        MachineOp::IntToFloat => TO_FLOAT,
        MachineOp::FloatToInt(_) => TO_INT,
        MachineOp::WidenFloat => 0x0e61_7800,
        MachineOp::NarrowFloat => 0x0e61_6800,
        MachineOp::WidenInt { signed } => widening(4, signed),
        MachineOp::NarrowInt => narrowing(4),
        MachineOp::Swap(1) if ty != wide => 0x4ea0_0800,
        MachineOp::Splat => 0x4e00_0c00 | (ty.lane_bytes() as u32) << 16,
        _ => return None,
    };
    Some((opcode, None))
}

impl NeonEmitter<'_> {
    pub(super) fn move_vector(&mut self, to: u8, from: u8) {
        if to != from {
            self.writer.put(OR, [to, from, from]);
        }
    }

    pub(super) fn vector(
        &mut self,
        op: MachineOp,
        ty: MachineType,
        to: u8,
        [a, b, c, _]: [Location; 4],
    ) {
        let a = a.register();
        if let Some((opcode, is_reversed)) = plain_binary(op, ty) {
            let b = b.register();
            return self.writer.put(opcode, if is_reversed { [to, b, a] } else { [to, a, b] });
        }
        if let Some((first, second)) = plain_unary(op, ty) {
            self.writer.put(first, [to, a]);
            return second.into_iter().for_each(|second| self.writer.put(second, [to, to]));
        }
        match op {
            MachineOp::UpperHalf | MachineOp::Swap(_) => self.writer.put(SWAP_HALVES, [to, a, a]),
            MachineOp::Pick { first, step } => {
                self.writer
                    .load_constant(FIRST, 1, |byte| ty.picked([first, step], 1, byte) as u64);
                self.writer.put(LOOK_UP_BYTES, [to, a, FIRST]);
            }
            MachineOp::MultiplyAdd => self.multiply_add(ty, to, [a, b.register(), c.register()]),
            MachineOp::Select => self.select(to, [a, b.register(), c.register()]),
            _ => self.compound_binary(op, ty, to, [a, b.register()]),
        }
    }

    /// The instruction adds to its result.
    fn multiply_add(&mut self, ty: MachineType, to: u8, [a, b, c]: [u8; 3]) {
        let sum = if to != c && (to == a || to == b) { FIRST } else { to };
        self.move_vector(sum, c);
        self.writer.put(MULTIPLY_ADD | floats(ty), [sum, a, b]);
        self.move_vector(to, sum);
    }

    fn select(&mut self, to: u8, [mask, yes, no]: [u8; 3]) {
        if to == no {
            self.writer.put(INSERT_IF_TRUE, [to, yes, mask]);
        } else if to == yes {
            self.writer.put(INSERT_IF_FALSE, [to, no, mask]);
        } else {
            self.move_vector(to, mask);
            self.writer.put(SELECT, [to, yes, no]);
        }
    }

    fn compound_binary(&mut self, op: MachineOp, ty: MachineType, to: u8, [a, b]: [u8; 2]) {
        let lane_bits = 8 * ty.lane_bytes() as u64;
        match op {
            MachineOp::Lesser | MachineOp::Greater => {
                let order = if op == MachineOp::Lesser { [FIRST, b, a] } else { [FIRST, a, b] };
                self.writer.put(IS_GREATER | floats(ty), order);
                self.select(to, [FIRST, a, b]);
            }
            MachineOp::IsNotEqual => {
                self.writer.put(IS_EQUAL | floats(ty), [to, a, b]);
                self.writer.put(NOT, [to, to]);
            }
            MachineOp::IsUnordered => {
                self.writer.put(IS_EQUAL | floats(ty), [FIRST, a, a]);
                self.writer.put(IS_EQUAL | floats(ty), [SECOND, b, b]);
                self.writer.put(AND, [to, FIRST, SECOND]);
                self.writer.put(NOT, [to, to]);
            }
            // The instruction looks only at the lowest byte of the amount.
            MachineOp::ShiftLeft | MachineOp::ShiftRight => {
                self.writer.load_constant(SECOND, ty.lane_bytes(), |_| lane_bits);
                self.writer.put(IS_ABOVE | integers(ty), [SECOND, SECOND, b]);
                let mut amount = b;
                if op == MachineOp::ShiftRight {
                    amount = FIRST;
                    self.writer.put(NEGATE | integers(ty), [amount, b]);
                }
                self.writer.put(SHIFT | integers(ty), [FIRST, a, amount]);
                self.writer.put(AND, [to, FIRST, SECOND]);
            }
            MachineOp::ShiftSigned => {
                self.writer.load_constant(FIRST, ty.lane_bytes(), |_| lane_bits - 1);
                self.writer.put(UNSIGNED_MINIMUM | integers(ty), [FIRST, FIRST, b]);
                self.writer.put(NEGATE | integers(ty), [FIRST, FIRST]);
                self.writer.put(SHIFT_SIGNED | integers(ty), [to, a, FIRST]);
            }
            MachineOp::MultiplyHigh => {
                self.writer.put(MULTIPLY_LOWER, [FIRST, a, b]);
                self.writer.put(MULTIPLY_UPPER, [SECOND, a, b]);
                self.writer.put(ODD_LANES, [to, FIRST, SECOND]);
            }
            MachineOp::MultiplyHalves => {
                self.writer.put(narrowing(4), [FIRST, a]);
                self.writer.put(narrowing(4), [SECOND, b]);
                self.writer.put(MULTIPLY_LOWER, [to, FIRST, SECOND]);
            }
            _ => unreachable!("{op:?} does not give a vector"),
        }
    }
}
