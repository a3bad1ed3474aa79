//! Loads and stores of vectors.

use super::{LaneKind, Lanes};
use crate::machine::builder::{FunctionBuilder, Memory};
use crate::machine::function::{
    Instruction, LaneTransfer, MachineOp, MachineValue, Storage, StoreExtent,
};

impl FunctionBuilder {
    /// The part of some memory that one half of a vector has.
    fn half_of(&self, memory: Memory, kind: LaneKind, half: usize) -> Memory {
        let skipped = half as i64 * i64::from(self.type_of(kind).lanes);
        Memory { offset: memory.offset + skipped * memory.stride, ..memory }
    }

    pub(crate) fn load(&self, kind: LaneKind, memory: Memory) -> Lanes<'_> {
        let ty = self.type_of(kind);
        self.by_halves(kind, |half| {
            // A half in which nothing matters repeats the first, since it must stay in bounds.
            let half = if self.active_in(kind, half) == 0 { 0 } else { half };
            let count = if memory.stride == 0 { 1 } else { self.active_in(kind, half) };
            let mut part = self.half_of(memory, kind, half);
            if count == 1 {
                part.stride = 0;
            }
            let (base, index, transfer) = self.transfer(part, count);
            match memory.is_changing {
                true => self.here(MachineOp::Load(transfer), ty, &[base, index], count == 1),
                false => self.compute(MachineOp::Load(transfer), ty, &[base, index]),
            }
        })
    }

    /// Whether every lane matters, in a vector of at least 128 bits.
    pub(crate) fn is_full(&self, kind: LaneKind) -> bool {
        self.width().active == self.width().lanes && self.type_of(kind).size_bytes() >= 16
    }

    /// Whether the vector is full, and not in halves.
    pub(crate) fn is_one_full_register(&self, kind: LaneKind) -> bool {
        self.is_full(kind) && !self.halves(kind)
    }

    /// Loads elements that have two parts each, as a vector for each part.
    pub(crate) fn load_pairs(&self, kind: LaneKind, memory: Memory) -> [Lanes<'_>; 2] {
        let size = memory.storage.size_bytes() as i64;
        if memory.stride != 2 * size || !self.is_full(kind) {
            return [0, size].map(|skipped| {
                self.load(kind, Memory { offset: memory.offset + skipped, ..memory })
            });
        }
        let runs = [0, 1].map(|run| {
            let offset = memory.offset + run * self.width().lanes as i64 * size;
            self.load(kind, Memory { offset, stride: size, ..memory })
        });
        [false, true].map(|odd| {
            self.by_halves(kind, |half| {
                let whole = runs.map(|run| run.halves[0]);
                let pair = if self.halves(kind) { runs[half].halves } else { whole };
                self.compute(MachineOp::Unzip { odd }, self.type_of(kind), &pair)
            })
        })
    }

    /// Loads each lane from `indices` times `scale` bytes past the memory's address, which has no
    /// index of its own. Every lane must be in bounds, and `scale` be 1, 2, 4 or 8.
    pub(crate) fn gather<'a>(
        &'a self,
        kind: LaneKind,
        memory: Memory,
        indices: Lanes<'a>,
        scale: usize,
    ) -> Lanes<'a> {
        let ty = self.type_of(kind);
        let (base, _, transfer) = self.transfer(memory, ty.lanes.into());
        let op = MachineOp::Gather(LaneTransfer { scale: scale as u8, ..transfer });
        self.by_halves(kind, |half| match memory.is_changing {
            true => self.here(op, ty, &[base, indices.half(half)], false),
            false => self.compute(op, ty, &[base, indices.half(half)]),
        })
    }
}

impl Lanes<'_> {
    /// Stores the lanes that matter, or just one if the stride is zero; but nothing if `guard` is
    /// given and is zero.
    pub(crate) fn store(self, to: Memory, guard: Option<MachineValue>, extent: &StoreExtent) {
        let builder = self.builder;
        if to.stride == 0 || builder.width().active == 1 {
            return self.store_lane(0, to, guard, extent);
        }
        let source =
            if to.storage == Storage::Half { self.before_rounding_to_half() } else { self };
        for half in 0..=usize::from(builder.halves(self.kind)) {
            let count = builder.active_in(self.kind, half);
            if count > 0 {
                let part = builder.half_of(to, self.kind, half);
                self.push_store((source.halves[half], 0), count, part, guard, extent);
            }
        }
    }

    pub(crate) fn store_lane(
        self,
        lane: usize,
        to: Memory,
        guard: Option<MachineValue>,
        extent: &StoreExtent,
    ) {
        // A stride of zero tells a later load of this place that it can have the whole vector.
        let stride = if self.is_uniform() { 0 } else { to.storage.size_bytes() as i64 };
        let lane = if self.is_uniform() { 0 } else { lane };
        self.push_store(self.find(lane), 1, Memory { stride, ..to }, guard, extent);
    }

    /// Stores this vector's lanes, each followed by that of `second`.
    pub(crate) fn store_pairs(
        self,
        second: Self,
        to: Memory,
        guard: Option<MachineValue>,
        extent: &StoreExtent,
    ) {
        let builder = self.builder;
        let ty = builder.type_of(self.kind);
        let size = to.storage.size_bytes() as i64;
        if to.stride != 2 * size || !builder.is_full(self.kind) {
            self.store(to, guard, extent);
            return second.store(Memory { offset: to.offset + size, ..to }, guard, extent);
        }
        let mut next = Memory { stride: size, ..to };
        for half in 0..=usize::from(builder.halves(self.kind)) {
            for upper in [false, true] {
                let pair = [self.halves[half], second.halves[half]];
                let zipped = builder.compute(MachineOp::Zip { upper }, ty, &pair);
                self.push_store((zipped, 0), ty.lanes.into(), next, guard, extent);
                next.offset += ty.size_bytes() as i64;
            }
        }
    }

    fn push_store(
        self,
        (value, first): (MachineValue, u8),
        count: usize,
        to: Memory,
        guard: Option<MachineValue>,
        extent: &StoreExtent,
    ) {
        let builder = self.builder;
        let guard = match guard.map(|guard| (guard, builder.known_number(guard))) {
            Some((_, Some(0))) => return,
            Some((guard, None)) => guard,
            _ => MachineValue::NONE,
        };
        let (base, index, transfer) = builder.transfer(to, count);
        let op = MachineOp::Store { transfer, first, extent: builder.extent(extent) };
        let ty = builder.type_of(self.kind);
        builder.push(Instruction::new(op, ty, MachineValue::NONE, &[base, index, value, guard]));
    }
}
