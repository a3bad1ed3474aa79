//! Gives values their registers, in one pass, and drives an [`Assembler`].
//!
//! Between labels, the value that is needed last gives up its register first. Across a label
//! everything is in the workspace, except in an innermost loop: there the variables and the most
//! used of the values from outside keep their registers for the whole loop.

use rustc_hash::FxHashMap;

use super::function::{Instruction, Label, MachineFunction, MachineOp, MachineValue, Provenance};
use super::lifetimes::{Lifetime, LoopSpan, innermost, lifetimes, loops};
use super::types::{Class, MachineType};

/// Where an instruction finds an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    None,
    Register(u8),
    /// At this offset in the workspace.
    Spilled(u32),
    Ambient(Provenance, Class),
}

impl Location {
    /// Of an argument that [`Assembler::takes_any`] has refused to take from elsewhere.
    pub(super) fn register(self) -> u8 {
        match self {
            Self::Register(number) => number,
            other => unreachable!("{other:?} is not a register"),
        }
    }
}

/// A set of registers for addresses, and one for vectors, as bits.
pub(super) type Registers = [u32; 2];

pub(super) trait Assembler {
    /// The register that always holds the workspace's address.
    const WORKSPACE: u8;

    /// Those that values may have.
    fn free(&self) -> Registers;

    /// Those of its bank in which a value of this type is used at no extra cost. The rest of the
    /// free ones are a second choice.
    fn suited(&self, ty: MachineType) -> u32 {
        self.free()[bank(ty)]
    }

    /// Whether an instruction can have this argument outside a register.
    fn takes_any(instruction: &Instruction, position: usize) -> bool;

    /// The result's register may be that of any argument. `busy` must survive the instruction.
    fn emit(&mut self, instruction: &Instruction, result: u8, from: [Location; 4], busy: Registers);

    fn load(&mut self, ty: MachineType, register: u8, from: Location);

    fn spill(&mut self, ty: MachineType, offset: u32, register: u8);
}

/// The most that one instruction needs.
const WORKING_REGISTERS: u32 = 5;

fn bank(ty: MachineType) -> usize {
    usize::from(ty.class != Class::Address)
}

pub(super) fn members(mut set: u32) -> impl Iterator<Item = u8> + Clone {
    std::iter::from_fn(move || {
        let register = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(register)
    })
}

#[derive(Clone, Copy, Default)]
struct Whereabouts {
    register: Option<u8>,
    offset: Option<u32>,
    /// Whether the register alone has the value.
    is_unsaved: bool,
    next_use: u32,
}

struct RegisterAllocator<'a, A> {
    function: &'a MachineFunction,
    assembler: &'a mut A,
    lifetimes: Vec<Lifetime>,
    values: Vec<Whereabouts>,
    holders: [[MachineValue; 32]; 2],
    busy: Registers,
    pinned: Registers,
    free_offsets: Vec<u32>,
    slot_bytes: usize,
    workspace_bytes: usize,
}

/// Emits a function that spills from `first_offset` on, and gives the workspace that it needs.
pub(super) fn allocate<A: Assembler>(
    function: &MachineFunction,
    entries: &[Label],
    assembler: &mut A,
    first_offset: usize,
    slot_bytes: usize,
) -> usize {
    let loops = loops(function);
    let mut allocator = RegisterAllocator {
        function,
        assembler,
        lifetimes: lifetimes(function, &loops),
        values: vec![Whereabouts::default(); function.values.len()],
        holders: [[MachineValue::NONE; 32]; 2],
        busy: [0; 2],
        pinned: [0; 2],
        free_offsets: Vec::new(),
        slot_bytes,
        workspace_bytes: first_offset,
    };

    let mut closed = closed_loops(function, entries, &loops).into_iter().peekable();
    let mut ending: Vec<Vec<MachineValue>> = Vec::new();
    ending.resize_with(function.code.len(), Vec::new);
    for (value, lifetime) in (0..).map(MachineValue).zip(&allocator.lifetimes) {
        let is_silent = |last: &Instruction| last.target().is_some();
        if function.is_kept(value) && function.code.get(lifetime.last).is_some_and(is_silent) {
            ending[lifetime.last].push(value);
        }
    }

    for (at, next_uses) in next_uses(function).into_iter().enumerate() {
        let around = closed.peek().copied();
        if let Some(entered) = around.filter(|each| each.top == at) {
            allocator.pin(entered);
        }
        allocator.instruction(at, next_uses, around);
        if closed.next_if(|each| each.end == at).is_some() {
            allocator.pinned = [0; 2];
        }
        ending[at].iter().for_each(|&value| allocator.release(value));
    }
    allocator.workspace_bytes
}

