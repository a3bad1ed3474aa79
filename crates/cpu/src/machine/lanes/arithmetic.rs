//! Arithmetic on vectors. What some processor has no instruction for is spelled with others here.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use super::{LaneKind, Lanes, LanesOrNumber};
use crate::machine::function::{ByteOp, MachineOp, Rounding};

impl<'a> Lanes<'a> {
    fn unary(self, op: MachineOp, kind: LaneKind) -> Self {
        self.builder.apply(op, kind, &[self])
    }

    fn binary(self, op: MachineOp, other: impl LanesOrNumber<'a>) -> Self {
        self.builder.apply(op, self.kind, &[self, other.like(self)])
    }

    /// A constant second can be read from memory by the instruction itself.
    fn commutative(self, op: MachineOp, other: impl LanesOrNumber<'a>) -> Self {
        match self.known_bits() {
            Some(_) => other.like(self).cast(self.kind).binary(op, self),
            None => self.binary(op, other),
        }
    }

    fn comparison(self, op: MachineOp, other: impl LanesOrNumber<'a>) -> Self {
        self.binary(op, other).to_bits()
    }

    pub(crate) fn to_bits(self) -> Self {
        self.cast(self.kind.int())
    }

    pub(crate) fn as_float(self) -> Self {
        self.cast(self.kind.float())
    }

    /// A constant of the same kind.
    pub(crate) fn with(self, constant: impl LanesOrNumber<'a>) -> Self {
        constant.like(self)
    }

    /// The highest bit of a lane, as a constant's bits.
    pub(crate) fn sign_bit(self) -> i64 {
        1 << (self.kind.bits() - 1)
    }

    pub(crate) fn sqrt(self) -> Self {
        self.unary(MachineOp::Sqrt, self.kind)
    }

    pub(crate) fn round(self, rounding: Rounding) -> Self {
        self.unary(MachineOp::Round(rounding), self.kind)
    }

    /// `self * b + c`, rounded once where the processor can do that.
    pub(crate) fn madd(self, b: impl LanesOrNumber<'a>, c: impl LanesOrNumber<'a>) -> Self {
        if !self.builder.target.fuses || !self.kind.is_float() {
            return self * b + c;
        }
        self.builder.apply(MachineOp::MultiplyAdd, self.kind, &[self, b.like(self), c.like(self)])
    }

    pub(crate) fn abs(self) -> Self {
        match self.kind.is_float() {
            true => self & !self.sign_bit(),
            false => {
                let sign = self.shift_signed_by(self.kind.bits() - 1);
                (self ^ sign) - sign
            }
        }
    }

    pub(crate) fn copysign(self, sign: Self) -> Self {
        self.abs() | (sign & sign.sign_bit())
    }

    /// The float, lowered to `bound` if it is above. A NaN stays.
    pub(crate) fn at_most(self, bound: impl LanesOrNumber<'a>) -> Self {
        bound.like(self).binary(MachineOp::Lesser, self)
    }

    pub(crate) fn at_least(self, bound: impl LanesOrNumber<'a>) -> Self {
        bound.like(self).binary(MachineOp::Greater, self)
    }

    pub(crate) fn is_nan(self) -> Self {
        self.unordered(self)
    }

    pub(crate) fn unordered(self, other: Self) -> Self {
        self.comparison(MachineOp::IsUnordered, other)
    }

    pub(crate) fn eq(self, other: impl LanesOrNumber<'a>) -> Self {
        let other = other.like(self);
        match self.known_bits().zip(other.known_bits()) {
            _ if self.kind.is_float() => self.comparison(MachineOp::IsEqual, other),
            Some((a, b)) => self.with(-i64::from(a == b)),
            None => self.commutative(MachineOp::IntIsEqual, other),
        }
    }

    pub(crate) fn ne(self, other: impl LanesOrNumber<'a>) -> Self {
        if self.kind.is_float() {
            self.comparison(MachineOp::IsNotEqual, other)
        } else {
            !self.eq(other)
        }
    }

