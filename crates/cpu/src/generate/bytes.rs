//! Nests that work on nothing but bytes and booleans, four of which then share each lane.
//!
//! A boolean is a byte of all ones or all zeros.

use hlostream_compile::nest::{Access, Nest, Output, Role, Term, TermId, TermKind};
use hlostream_ir::tensor::ElementType::{Bool, I8, U8};
use hlostream_ir::{BinaryOp, Direction, Op, UnaryOp};

use super::point::{NestGenerator, Point};
use super::scalar::count_ones_of_bytes;
use crate::machine::{ByteOp, LaneKind, Lanes, Memory, Storage};

pub(super) const BYTES_PER_LANE: usize = 4;
/// A byte times this is in each byte of a lane.
const EACH: i64 = 0x0101_0101;

/// An op of its first and its last operand, given what makes their order that of unsigned bytes.
type Formula = for<'a> fn(Lanes<'a>, Lanes<'a>, i64) -> Lanes<'a>;

/// Whether a nest can have neighbours along an axis in one lane.
pub(super) fn packs_bytes(nest: &Nest, axis: usize) -> bool {
    let is_run = |access: &Access| access.offset.is_none() && access.position.stride(axis) == 1;
    let suits = |term: &Term| match &term.kind {
        _ if ![Bool, I8, U8].contains(&term.element) => false,
        TermKind::Load(access) => {
            is_run(access) || access.offset.is_none() && access.position.stride(axis) == 0
        }
        TermKind::Constant(_) | TermKind::Apply(Op::Select, _) => true,
        TermKind::Apply(op, operands) => formula(nest, op, operands).is_some(),
        _ => false,
    };
    nest.axes.iter().all(|own| own.role == Role::Parallel)
        && nest.terms.iter().all(suits)
        && nest.stores.iter().all(|store| store.guard.is_none() && is_run(&store.access))
}

fn formula(nest: &Nest, op: &Op, operands: &[TermId]) -> Option<Formula> {
    use BinaryOp::*;
    let last = &nest.terms[*operands.last()?];
    let number = match &last.kind {
        TermKind::Constant(literal) => Some(literal.as_bytes()[0]),
        _ => None,
    };
    let is_short_shift = number.is_some_and(|number| number < 8);
    let is_power = last.element == U8 && number.is_some_and(u8::is_power_of_two);
    Some(match (op, last.element) {
        (Op::Unary(UnaryOp::Not), _) => |a, _, _| !a,
        (Op::Binary(And), _) | (Op::Binary(Multiply), Bool) => |a, b, _| a & b,
        (Op::Binary(Or), _) | (Op::Binary(Add), Bool) => |a, b, _| a | b,
        (Op::Binary(Xor), _) => |a, b, _| a ^ b,
        (Op::Binary(Minimum), _) => {
            |a, b, bias| (a ^ bias).bytewise(ByteOp::Minimum, b ^ bias) ^ bias
        }
        (Op::Binary(Maximum), _) => {
            |a, b, bias| (a ^ bias).bytewise(ByteOp::Maximum, b ^ bias) ^ bias
        }
        (&Op::Compare { direction, .. }, _) => comparison(direction),
        (Op::Convert(I8 | U8), Bool) => |a, _, _| a & EACH,
        (_, Bool) => return None,
        (Op::Convert(Bool), _) => |a, _, _| is_not_zero(a),
        (Op::Convert(I8 | U8) | Op::Bitcast(I8 | U8), _) => |a, _, _| a,
        (Op::Binary(Add), _) => |a, b, _| a.bytewise(ByteOp::Add, b),
        (Op::Binary(Subtract), _) => |a, b, _| a.bytewise(ByteOp::Subtract, b),
        (Op::Unary(UnaryOp::Negate), _) => |a, _, _| negated(a),
        (Op::Unary(UnaryOp::Abs), I8) => |a, _, _| a.bytewise(ByteOp::Minimum, negated(a)),
        (Op::Unary(UnaryOp::Popcount), _) => |a, _, _| count_ones_of_bytes(a),
        (Op::Binary(Multiply), _) if number.is_some() => |a, b, _| times(a, byte_of(b)),
        (Op::Binary(ShiftLeft), _) if is_short_shift => {
            |a, b, _| (a & (EACH * (0xff >> byte_of(b)))) << byte_of(b)
        }
        (Op::Binary(ShiftRightLogical), _) if is_short_shift => |a, b, _| shifted(a, byte_of(b)),
        (Op::Binary(Divide), _) if is_power => |a, b, _| shifted(a, byte_of(b).ilog2()),
        (Op::Binary(Remainder), _) if is_power => |a, b, _| a & (EACH * i64::from(byte_of(b) - 1)),
        _ => return None,
    })
}

