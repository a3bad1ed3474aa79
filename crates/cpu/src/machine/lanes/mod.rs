//! Vectors as values that Rust's operators work on, so that formulas read as formulas.
//!
//! All the vectors of a kernel have the same number of lanes. Where wide lanes do not fit in one
//! register, each operation is done on two halves.

mod arithmetic;
mod memory;
mod rows;

use hlostream_ir as ir;
use hlostream_ir::tensor::ElementType;
pub(crate) use rows::Vectors;

use super::builder::FunctionBuilder;
use super::callout::{Callout, ScalarFunction};
use super::function::{Instruction, MachineOp, MachineValue, Provenance};
use super::types::{Class, MachineType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneKind {
    F32,
    F64,
    I32,
    I64,
}

impl LaneKind {
    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub(crate) fn is_wide(self) -> bool {
        matches!(self, Self::F64 | Self::I64)
    }

    pub(crate) fn bits(self) -> u32 {
        if self.is_wide() { 64 } else { 32 }
    }

    /// The integers of the same width.
    pub(crate) fn int(self) -> Self {
        if self.is_wide() { Self::I64 } else { Self::I32 }
    }

    pub(crate) fn float(self) -> Self {
        if self.is_wide() { Self::F64 } else { Self::F32 }
    }

    fn class(self) -> Class {
        if self.is_wide() { Class::Wide } else { Class::Narrow }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Lanes<'a> {
    pub builder: &'a FunctionBuilder,
    pub kind: LaneKind,
    /// The same value twice, unless the vector is in halves.
    halves: [MachineValue; 2],
}

/// A vector, or a number that stands for a constant like another vector.
pub(crate) trait LanesOrNumber<'a>: Copy {
    fn like(self, other: Lanes<'a>) -> Lanes<'a>;
}

impl<'a> LanesOrNumber<'a> for Lanes<'a> {
    fn like(self, _: Lanes<'a>) -> Self {
        self
    }
}

impl<'a> LanesOrNumber<'a> for f64 {
    fn like(self, other: Lanes<'a>) -> Lanes<'a> {
        other.builder.float(other.kind.float(), self)
    }
}

impl<'a> LanesOrNumber<'a> for i64 {
    fn like(self, other: Lanes<'a>) -> Lanes<'a> {
        other.builder.constant(other.kind, self as u64)
    }
}

impl FunctionBuilder {
    /// Whether vectors of this kind are in halves.
    fn halves(&self, kind: LaneKind) -> bool {
        kind.is_wide() && self.width().lanes * 8 > self.target.vector_bytes
    }

    /// The type of a vector, or of each of its halves.
    fn type_of(&self, kind: LaneKind) -> MachineType {
        let lanes = self.width().lanes >> usize::from(self.halves(kind));
        MachineType { class: kind.class(), lanes: lanes as u8 }
    }

    fn whole(&self, kind: LaneKind, value: MachineValue) -> Lanes<'_> {
        Lanes { builder: self, kind, halves: [value; 2] }
    }

    /// A vector from a value for each half, or from one for the whole.
    fn by_halves(&self, kind: LaneKind, mut half: impl FnMut(usize) -> MachineValue) -> Lanes<'_> {
        let low = half(0);
        let high = if self.halves(kind) { half(1) } else { low };
        Lanes { builder: self, kind, halves: [low, high] }
    }

    /// How many lanes of a half matter.
    fn active_in(&self, kind: LaneKind, half: usize) -> usize {
        let lanes = usize::from(self.type_of(kind).lanes);
        self.width().active.saturating_sub(half * lanes).min(lanes)
    }

    pub(crate) fn constant(&self, kind: LaneKind, bits: u64) -> Lanes<'_> {
        let bits = if kind.is_wide() { bits } else { bits & 0xffff_ffff };
        self.whole(kind, self.ambient(Provenance::Constant(bits), kind.class()))
    }

    pub(crate) fn float(&self, kind: LaneKind, x: f64) -> Lanes<'_> {
        self.constant(kind, if kind.is_wide() { x.to_bits() } else { (x as f32).to_bits().into() })
    }

    /// The integers `0`, `step`, `2 * step` and so on.
    pub(crate) fn ramp(&self, kind: LaneKind, step: i64) -> Lanes<'_> {
        let ty = self.type_of(kind);
        let low = self.ambient(Provenance::Ramp(step), ty.class);
        self.by_halves(kind, |half| match half {
            0 => low,
            _ => {
                let start = self.constant(kind, step.wrapping_mul(ty.lanes.into()) as u64);
                self.compute(MachineOp::IntAdd, ty, &[low, start.halves[0]])
            }
        })
    }

    /// An address in every lane.
    pub(crate) fn splat(&self, kind: LaneKind, address: MachineValue) -> Lanes<'_> {
        match self.known_number(address) {
            Some(number) => self.constant(kind, number as u64),
            None => {
                self.whole(kind, self.compute(MachineOp::Splat, self.type_of(kind), &[address]))
            }
        }
    }

    fn apply<'a>(&'a self, op: MachineOp, kind: LaneKind, arguments: &[Lanes<'a>]) -> Lanes<'a> {
        let in_halves = self.halves(kind) || arguments.iter().any(|x| self.halves(x.kind));
        let lanes = (self.width().lanes >> usize::from(in_halves)) as u8;
        let ty = MachineType { class: kind.class(), lanes };
        let half = |half: usize| {
            let mut values = [MachineValue::NONE; 4];
            for (value, argument) in values.iter_mut().zip(arguments) {
                *value = argument.half(half);
            }
            self.compute(op, ty, &values)
        };
        if in_halves && !kind.is_wide() {
            let joined =
                self.compute(MachineOp::JoinHalves, self.type_of(kind), &[half(0), half(1)]);
            return self.whole(kind, joined);
        }
        self.by_halves(kind, half)
    }

    /// The result of `op`, from a library function that takes a lane at a time. With
    /// `unless`, that is only called for the lanes of its mask, and the others are its vector's.
    pub(crate) fn call<'a>(
        &'a self,
        op: &ir::Op,
        element: ElementType,
        operands: &[Lanes<'a>],
        unless: Option<[Lanes<'a>; 2]>,
    ) -> Lanes<'a> {
        let kind = operands[0].kind;
        let ty = self.type_of(kind);
        let arguments = operands.iter().chain(unless.iter().flatten());
        self.by_halves(kind, |half| {
            let values: Vec<MachineValue> = arguments.clone().map(|x| x.halves[half]).collect();
            let is_uniform = values.iter().all(|&value| self.is_uniform(value));
            let count = if is_uniform { 1 } else { self.active_in(kind, half).max(1) };
            let callout = Callout {
                function: Some(ScalarFunction { op: op.clone(), element }),
                ty,
                count,
                operands: operands.len(),
                is_guarded: unless.is_some(),
            };
            self.compute(MachineOp::Call(self.callout(callout)), ty, &values)
        })
    }
}