    /// Here and in the other three orderings, integers are signed.
    pub(crate) fn lt(self, other: impl LanesOrNumber<'a>) -> Self {
        match self.kind.is_float() {
            true => self.comparison(MachineOp::IsLess, other),
            // The sign, spread over the lane.
            false if self.kind == LaneKind::I32 && other.like(self).known_bits() == Some(0) => {
                self.shift_signed_by(31)
            }
            false => other.like(self).comparison(MachineOp::IntIsGreater, self),
        }
    }

    pub(crate) fn le(self, other: impl LanesOrNumber<'a>) -> Self {
        match self.kind.is_float() {
            true => self.comparison(MachineOp::IsLessOrEqual, other),
            false => !self.gt(other),
        }
    }

    pub(crate) fn gt(self, other: impl LanesOrNumber<'a>) -> Self {
        other.like(self).lt(self)
    }

    pub(crate) fn ge(self, other: impl LanesOrNumber<'a>) -> Self {
        other.like(self).le(self)
    }

    /// Unsigned integers as signed ones in the same order.
    pub(crate) fn biased(self) -> Self {
        self ^ self.sign_bit()
    }

    pub(crate) fn int_min(self, other: impl LanesOrNumber<'a>, signed: bool) -> Self {
        let other = other.like(self);
        if !self.kind.is_wide() {
            return self.commutative(MachineOp::IntMinimum { signed }, other);
        }
        let is_less = if signed { self.lt(other) } else { self.biased().lt(other.biased()) };
        is_less.select(self, other)
    }

    pub(crate) fn int_max(self, other: impl LanesOrNumber<'a>, signed: bool) -> Self {
        let other = other.like(self);
        if !self.kind.is_wide() {
            return self.commutative(MachineOp::IntMaximum { signed }, other);
        }
        let is_less = if signed { self.lt(other) } else { self.biased().lt(other.biased()) };
        is_less.select(other, self)
    }

    /// An op on each of the four bytes of narrow lanes.
    pub(crate) fn bytewise(self, op: ByteOp, other: Self) -> Self {
        self.binary(MachineOp::Bytewise(op), other)
    }

    /// This mask, for lanes of a kind's width.
    pub(crate) fn mask_for(self, kind: LaneKind) -> Self {
        match (self.kind.is_wide(), kind.is_wide()) {
            (false, true) => self.widen(true),
            (true, false) => self.narrow(),
            _ => self,
        }
    }

    /// `yes` in the lanes of this mask, and `no` in the others.
    pub(crate) fn select(self, yes: Self, no: impl LanesOrNumber<'a>) -> Self {
        let no = no.like(yes).cast(yes.kind);
        if let Some(bits) = self.known_bits() {
            return if bits == 0 { no } else { yes };
        }
        if let Some(opposite) = self.complement_of() {
            return opposite.select(no, yes);
        }
        let mask = self.mask_for(yes.kind).cast(yes.kind);
        match (yes.known_bits(), no.known_bits()) {
            (_, Some(0)) => mask & yes,
            (Some(0), _) => mask.binary(MachineOp::AndNot, no),
            _ => self.builder.apply(MachineOp::Select, yes.kind, &[mask, yes, no]),
        }
    }

    /// By any unsigned amount; too much gives zero.
    pub(crate) fn shift_left(self, amount: Self) -> Self {
        match amount.known_bits() {
            Some(amount) if amount < self.kind.bits().into() => self << amount as u32,
            _ => self.binary(MachineOp::ShiftLeft, amount),
        }
    }

    pub(crate) fn shift_right(self, amount: Self) -> Self {
        match amount.known_bits() {
            Some(amount) if amount < self.kind.bits().into() => self >> amount as u32,
            _ => self.binary(MachineOp::ShiftRight, amount),
        }
    }

    /// Shifts right, copying the sign.
    pub(crate) fn shift_signed(self, amount: Self) -> Self {
        if let Some(amount) = amount.known_bits() {
            return self.shift_signed_by(amount.min((self.kind.bits() - 1).into()) as u32);
        }
        if !self.kind.is_wide() {
            return self.binary(MachineOp::ShiftSigned, amount);
        }
        let sign = self.lt(0);
        (self ^ sign).shift_right(amount) ^ sign
    }