/// The innermost loops that are only entered from the instruction above them.
fn closed_loops(
    function: &MachineFunction,
    entries: &[Label],
    loops: &[LoopSpan],
) -> Vec<LoopSpan> {
    let mut sources = vec![(usize::MAX, 0); function.label_count];
    entries.iter().for_each(|label| sources[label.0 as usize] = (0, usize::MAX));
    for (at, instruction) in function.code.iter().enumerate() {
        if let Some(label) = instruction.target() {
            let (first, last) = &mut sources[label.0 as usize];
            *first = at.min(*first);
            *last = at.max(*last);
        }
    }
    let is_closed = |each: &LoopSpan| {
        function.code[each.top..each.end].iter().all(|instruction| match instruction.op {
            MachineOp::Label(label) => {
                let (first, last) = sources[label.0 as usize];
                first > each.top && last <= each.end
            }
            _ => true,
        })
    };
    innermost(loops).filter(is_closed).collect()
}

/// For each instruction, when its arguments and then its result are next read.
fn next_uses(function: &MachineFunction) -> Vec<[u32; 5]> {
    let mut next = vec![u32::MAX; function.values.len()];
    let mut all = vec![[u32::MAX; 5]; function.code.len()];
    for (at, instruction) in function.code.iter().enumerate().rev() {
        let values = instruction.arguments.into_iter().chain([instruction.result]);
        for (position, value) in values.enumerate().filter(|(_, value)| value.is_some()) {
            all[at][position] = next[value.index()];
        }
        instruction.reads().for_each(|value| next[value.index()] = at as u32);
    }
    all
}

