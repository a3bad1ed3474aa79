//! Builds a function in which equal computations are shared and invariant ones leave their loops.
//!
//! An instruction without effects goes into the outermost open loop that has its arguments. Every
//! loop runs at least once and every load stays in bounds, so running one early is always safe.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::CodeTarget;
use super::callout::Callout;
use super::function::{
    Condition, Instruction, Label, LaneTransfer, MachineFunction, MachineOp, MachineValue,
    Provenance, RunParameter, Storage, StoreExtent,
};
use super::interleave::interleave;
use super::types::{Class, MachineType};

/// The workspace's first cache line holds the parameters.
const PARAMETER_BYTES: usize = 64;

/// The vectors that are being built.
#[derive(Clone, Copy)]
pub(crate) struct Width {
    /// A power of two, at least 2.
    pub lanes: usize,
    /// How many of them matter.
    pub active: usize,
}

impl Width {
    pub(crate) const SCALAR: Self = Self { lanes: 2, active: 1 };
}

/// The address `base + index * scale + offset`, and the bytes from one lane to the next.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    pub base: MachineValue,
    pub index: Option<(MachineValue, i64)>,
    pub offset: i64,
    pub stride: i64,
    pub storage: Storage,
    /// Whether a load must stay where it is, because the kernel itself stores there.
    pub is_changing: bool,
}

pub(crate) struct FunctionBuilder {
    pub(crate) target: CodeTarget,
    width: Cell<Width>,
    state: RefCell<FunctionDraft>,
}

#[derive(Default)]
struct FunctionDraft {
    function: MachineFunction,
    facts: Vec<Facts>,
    /// The function's own code, and then that of each open loop or branch.
    scopes: Vec<CodeScope>,
    /// The values that need no instruction.
    ambient: FxHashMap<(Provenance, Class), MachineValue>,
    /// The results of instructions, each with the number of the kernel if it is a load.
    known: FxHashMap<(Instruction, u32), MachineValue>,
    callouts: FxHashMap<Arc<Callout>, u32>,
    kernel: u32,
    /// The outermost scope that instructions may move to.
    floor: usize,
    buffers_end: usize,
}

#[derive(Clone, Copy)]
struct Facts {
    /// The scope in which the value is defined.
    depth: usize,
    /// Whether its lanes are known to be equal.
    is_uniform: bool,
    /// The instruction that gives it, if that has no effects.
    source: Option<Instruction>,
}

#[derive(Default)]
struct CodeScope {
    code: Vec<Instruction>,
    /// Its entries in `known`.
    learned: Vec<(Instruction, u32)>,
}

impl FunctionDraft {
    fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    fn define(&mut self, origin: Provenance, ty: MachineType, facts: Facts) -> MachineValue {
        self.facts.push(facts);
        self.function.define(origin, ty)
    }

    fn forget(&mut self, depth: usize) {
        for key in self.scopes[depth].learned.drain(..) {
            self.known.remove(&key);
        }
    }
}

impl FunctionBuilder {
    pub(crate) fn new(target: CodeTarget) -> Self {
        let mut state = FunctionDraft { buffers_end: PARAMETER_BYTES, ..FunctionDraft::default() };
        state.scopes.push(CodeScope::default());
        state.function.reserved_bytes = PARAMETER_BYTES;
        Self { target, width: Cell::new(Width::SCALAR), state: RefCell::new(state) }
    }

    pub(crate) fn finish(self) -> MachineFunction {
        let FunctionDraft { mut function, mut scopes, .. } = self.state.into_inner();
        function.code = scopes.swap_remove(0).code;
        function
    }

    pub(crate) fn width(&self) -> Width {
        self.width.get()
    }

    pub(crate) fn set_width(&self, width: Width) {
        self.width.set(width);
    }

    /// Says that memory may have changed since the earlier loads, and frees the buffers.
    pub(crate) fn begin_kernel(&self) {
        let mut state = self.state.borrow_mut();
        state.kernel += 1;
        state.buffers_end = PARAMETER_BYTES;
    }

    /// The offset in the workspace of memory that lasts to the end of the kernel.
    pub(crate) fn buffer(&self, bytes: usize) -> usize {
        let state = &mut *self.state.borrow_mut();
        let offset = state.buffers_end;
        state.buffers_end += bytes.next_multiple_of(64);
        state.function.reserved_bytes = state.function.reserved_bytes.max(state.buffers_end);
        offset
    }