    pub(crate) fn shift_signed_by(self, amount: u32) -> Self {
        if let Some(bits) = self.known_bits().filter(|_| !self.kind.is_wide()) {
            return self.with(i64::from(bits as i32 >> amount));
        }
        if !self.kind.is_wide() {
            return self.unary(MachineOp::ShiftSignedBy(amount as u8), self.kind);
        }
        let sign = self.lt(0);
        if amount == 63 { sign } else { ((self ^ sign) >> amount) ^ sign }
    }

    /// The upper half of the product of unsigned integers.
    pub(crate) fn multiply_high(self, other: impl LanesOrNumber<'a>) -> Self {
        let other = other.like(self);
        if !self.kind.is_wide() {
            return self.binary(MachineOp::MultiplyHigh, other);
        }
        let times = |a: Self, b: Self| a.binary(MachineOp::MultiplyHalves, b);
        let first = times(self >> 32, other) + (times(self, other) >> 32);
        let second = times(self, other >> 32) + (first & 0xffff_ffff);
        times(self >> 32, other >> 32) + (first >> 32) + (second >> 32)
    }

    /// Narrow lanes as wide ones of the same value. `signed` matters only to integers.
    pub(crate) fn widen(self, signed: bool) -> Self {
        match (self.kind, self.known_bits()) {
            (LaneKind::F32, _) => match self.known_float() {
                Some(x) => self.builder.float(LaneKind::F64, x),
                None => self.unary(MachineOp::WidenFloat, LaneKind::F64),
            },
            (LaneKind::I32, Some(bits)) if signed => {
                self.builder.constant(LaneKind::I64, bits as i32 as u64)
            }
            (LaneKind::I32, Some(bits)) => self.builder.constant(LaneKind::I64, bits),
            (LaneKind::I32, None) => self.unary(MachineOp::WidenInt { signed }, LaneKind::I64),
            _ => self,
        }
    }

    /// Wide lanes rounded or wrapped to narrow ones.
    pub(crate) fn narrow(self) -> Self {
        match (self.kind, self.known_bits()) {
            (LaneKind::F64, _) => self.unary(MachineOp::NarrowFloat, LaneKind::F32),
            (LaneKind::I64, Some(bits)) => self.builder.constant(LaneKind::I32, bits),
            (LaneKind::I64, None) => self.unary(MachineOp::NarrowInt, LaneKind::I32),
            _ => self,
        }
    }

    /// Narrow signed integers as floats.
    pub(crate) fn to_float(self, kind: LaneKind) -> Self {
        self.unary(MachineOp::IntToFloat, kind)
    }

    /// Floats cut to narrow signed integers. A lane that is out of range gives any number.
    pub(crate) fn to_int(self) -> Self {
        self.unary(MachineOp::FloatToInt(self.kind.class()), LaneKind::I32)
    }

    pub(crate) fn half_to_float(self) -> Self {
        self.unary(MachineOp::HalfToFloat, LaneKind::F32)
    }

    pub(crate) fn float_to_half(self) -> Self {
        self.before_rounding_to_half().unary(MachineOp::FloatToHalf, LaneKind::I32)
    }

    /// A float that rounds to the same `f16` as this one, and is known earlier if any is.
    pub(super) fn before_rounding_to_half(self) -> Self {
        let bits = self.made_by(MachineOp::HalfToFloat);
        bits.and_then(|(bits, _)| bits.made_by(MachineOp::FloatToHalf))
            .map_or(self, |(source, _)| source)
    }

    /// An integer or bitwise op for which the order of the operands is immaterial, and which
    /// `neutral` leaves the other unchanged by.
    fn folding(self, op: MachineOp, other: Self, neutral: i64, fold: fn(u64, u64) -> u64) -> Self {
        let neutral = self.with(neutral).known_bits();
        match (self.known_bits(), other.known_bits()) {
            (Some(a), Some(b)) => self.builder.constant(self.kind, fold(a, b)),
            (_, b) if b == neutral => self,
            (a, _) if a == neutral => other.cast(self.kind),
            _ => self.commutative(op, other),
        }
    }
}

