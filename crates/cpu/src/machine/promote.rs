//! Keeps what small kernels pass to one another in registers.
//!
//! A load from a fixed place takes its value from the store before it. In a loop without branches
//! inside, it takes it from the turn before. A store goes only if nothing can read it, so memory is
//! up to date wherever the function returns.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::function::{
    Instruction, LaneTransfer, MachineFunction, MachineOp, MachineValue, Provenance, Storage,
    StoreExtent,
};
use super::lifetimes::{LoopSpan, innermost, loops};
use super::types::MachineType;

/// Looking through more would make this quadratic, and they would not stay in registers anyway.
const MOST_REMEMBERED: usize = 96;
/// Longer loops are not held up by the latency of one load.
const LONGEST_LOOP: usize = 400;

/// A vector at a fixed place.
#[derive(Clone, Copy, PartialEq)]
struct Cell {
    base: u32,
    transfer: LaneTransfer,
    ty: MachineType,
}

impl Cell {
    /// The cell that a load reads, or that a store is sure to write.
    fn of(function: &MachineFunction, instruction: &Instruction) -> Option<Self> {
        let (MachineOp::Load(transfer) | MachineOp::Store { transfer, first: 0, .. }) =
            instruction.op
        else {
            return None;
        };
        let [base, index, _, guard] = instruction.arguments;
        let Provenance::Base(base) = function.origin(base) else { return None };
        let is_exact = transfer.storage != Storage::Half;
        (is_exact && !index.is_some() && !guard.is_some()).then_some(Self {
            base,
            transfer,
            ty: instruction.ty,
        })
    }

    fn bytes(self) -> Range<usize> {
        let LaneTransfer { offset, stride, count, storage, .. } = self.transfer;
        let reach = i64::from(stride) * (i64::from(count) - 1);
        let first = i64::from(offset) + reach.min(0);
        first as usize..(first + reach.abs()) as usize + storage.size_bytes()
    }

    fn has_no_gaps(self) -> bool {
        self.bytes().len() == usize::from(self.transfer.count) * self.transfer.storage.size_bytes()
    }

    fn is_within(self, extent: &StoreExtent) -> bool {
        let bytes = self.bytes();
        self.base == extent.base
            && extent.bytes.start <= bytes.start
            && bytes.end <= extent.bytes.end
    }

    fn overlaps(self, extent: &StoreExtent) -> bool {
        let bytes = self.bytes();
        self.base == extent.base && bytes.start < extent.bytes.end && extent.bytes.start < bytes.end
    }
}

/// What a store may change.
fn changed(function: &MachineFunction, instruction: &Instruction) -> Option<StoreExtent> {
    let MachineOp::Store { extent, .. } = instruction.op else { return None };
    Some(match Cell::of(function, instruction) {
        Some(cell) => StoreExtent { base: cell.base, bytes: cell.bytes() },
        None => function.extents[extent as usize].clone(),
    })
}

pub(super) fn promote(function: &mut MachineFunction) {
    forward(function);
    // Straight code runs once, and this would take longer than it saves.
    if function.code.iter().any(|instruction| matches!(instruction.op, MachineOp::Jump(_))) {
        share_computations(function);
    }
    function.remove_dead_code();
    remove_unread_stores(function);
    let old = std::mem::take(&mut function.code);
    function.code.clone_from(&old);
    let found: Vec<LoopSpan> = innermost(&loops(function)).collect();
    function.code.clear();
    let mut done = 0;
    for LoopSpan { top, end } in found {
        let is_label = |instruction: &Instruction| matches!(instruction.op, MachineOp::Label(_));
        let is_plain = matches!(old[end].op, MachineOp::Jump(_))
            && end - top <= LONGEST_LOOP
            && !old[top + 1..end].iter().any(is_label);
        if is_plain {
            // The old label stays before the first loads, for those who enter the loop.
            function.code.extend(&old[done..=top]);
            carry(function, &old[top + 1..end]);
            done = end + 1;
        }
    }
    function.code.extend(&old[done..]);
}

/// Replaces each load of a cell whose value is known.
fn forward(function: &mut MachineFunction) {
    let mut renamed: Vec<MachineValue> =
        (0..function.values.len() as u32).map(MachineValue).collect();
    let mut known: Vec<(Cell, MachineValue)> = Vec::new();
    for at in 0..function.code.len() {
        for argument in function.code[at].arguments.iter_mut().filter(|value| value.is_some()) {
            *argument = renamed[argument.index()];
        }
        let instruction = function.code[at];
        if matches!(instruction.op, MachineOp::Label(_)) {
            known.clear();
        }
        if let Some(extent) = changed(function, &instruction) {
            known.retain(|(cell, _)| !cell.overlaps(&extent));
        }
        let Some(cell) = Cell::of(function, &instruction) else { continue };
        if !instruction.result.is_some() {
            known.push((cell, instruction.arguments[2]));
        } else if let Some(&(_, value)) = known.iter().rfind(|(other, _)| *other == cell) {
            renamed[instruction.result.index()] = value;
        } else {
            known.push((cell, instruction.result));
        }
        if known.len() > MOST_REMEMBERED {
            known.drain(..MOST_REMEMBERED / 3);
        }
    }
}