    pub(super) fn ambient(&self, origin: Provenance, class: Class) -> MachineValue {
        let mut state = self.state.borrow_mut();
        if let Some(&value) = state.ambient.get(&(origin, class)) {
            return value;
        }
        let ty = match class {
            Class::Address => MachineType::ADDRESS,
            Class::Narrow => MachineType { class, lanes: (self.target.vector_bytes / 4) as u8 },
            Class::Wide => MachineType { class, lanes: (self.target.vector_bytes / 8) as u8 },
        };
        let facts =
            Facts { depth: 0, is_uniform: !matches!(origin, Provenance::Ramp(_)), source: None };
        let value = state.define(origin, ty, facts);
        state.ambient.insert((origin, class), value);
        value
    }

    pub(super) fn constant_bits(&self, value: MachineValue) -> Option<u64> {
        match self.state.borrow().function.origin(value) {
            Provenance::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    pub(super) fn is_uniform(&self, value: MachineValue) -> bool {
        self.state.borrow().facts[value.index()].is_uniform
    }

    /// The instruction that gives a value, if that has no effects and is on this type.
    pub(super) fn source_of(&self, value: MachineValue, ty: MachineType) -> Option<Instruction> {
        self.state.borrow().facts[value.index()].source.filter(|source| source.ty == ty)
    }

    pub(super) fn declare_uniform(&self, value: MachineValue) {
        self.state.borrow_mut().facts[value.index()].is_uniform = true;
    }

    /// The result of an instruction that has no effects.
    pub(super) fn compute(
        &self,
        op: MachineOp,
        ty: MachineType,
        arguments: &[MachineValue],
    ) -> MachineValue {
        let state = &mut *self.state.borrow_mut();
        let mut instruction = Instruction::new(op, ty, MachineValue::NONE, arguments);
        let is_load = matches!(op, MachineOp::Load(_) | MachineOp::Gather(_));
        let key = (instruction, if is_load { state.kernel } else { 0 });
        if let Some(&value) = state.known.get(&key) {
            return value;
        }
        let facts = instruction.reads().map(|value| state.facts[value.index()]);
        let (depth, all_uniform) = facts.fold((state.floor, true), |(depth, uniform), facts| {
            (facts.depth.max(depth), uniform && facts.is_uniform)
        });
        let is_uniform = match op {
            MachineOp::Load(transfer) => transfer.stride == 0,
            MachineOp::Zip { .. } | MachineOp::Unzip { .. } | MachineOp::JoinHalves => {
                all_uniform && arguments[0] == arguments[1]
            }
            _ => all_uniform || ty == MachineType::ADDRESS,
        };
        let facts = Facts { depth, is_uniform, source: Some(instruction) };
        instruction.result = state.define(Provenance::Computed, ty, facts);
        state.scopes[depth].code.push(instruction);
        state.scopes[depth].learned.push(key);
        state.known.insert(key, instruction.result);
        instruction.result
    }

    /// A new value, set by an instruction that stays where it is.
    pub(super) fn here(
        &self,
        op: MachineOp,
        ty: MachineType,
        arguments: &[MachineValue],
        is_uniform: bool,
    ) -> MachineValue {
        let origin =
            if op == MachineOp::Assign { Provenance::Variable } else { Provenance::Computed };
        let mut state = self.state.borrow_mut();
        let facts = Facts { depth: state.depth(), is_uniform, source: None };
        let result = state.define(origin, ty, facts);
        drop(state);
        self.push(Instruction::new(op, ty, result, arguments));
        result
    }

    pub(super) fn push(&self, instruction: Instruction) {
        let mut state = self.state.borrow_mut();
        let depth = state.depth();
        state.scopes[depth].code.push(instruction);
    }

    fn control(&self, op: MachineOp, arguments: &[MachineValue]) {
        self.push(Instruction::new(op, MachineType::ADDRESS, MachineValue::NONE, arguments));
    }

    pub(super) fn callout(&self, callout: Callout) -> u32 {
        let state = &mut *self.state.borrow_mut();
        *state.callouts.entry(Arc::new(callout)).or_insert_with_key(|callout| {
            state.function.callouts.push(Arc::clone(callout));
            state.function.callouts.len() as u32 - 1
        })
    }

    pub(super) fn extent(&self, extent: &StoreExtent) -> u32 {
        let extents = &mut self.state.borrow_mut().function.extents;
        extents.push(extent.clone());
        extents.len() as u32 - 1
    }

    /// The base, the index and the rest of an access to `count` lanes, in the ranges that
    /// instructions allow. All its lanes must lie within a gigabyte.
    pub(super) fn transfer(
        &self,
        memory: Memory,
        count: usize,
    ) -> (MachineValue, MachineValue, LaneTransfer) {
        let Memory { mut base, mut offset, .. } = memory;
        if offset.abs() >= 1 << 30 {
            base = self.sum(base, self.number(std::mem::take(&mut offset)));
        }
        let (index, scale) = match memory.index {
            None => (MachineValue::NONE, 1),
            Some((index, scale @ (1 | 2 | 4 | 8))) => (index, scale as u8),
            Some((index, scale)) => (self.scale(index, scale), 1),
        };
        let transfer = LaneTransfer {
            storage: memory.storage,
            count: count as u8,
            scale,
            offset: offset as i32,
            stride: memory.stride as i32,
        };
        (base, index, transfer)
    }
}

/// Addresses.
impl FunctionBuilder {
    pub(crate) fn number(&self, number: i64) -> MachineValue {
        self.ambient(Provenance::Constant(number as u64), Class::Address)
    }

    pub(crate) fn base(&self, index: u32) -> MachineValue {
        self.ambient(Provenance::Base(index), Class::Address)
    }

    pub(crate) fn workspace(&self) -> MachineValue {
        self.ambient(Provenance::Workspace, Class::Address)
    }

    pub(crate) fn parameter(&self, parameter: RunParameter) -> MachineValue {
        self.compute(MachineOp::Parameter(parameter), MachineType::ADDRESS, &[])
    }

    /// The number that an address is known to be.
    pub(crate) fn known_number(&self, value: MachineValue) -> Option<i64> {
        self.constant_bits(value).map(|bits| bits as i64)
    }

    /// How many loops lie around a value's definition.
    pub(crate) fn depth_of(&self, value: MachineValue) -> usize {
        self.state.borrow().facts[value.index()].depth
    }

    pub(crate) fn sum(&self, a: MachineValue, b: MachineValue) -> MachineValue {
        match (self.known_number(a), self.known_number(b)) {
            (Some(a), Some(b)) => self.number(a.wrapping_add(b)),
            (Some(0), _) => b,
            (_, Some(0)) => a,
            (Some(_), None) => self.compute(MachineOp::Sum, MachineType::ADDRESS, &[b, a]),
            _ => self.compute(MachineOp::Sum, MachineType::ADDRESS, &[a, b]),
        }
    }

    pub(crate) fn scale(&self, a: MachineValue, factor: i64) -> MachineValue {
        match self.known_number(a) {
            Some(a) => self.number(a.wrapping_mul(factor)),
            None if factor == 1 => a,
            None => self.compute(MachineOp::Scale(factor), MachineType::ADDRESS, &[a]),
        }
    }

    /// The quotient and the remainder of an address that is not negative.
    pub(crate) fn divide(&self, a: MachineValue, divisor: usize) -> (MachineValue, MachineValue) {
        if divisor == 1 {
            return (a, self.number(0));
        }
        let quotient =
            self.compute(MachineOp::Quotient(divisor as u64), MachineType::ADDRESS, &[a]);
        (quotient, self.sum(a, self.scale(quotient, -(divisor as i64))))
    }

    pub(crate) fn least(&self, a: MachineValue, b: MachineValue) -> MachineValue {
        self.compute(MachineOp::Least, MachineType::ADDRESS, &[a, b])
    }
}

/// Control flow.
impl FunctionBuilder {
    /// Runs `body` for `start`, `start + step` and so on below `end`, which must be above `start`.
    pub(crate) fn repeat(
        &self,
        [start, end]: [MachineValue; 2],
        step: usize,
        body: impl FnOnce(MachineValue),
    ) {
        let counter = self.here(MachineOp::Assign, MachineType::ADDRESS, &[start], true);
        let top = self.label();
        self.scope(|| {
            self.state.borrow_mut().facts[counter.index()].depth += 1;
            self.control(MachineOp::Label(top), &[]);
            body(counter);
            let next = self.sum(counter, self.number(step as i64));
            self.push(Instruction::new(MachineOp::Assign, MachineType::ADDRESS, counter, &[next]));
            self.control(MachineOp::Branch(Condition::Less, top), &[counter, end]);
        });
    }

    /// Builds `body` for each of `0..count`, mixing the instructions of each two. No two may touch
    /// the same memory, unless both only read it.
    pub(crate) fn side_by_side(&self, count: usize, mut body: impl FnMut(usize)) {
        let length = || self.state.borrow().scopes.last().map_or(0, |scope| scope.code.len());
        for first in (0..count).step_by(2) {
            let start = length();
            body(first);
            if first + 1 == count {
                return;
            }
            let middle = length();
            body(first + 1);
            let state = &mut *self.state.borrow_mut();
            let depth = state.depth();
            let code = &mut state.scopes[depth].code;
            let both = code.split_off(start);
            let (one, other) = both.split_at(middle - start);
            interleave(code, one, other);
        }
    }

    pub(crate) fn when_equal(&self, pair: [MachineValue; 2], body: impl FnOnce()) {
        let end = self.label();
        self.scope(|| {
            self.control(MachineOp::Branch(Condition::NotEqual, end), &pair);
            body();
            self.control(MachineOp::Label(end), &[]);
        });
    }

    /// Runs `body` unless `condition` is zero. None of its work is done ahead of that test.
    fn rarely(&self, condition: MachineValue, body: impl FnOnce()) {
        if self.known_number(condition) == Some(0) {
            return;
        }
        let end = self.label();
        self.scope(|| {
            self.control(MachineOp::Branch(Condition::Equal, end), &[condition, self.number(0)]);
            let depth = self.state.borrow().depth();
            let outer_floor = std::mem::replace(&mut self.state.borrow_mut().floor, depth);
            body();
            self.state.borrow_mut().floor = outer_floor;
            self.control(MachineOp::Label(end), &[]);
        });
    }

    fn scope(&self, body: impl FnOnce()) {
        self.state.borrow_mut().scopes.push(CodeScope::default());
        body();
        let state = &mut *self.state.borrow_mut();
        let depth = state.depth();
        state.forget(depth);
        let mut code = state.scopes.swap_remove(depth).code;
        state.scopes[depth - 1].code.append(&mut code);
    }

    pub(crate) fn label(&self) -> Label {
        self.state.borrow_mut().function.label()
    }

    /// Puts a label outside all loops. No earlier value may be used after it.
    pub(crate) fn place(&self, label: Label) {
        self.state.borrow_mut().forget(0);
        self.control(MachineOp::Label(label), &[]);
    }

    pub(crate) fn jump(&self, to: Label) {
        self.control(MachineOp::Jump(to), &[]);
    }

    pub(crate) fn branch(&self, condition: Condition, of: [MachineValue; 2], to: Label) {
        self.control(MachineOp::Branch(condition, to), &of);
    }

    /// Gives way to more urgent executions, and leaves the function if this one should stop.
    pub(crate) fn pause(&self) {
        let ty = MachineType { class: Class::Narrow, lanes: 2 };
        let callout = Callout { function: None, ty, count: 1, operands: 1, is_guarded: false };
        let unused = self.ambient(Provenance::Constant(0), ty.class);
        let stops = self.here(MachineOp::Call(self.callout(callout)), ty, &[unused], true);
        self.rarely(self.compute(MachineOp::Lane(ty, 0), MachineType::ADDRESS, &[stops]), || {
            self.leave(0)
        });
    }

    /// Says that nothing reads what some bytes now hold.
    pub(crate) fn discard(&self, extent: &StoreExtent) {
        self.control(MachineOp::Discard(self.extent(extent)), &[]);
    }

    pub(crate) fn leave(&self, number: usize) {
        self.control(MachineOp::Return(number as u32), &[]);
    }

    /// Takes from the budget, and leaves with `number` once it is used up.
    pub(crate) fn spend(&self, cost_ns: u64, number: usize) {
        let cost_ns = cost_ns.clamp(1, 1 << 30) as u32;
        self.control(MachineOp::Spend { cost_ns, number: number as u32 }, &[]);
    }
}