fn comparison(direction: Direction) -> Formula {
    match direction {
        Direction::Eq => |a, b, _| a.bytewise(ByteOp::IsEqual, b),
        Direction::Ne => |a, b, _| !a.bytewise(ByteOp::IsEqual, b),
        Direction::Le => is_at_most,
        Direction::Gt => |a, b, bias| !is_at_most(a, b, bias),
        Direction::Ge => |a, b, bias| is_at_most(b, a, bias),
        Direction::Lt => |a, b, bias| !is_at_most(b, a, bias),
    }
}

fn is_at_most<'a>(a: Lanes<'a>, b: Lanes<'a>, bias: i64) -> Lanes<'a> {
    (a ^ bias).bytewise(ByteOp::Minimum, b ^ bias).bytewise(ByteOp::IsEqual, a ^ bias)
}

fn is_not_zero(x: Lanes<'_>) -> Lanes<'_> {
    !x.bytewise(ByteOp::IsEqual, x.with(0))
}

fn negated(x: Lanes<'_>) -> Lanes<'_> {
    x.with(0).bytewise(ByteOp::Subtract, x)
}

fn byte_of(constant: Lanes) -> u32 {
    constant.known_bits().expect("the term is a constant") as u32 & 0xff
}

fn shifted(x: Lanes<'_>, amount: u32) -> Lanes<'_> {
    (x >> amount) & (EACH * (0xff >> amount))
}

/// Every second byte at a time, so that each product has room.
fn times(x: Lanes<'_>, factor: u32) -> Lanes<'_> {
    let [even, odd] =
        [0x00ff_00ff, 0xff00_ff00].map(|bytes: i64| ((x & bytes) * i64::from(factor)) & bytes);
    even | odd
}

fn in_lanes(memory: Memory) -> Memory {
    Memory { storage: Storage::Bits32, stride: BYTES_PER_LANE as i64, ..memory }
}

impl<'a> NestGenerator<'a> {
    /// A term at a point whose lanes are packed, and where its operands are known.
    pub(super) fn packed_term(&self, term: &Term, point: &Point<'a>) -> Lanes<'a> {
        let builder = self.builder;
        let value = |term: TermId| point.value(term).real;
        match &term.kind {
            TermKind::Constant(literal) => {
                let byte = literal.as_bytes()[0];
                let byte = if term.element == Bool && byte != 0 { u8::MAX } else { byte };
                builder.constant(LaneKind::I32, EACH as u64 * u64::from(byte))
            }
            TermKind::Load(access) => {
                let memory = self.memory(access, point, None);
                let bytes = match memory.stride {
                    0 => {
                        builder.load(LaneKind::I32, Memory { storage: Storage::U8, ..memory })
                            * EACH
                    }
                    _ => builder.load(LaneKind::I32, in_lanes(memory)),
                };
                if term.element == Bool { is_not_zero(bytes) } else { bytes }
            }
            TermKind::Apply(Op::Select, operands) => {
                let [mask, yes, no] = [0, 1, 2].map(|at| value(operands[at]));
                (mask & yes) | (!mask & no)
            }
            TermKind::Apply(op, operands) => {
                let formula = formula(self.nest, op, operands).expect("the schedule has checked");
                let last = operands[operands.len() - 1];
                let bias = if self.nest.terms[last].element == I8 { EACH * 0x80 } else { 0 };
                formula(value(operands[0]), value(last), bias)
            }
            other => unreachable!("{other:?} is never packed"),
        }
    }

    pub(super) fn store_packed(&self, Output { term, access, .. }: &Output, point: &Point<'a>) {
        let value = point.value(*term).real;
        let bytes = if access.element == Bool { value & EACH } else { value };
        bytes.store(in_lanes(self.memory(access, point, None)), None, &self.extent(access));
    }
}