impl<'a, T: LanesOrNumber<'a>> Add<T> for Lanes<'a> {
    type Output = Self;

    fn add(self, other: T) -> Self {
        match self.kind.is_float() {
            true => self.commutative(MachineOp::Add, other),
            false => self.folding(MachineOp::IntAdd, other.like(self), 0, u64::wrapping_add),
        }
    }
}

impl<'a, T: LanesOrNumber<'a>> Sub<T> for Lanes<'a> {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self.binary(
            if self.kind.is_float() { MachineOp::Subtract } else { MachineOp::IntSubtract },
            other,
        )
    }
}

impl<'a, T: LanesOrNumber<'a>> Mul<T> for Lanes<'a> {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.like(self);
        if self.kind.is_float() {
            return self.commutative(MachineOp::Multiply, other);
        }
        match (self.known_bits(), other.known_bits()) {
            (Some(a), Some(b)) => self.builder.constant(self.kind, a.wrapping_mul(b)),
            (Some(_), None) => other.mul(self),
            (_, Some(factor)) if factor.is_power_of_two() => self.shl(factor.ilog2()),
            _ if self.kind == LaneKind::I32 => self.binary(MachineOp::IntMultiply, other),
            (_, factor) => {
                let times = |a: Self, b: Self| a.binary(MachineOp::MultiplyHalves, b);
                let mut cross = times(self.shr(32), other);
                if factor.is_none_or(|factor| factor > u32::MAX.into()) {
                    cross = cross.add(times(self, other.shr(32)));
                }
                times(self, other).add(cross.shl(32))
            }
        }
    }
}

impl<'a, T: LanesOrNumber<'a>> Div<T> for Lanes<'a> {
    type Output = Self;

    /// Of floats.
    fn div(self, other: T) -> Self {
        self.binary(MachineOp::Divide, other)
    }
}

impl<'a, T: LanesOrNumber<'a>> BitAnd<T> for Lanes<'a> {
    type Output = Self;

    fn bitand(self, other: T) -> Self {
        let other = other.like(self);
        match (self.complement_of(), other.complement_of()) {
            (Some(a), Some(b)) => a.bitor(b).not(),
            (Some(a), None) if other.known_bits().is_none() => a.binary(MachineOp::AndNot, other),
            (None, Some(b)) if self.known_bits().is_none() => {
                b.cast(self.kind).binary(MachineOp::AndNot, self)
            }
            _ => self.folding(MachineOp::And, other, -1, u64::bitand),
        }
    }
}

impl<'a, T: LanesOrNumber<'a>> BitOr<T> for Lanes<'a> {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        self.folding(MachineOp::Or, other.like(self), 0, u64::bitor)
    }
}

impl<'a, T: LanesOrNumber<'a>> BitXor<T> for Lanes<'a> {
    type Output = Self;

    fn bitxor(self, other: T) -> Self {
        self.folding(MachineOp::Xor, other.like(self), 0, u64::bitxor)
    }
}

impl Neg for Lanes<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.kind.is_float() { self.bitxor(self.sign_bit()) } else { self.with(0).sub(self) }
    }
}

impl Not for Lanes<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.complement_of().unwrap_or_else(|| self.bitxor(-1))
    }
}

impl Shl<u32> for Lanes<'_> {
    type Output = Self;

    fn shl(self, amount: u32) -> Self {
        match self.known_bits() {
            Some(bits) => self.builder.constant(self.kind, bits << amount),
            None if amount == 0 => self,
            None => self.unary(MachineOp::ShiftLeftBy(amount as u8), self.kind),
        }
    }
}

impl Shr<u32> for Lanes<'_> {
    type Output = Self;

    /// Shifts zeros in.
    fn shr(self, amount: u32) -> Self {
        match self.known_bits() {
            Some(bits) => self.builder.constant(self.kind, bits >> amount),
            None if amount == 0 => self,
            None => self.unary(MachineOp::ShiftRightBy(amount as u8), self.kind),
        }
    }
}