impl<A: Assembler> RegisterAllocator<'_, A> {
    fn ty(&self, value: MachineValue) -> MachineType {
        self.function.values[value.index()].ty
    }

    fn location(&self, value: MachineValue) -> Location {
        let Whereabouts { register, offset, .. } = self.values[value.index()];
        match (register, offset, self.function.origin(value)) {
            (Some(register), ..) => Location::Register(register),
            (_, Some(offset), _) => Location::Spilled(offset),
            (.., Provenance::Workspace) => Location::Register(A::WORKSPACE),
            (.., origin) => Location::Ambient(origin, self.ty(value).class),
        }
    }

    fn save(&mut self, value: MachineValue) {
        let Whereabouts { register: Some(register), is_unsaved: true, offset, .. } =
            self.values[value.index()]
        else {
            return;
        };
        let offset = offset.or_else(|| self.free_offsets.pop()).unwrap_or_else(|| {
            self.workspace_bytes += self.slot_bytes;
            (self.workspace_bytes - self.slot_bytes) as u32
        });
        self.values[value.index()].offset = Some(offset);
        self.values[value.index()].is_unsaved = false;
        self.assembler.spill(self.ty(value), offset, register);
    }

    fn vacate(&mut self, value: MachineValue) {
        if let Some(register) = self.values[value.index()].register.take() {
            self.busy[bank(self.ty(value))] &= !(1 << register);
        }
    }

    fn release(&mut self, value: MachineValue) {
        self.vacate(value);
        self.free_offsets.extend(self.values[value.index()].offset.take());
    }

    fn is_pinned(&self, value: MachineValue) -> bool {
        let register = self.values[value.index()].register;
        register.is_some_and(|register| self.pinned[bank(self.ty(value))] >> register & 1 == 1)
    }

    /// The values that some registers hold.
    fn held_in(&self, registers: Registers) -> impl Iterator<Item = MachineValue> + use<A> {
        let holders = self.holders;
        let of_bank = move |bank: usize| {
            members(registers[bank]).map(move |register| holders[bank][usize::from(register)])
        };
        (0..2).flat_map(of_bank)
    }

    fn unpinned(&self) -> Registers {
        [0, 1].map(|bank| self.busy[bank] & !self.pinned[bank])
    }

    /// Gives a value a register that is none of `locked`, and one of `preferred` if that is free.
    fn take_register(
        &mut self,
        value: MachineValue,
        locked: Registers,
        preferred: Option<u8>,
    ) -> u8 {
        let bank = bank(self.ty(value));
        let free = self.assembler.free()[bank] & !self.busy[bank];
        let suited = free & self.assembler.suited(self.ty(value));
        let preferred = preferred.filter(|&register| suited >> register & 1 == 1);
        // From the top, which leaves the low ones to the values that only they suit.
        let first_free = || members(suited).last().or_else(|| members(free).next());
        let register = preferred.or_else(first_free).unwrap_or_else(|| {
            let holder = |register: u8| self.holders[bank][usize::from(register)];
            let candidates = members(self.unpinned()[bank] & !locked[bank]);
            let register = candidates
                .max_by_key(|&register| self.values[holder(register).index()].next_use)
                .expect("some registers are never pinned");
            let evicted = holder(register);
            self.save(evicted);
            self.vacate(evicted);
            register
        });
        self.busy[bank] |= 1 << register;
        self.holders[bank][usize::from(register)] = value;
        self.values[value.index()].register = Some(register);
        register
    }

    /// The register of a value, which is loaded if need be.
    fn fetch(&mut self, value: MachineValue, locked: Registers) -> u8 {
        let from = self.location(value);
        if let Location::Register(register) = from {
            return register;
        }
        let register = self.take_register(value, locked, None);
        self.assembler.load(self.ty(value), register, from);
        register
    }

    fn instruction(&mut self, at: usize, next_uses: [u32; 5], around: Option<LoopSpan>) {
        let instruction = &self.function.code[at];
        let from = self.arguments(instruction);
        if matches!(instruction.op, MachineOp::Label(_)) || instruction.target().is_some() {
            self.save_for_fork(at, around);
        }
        for (&value, next_use) in instruction.arguments.iter().zip(next_uses) {
            if value.is_some() {
                self.values[value.index()].next_use = next_use;
            }
        }

        let is_last = |value: &MachineValue| self.lifetimes[value.index()].last == at;
        let dying: smallvec::SmallVec<[MachineValue; 4]> = (instruction.reads().filter(is_last))
            .filter(|&value| value != instruction.result && !self.is_pinned(value))
            .collect();
        let mut preferred = None;
        for &value in &dying {
            if bank(self.ty(value)) == bank(instruction.ty) {
                preferred = self.values[value.index()].register.or(preferred);
            }
            self.vacate(value);
        }

        let result = instruction.result;
        let mut register = 0;
        let mut survivors = self.busy;
        if result.is_some() {
            let own = self.values[result.index()].register;
            let locked = self.registers_of(instruction);
            register = own.unwrap_or_else(|| self.take_register(result, locked, preferred));
            self.values[result.index()].is_unsaved = true;
            self.values[result.index()].next_use = next_uses[4];
            survivors[bank(instruction.ty)] &= !(1 << register);
        }

        match instruction.op {
            MachineOp::Copy | MachineOp::Assign => {
                self.assembler.load(instruction.ty, register, from[0])
            }
            _ => self.assembler.emit(instruction, register, from, survivors),
        }

        // Only now, since making room for the result may spill another value.
        dying.into_iter().for_each(|value| self.release(value));
        if result.is_some() && self.lifetimes[result.index()].last == at && !self.is_pinned(result)
        {
            self.release(result);
        }
    }

    /// The registers that an instruction's arguments are in.
    fn registers_of(&self, instruction: &Instruction) -> Registers {
        let mut registers = [0; 2];
        for value in instruction.reads() {
            if let Some(register) = self.values[value.index()].register {
                registers[bank(self.ty(value))] |= 1 << register;
            }
        }
        registers
    }

    fn arguments(&mut self, instruction: &Instruction) -> [Location; 4] {
        let moves = matches!(instruction.op, MachineOp::Copy | MachineOp::Assign);
        for (position, &value) in instruction.arguments.iter().enumerate() {
            if value.is_some() && !moves && !A::takes_any(instruction, position) {
                self.fetch(value, self.registers_of(instruction));
            }
        }
        let location = |value: MachineValue| match value.is_some() {
            true => self.location(value),
            false => Location::None,
        };
        instruction.arguments.map(location)
    }

    /// Saves what the code after a label, or at the end of a jump, may need.
    fn save_for_fork(&mut self, at: usize, around: Option<LoopSpan>) {
        let instruction = &self.function.code[at];
        for value in self.held_in(self.unpinned()) {
            let lifetime = self.lifetimes[value.index()];
            // A variable whose life a jump back ends is still needed at that jump's target.
            if lifetime.last > at || self.function.origin(value) == Provenance::Variable {
                self.save(value);
            }
            if instruction.target().is_none() {
                self.vacate(value);
            }
        }
        let Some(around) = around.filter(|each| each.top < at && at < each.end) else { return };
        if instruction.target().is_some() {
            for value in self.held_in(self.pinned) {
                if self.lifetimes[value.index()].last > around.end {
                    let was_unsaved = self.values[value.index()].is_unsaved;
                    self.save(value);
                    self.values[value.index()].is_unsaved = was_unsaved;
                }
            }
        }
    }

    /// Before a closed loop: chooses the values that keep their registers through it.
    fn pin(&mut self, entered: LoopSpan) {
        let mut worth: FxHashMap<MachineValue, usize> = FxHashMap::default();
        let mut changes = vec![[0i32; 2]; entered.end - entered.top + 2];
        for at in entered.top..=entered.end {
            let instruction = &self.function.code[at];
            for (position, &value) in instruction.arguments.iter().enumerate() {
                if value.is_some() {
                    let gain = self.gain(value, entered, A::takes_any(instruction, position));
                    *worth.entry(value).or_default() += gain;
                }
            }
            let result = instruction.result;
            if result.is_some() && self.lifetimes[result.index()].first == at {
                let last = self.lifetimes[result.index()].last.min(entered.end);
                changes[at - entered.top][bank(instruction.ty)] += 1;
                changes[last - entered.top][bank(instruction.ty)] -= 1;
            }
        }

        let mut chosen: Vec<(MachineValue, usize)> =
            worth.into_iter().filter(|&(_, gain)| gain > 0).collect();
        chosen.sort_unstable_by_key(|&(value, gain)| (std::cmp::Reverse(gain), value.0));
        let pressure = [0, 1].map(|bank| {
            let running = changes.iter().scan(0, |live, change| {
                *live += change[bank];
                Some(*live)
            });
            running.max().unwrap_or(0) as u32
        });

        for (value, _) in chosen {
            let bank = bank(self.ty(value));
            let is_variable = self.function.origin(value) == Provenance::Variable;
            let kept_free = if is_variable { 0 } else { pressure[bank] + 1 };
            let least_free = WORKING_REGISTERS - u32::from(bank == 0);
            let usable = match is_variable {
                true => self.assembler.free()[bank],
                false => self.assembler.suited(self.ty(value)),
            };
            if (usable & !self.pinned[bank]).count_ones() > kept_free.max(least_free) {
                self.pinned[bank] |= 1 << self.fetch(value, [0; 2]);
                self.values[value.index()].is_unsaved |= is_variable;
            }
        }
    }

    /// What one use of a value in a loop gains from its being pinned.
    fn gain(&self, value: MachineValue, within: LoopSpan, can_be_anywhere: bool) -> usize {
        let is_from_outside = self.lifetimes[value.index()].first < within.top;
        match self.function.origin(value) {
            Provenance::Workspace => 0,
            Provenance::Variable if is_from_outside => 1000,
            Provenance::Variable | Provenance::Computed if !is_from_outside => 0,
            Provenance::Constant(_)
                if can_be_anywhere && self.ty(value).class == Class::Address =>
            {
                0
            }
            _ if can_be_anywhere => 1,
            _ => 3,
        }
    }
}