/// Makes one of the computations that are equal now that their loads are one, such as the clamping
/// of an index in each kernel that uses it.
fn share_computations(function: &mut MachineFunction) {
    let mut renamed: Vec<MachineValue> =
        (0..function.values.len() as u32).map(MachineValue).collect();
    let mut known = FxHashMap::default();
    for at in 0..function.code.len() {
        for argument in function.code[at].arguments.iter_mut().filter(|value| value.is_some()) {
            *argument = renamed[argument.index()];
        }
        let instruction = function.code[at];
        let is_variable = |value| function.origin(value) == Provenance::Variable;
        match instruction.op {
            MachineOp::Label(_) => known = FxHashMap::default(),
            MachineOp::Load(_) | MachineOp::Gather(_) | MachineOp::Call(_) | MachineOp::Assign => {}
            _ if !instruction.result.is_some() || instruction.reads().any(is_variable) => {}
            _ => {
                let computation = Instruction { result: MachineValue::NONE, ..instruction };
                let first = known.entry(computation).or_insert(instruction.result);
                renamed[instruction.result.index()] = *first;
            }
        }
    }
}

/// Removes the stores that are discarded or overwritten before any load or jump could see them.
fn remove_unread_stores(function: &mut MachineFunction) {
    let mut code = std::mem::take(&mut function.code);
    let length = code.len();
    let mut unread: Vec<StoreExtent> = Vec::new();
    code.reverse();
    code.retain(|instruction| {
        let cell = Cell::of(function, instruction);
        if unread.len() > MOST_REMEMBERED {
            unread.drain(..MOST_REMEMBERED / 3);
        }
        match instruction.op {
            MachineOp::Discard(extent) => {
                unread.push(function.extents[extent as usize].clone());
                return false;
            }
            MachineOp::Store { .. } => {
                let Some(cell) = cell else { return true };
                if unread.iter().any(|extent| cell.is_within(extent)) {
                    return false;
                }
                let stored = StoreExtent { base: cell.base, bytes: cell.bytes() };
                unread.extend(cell.has_no_gaps().then_some(stored));
            }
            MachineOp::Load(_) | MachineOp::Gather(_) => {
                match (cell, function.origin(instruction.arguments[0])) {
                    (Some(cell), _) => unread.retain(|extent| !cell.overlaps(extent)),
                    (_, Provenance::Base(base)) => unread.retain(|extent| extent.base != base),
                    _ => unread.clear(),
                }
            }
            MachineOp::Label(_)
            | MachineOp::Jump(_)
            | MachineOp::Branch(..)
            | MachineOp::Return(_)
            | MachineOp::Spend { .. } => unread.clear(),
            _ => {}
        }
        true
    });
    code.reverse();
    function.code = code;
    if function.code.len() < length {
        function.remove_dead_code();
    }
}

/// Appends a loop over `body` in which the cells that go from turn to turn are variables.
fn carry(function: &mut MachineFunction, body: &[Instruction]) {
    let stores: Vec<(usize, StoreExtent)> = (body.iter().enumerate())
        .filter_map(|(at, instruction)| Some((at, changed(function, instruction)?)))
        .collect();
    let mut turn = Vec::with_capacity(body.len());
    let mut updates = Vec::new();
    for (at, &instruction) in body.iter().enumerate() {
        let loaded = Cell::of(function, &instruction).filter(|_| instruction.result.is_some());
        let Some(cell) = loaded else {
            turn.push(instruction);
            continue;
        };
        let mut writers = stores.iter().filter(|(_, extent)| cell.overlaps(extent));
        let Some(&(first, _)) = writers.next() else {
            function.code.push(instruction);
            continue;
        };
        let last = body[writers.next_back().map_or(first, |&(last, _)| last)];
        if first < at || Cell::of(function, &last) != Some(cell) {
            turn.push(instruction);
            continue;
        }
        let ty = instruction.ty;
        let initial = function.define(Provenance::Computed, ty);
        let variable = function.define(Provenance::Variable, ty);
        function.code.push(Instruction { result: initial, ..instruction });
        function.code.push(Instruction::new(MachineOp::Assign, ty, variable, &[initial]));
        turn.push(Instruction::new(MachineOp::Copy, ty, instruction.result, &[variable]));
        updates.push(Instruction::new(MachineOp::Assign, ty, variable, &[last.arguments[2]]));
    }

    let top = function.label();
    let control = |op| Instruction::new(op, MachineType::ADDRESS, MachineValue::NONE, &[]);
    function.code.push(control(MachineOp::Label(top)));
    function.code.extend(turn);
    function.code.extend(updates);
    function.code.push(control(MachineOp::Jump(top)));
}