impl<'a> Lanes<'a> {
    /// The value whose first lanes are those of one half.
    fn half(self, half: usize) -> MachineValue {
        let value = self.halves[half];
        if half == 0 || self.kind.is_wide() || self.builder.is_uniform(value) {
            return value;
        }
        let ty = MachineType { class: Class::Narrow, lanes: self.builder.width().lanes as u8 / 2 };
        self.builder.compute(MachineOp::UpperHalf, ty, &[value])
    }

    /// The argument that `op` made this vector from, with its second argument if that is a constant.
    fn made_by(self, op: MachineOp) -> Option<(Self, Option<u64>)> {
        let ty = self.builder.type_of(self.kind);
        let source = |half| self.builder.source_of(half, ty).filter(|source| source.op == op);
        let [low, high] = [source(self.halves[0])?.arguments, source(self.halves[1])?.arguments];
        let is_shared = low[1].is_some() && low[1] == high[1];
        let constant = is_shared.then(|| self.builder.constant_bits(low[1])).flatten();
        Some((Self { halves: [low[0], high[0]], ..self }, constant))
    }

    /// The vector that this one is the complement of.
    fn complement_of(self) -> Option<Self> {
        let (source, constant) = self.made_by(MachineOp::Xor)?;
        (constant == self.with(-1).known_bits()).then_some(source)
    }

    /// The same bits, as another kind of the same width.
    pub(crate) fn cast(self, kind: LaneKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn is_uniform(self) -> bool {
        self.halves[0] == self.halves[1] && self.builder.is_uniform(self.halves[0])
    }

    /// The bits of a constant's lanes.
    pub(crate) fn known_bits(self) -> Option<u64> {
        self.builder.constant_bits(self.halves[0]).filter(|_| self.is_uniform())
    }

    pub(crate) fn known_float(self) -> Option<f64> {
        let bits = self.known_bits()?;
        Some(match self.kind.is_wide() {
            true => f64::from_bits(bits),
            false => f32::from_bits(bits as u32).into(),
        })
    }

    /// The half that a lane is in, and its number there.
    fn find(self, lane: usize) -> (MachineValue, u8) {
        let lanes = usize::from(self.builder.type_of(self.kind).lanes);
        (self.halves[lane / lanes], (lane % lanes) as u8)
    }

    /// A lane's signed integer, as an address.
    pub(crate) fn lane(self, lane: usize) -> MachineValue {
        if let Some(bits) = self.known_bits() {
            let number = if self.kind.is_wide() { bits as i64 } else { (bits as i32).into() };
            return self.builder.number(number);
        }
        let (value, lane) = self.find(if self.is_uniform() { 0 } else { lane });
        let op = MachineOp::Lane(self.builder.type_of(self.kind), lane);
        self.builder.compute(op, MachineType::ADDRESS, &[value])
    }

    /// Lane `i` becomes lane `i ^ distance`.
    pub(crate) fn swap(self, distance: usize) -> Self {
        if distance == usize::from(self.builder.type_of(self.kind).lanes) {
            return Self { halves: [self.halves[1], self.halves[0]], ..self };
        }
        self.builder.apply(MachineOp::Swap(distance as u8), self.kind, &[self])
    }

    /// Says that the lanes of this vector are equal, as they are after all have been combined.
    pub(crate) fn assume_uniform(self) -> Self {
        self.builder.declare_uniform(self.halves[0]);
        self.builder.whole(self.kind, self.halves[0])
    }

    /// A variable that starts with this value. It is used only through `get` and `set`.
    pub(crate) fn variable(self, stays_uniform: bool) -> Self {
        let ty = self.builder.type_of(self.kind);
        let half =
            |half| self.builder.here(MachineOp::Assign, ty, &[self.half(half)], stays_uniform);
        self.builder.by_halves(self.kind, half)
    }

    pub(crate) fn get(self) -> Self {
        let ty = self.builder.type_of(self.kind);
        self.builder.by_halves(self.kind, |half| {
            let variable = self.halves[half];
            self.builder.here(MachineOp::Copy, ty, &[variable], self.builder.is_uniform(variable))
        })
    }

    pub(crate) fn set(self, to: Self) {
        let ty = self.builder.type_of(self.kind);
        for half in 0..=usize::from(self.builder.halves(self.kind)) {
            let assign =
                Instruction::new(MachineOp::Assign, ty, self.halves[half], &[to.halves[half]]);
            self.builder.push(assign);
        }
    }
}
