//! A nest's loads and stores.

use hlostream_compile::nest::{Access, Offset, Output};
use hlostream_ir::tensor::ElementType;

use super::point::{NestGenerator, Point, Sum};
use super::scalar::{Number, decode, encode, kind_of};
use crate::machine::{LaneKind, Lanes, Memory, Storage, StoreExtent};

/// Where the imaginary parts are.
fn second_part(memory: Memory) -> Memory {
    Memory { offset: memory.offset + memory.storage.size_bytes() as i64, ..memory }
}

impl<'a> NestGenerator<'a> {
    fn clamped(&self, Offset { term, most }: Offset, point: &Point<'a>) -> Lanes<'a> {
        point.value(term).real.int_min(most as i64, false)
    }

    /// Where an access is, with its offset as one lane has it, or without its offset.
    pub(super) fn memory(
        &self,
        access: &Access,
        point: &Point<'a>,
        offset_lane: Option<usize>,
    ) -> Memory {
        let builder = self.builder;
        let Sum { mut constant, mut parts } = self.locate(&access.position, point);
        for shift in &access.shifts {
            let mut index = self.bases.load_integer(builder, shift.index, shift.element);
            if i32::try_from(shift.most).is_err() {
                index = index.widen(shift.element.is_signed());
            }
            if shift.element.is_signed() {
                index = index.int_max(0, true);
            }
            parts.push((index.int_min(shift.most as i64, false).lane(0), shift.stride as i64));
        }
        if let Some((offset, lane)) = access.offset.zip(offset_lane) {
            let value = self.clamped(offset, point).lane(lane);
            match builder.known_number(value) {
                Some(number) => constant += number,
                None => parts.push((value, 1)),
            }
        }

        let bytes = access.element.size_bytes() as i64;
        parts.iter_mut().for_each(|(_, factor)| *factor *= bytes);
        parts.sort_by_key(|&(value, _)| builder.depth_of(value));
        let start = self.bases.memory(builder, access.place, access.element);
        Memory {
            index: parts.pop(),
            base: self.add_up(start.base, &mut parts),
            offset: start.offset + constant * bytes,
            stride: self.lane_stride(&access.position) * bytes,
            is_changing: self.nest.stores.iter().any(|store| store.access.place == access.place),
            ..start
        }
    }

    pub(super) fn load(&self, access: &Access, point: &Point<'a>) -> Number<'a> {
        if let Some(column) = self.load_column(access, point) {
            return column;
        }
        let builder = self.builder;
        let element = access.element;
        let kind = kind_of(element).int();
        let scattered = access
            .offset
            .filter(|offset| point.active > 1 && self.varies_across_lanes(offset.term));
        let mut memory = self.memory(access, point, scattered.is_none().then_some(0));

        let gathered = scattered.map(|offset| {
            if let Some(index) = memory.index.take() {
                memory.base = self.add_up(memory.base, &mut [index]);
            }
            let mut indices = self.clamped(offset, point).narrow();
            if let stride @ (..=-1 | 1..) = self.lane_stride(&access.position) {
                // The lanes that do not matter must stay in bounds too.
                let lanes = builder.ramp(LaneKind::I32, 1).int_min(point.active as i64 - 1, true);
                indices = indices + lanes * stride;
            }
            let scale = element.size_bytes().min(8);
            (indices * (element.size_bytes() / scale) as i64, scale)
        });
        let Some((indices, scale)) = gathered else {
            return self.load_adjacent(element, memory);
        };

        let part = |memory| decode(builder.gather(kind, memory, indices, scale), element.real());
        Number {
            real: part(memory),
            imaginary: element.is_complex().then(|| part(second_part(memory))),
        }
    }

    /// Loads lanes that lie at equal distances.
    fn load_adjacent(&self, element: ElementType, memory: Memory) -> Number<'a> {
        let kind = kind_of(element);
        if element.is_complex() {
            let [real, imaginary] = self.builder.load_pairs(kind, memory);
            return Number { real, imaginary: Some(imaginary) };
        }
        match self.as_halves(element, memory) {
            Some(halves) => self.builder.load(kind, halves).into(),
            None => decode(self.builder.load(kind.int(), memory), element).into(),
        }
    }

    /// The same memory, if it has `f16`s that the transfer itself can convert.
    fn as_halves(&self, element: ElementType, memory: Memory) -> Option<Memory> {
        let is_run = memory.stride == 2 && self.builder.is_full(LaneKind::F32);
        (element == ElementType::F16 && is_run)
            .then_some(Memory { storage: Storage::Half, ..memory })
    }

    /// The bytes that a store may change.
    pub(super) fn extent(&self, access: &Access) -> StoreExtent {
        let byte = |position: i128| {
            access.place.offset_bytes + position as usize * access.element.size_bytes()
        };
        let [first, last] = self.nest.reach(access);
        StoreExtent {
            base: self.bases.index(access.place.base),
            bytes: byte(first)..byte(last + 1),
        }
    }

    pub(super) fn store(&self, store: &Output, point: &Point<'a>) {
        if point.is_packed {
            return self.store_packed(store, point);
        }
        let Output { term, access, guard, .. } = store;
        let bits = point.value(*term).map(|part| encode(part, access.element.real()));
        let guard_at = |lane| guard.map(|guard| point.value(guard).real.lane(lane));
        let extent = self.extent(access);

        let mut conditions = guard.iter().copied().chain(access.offset.map(|offset| offset.term));
        if !conditions.any(|term| self.varies_across_lanes(term)) {
            let to = self.memory(access, point, Some(0));
            if let Some(halves) = self.as_halves(access.element, to) {
                return point.value(*term).real.store(halves, guard_at(0), &extent);
            }
            return match bits.imaginary {
                Some(imaginary) => bits.real.store_pairs(imaginary, to, guard_at(0), &extent),
                None => bits.real.store(to, guard_at(0), &extent),
            };
        }
        for lane in 0..point.active {
            let mut to = self.memory(access, point, Some(lane));
            to.offset += lane as i64 * to.stride;
            bits.real.store_lane(lane, to, guard_at(lane), &extent);
            if let Some(imaginary) = bits.imaginary {
                imaginary.store_lane(lane, second_part(to), guard_at(lane), &extent);
            }
        }
    }
}
