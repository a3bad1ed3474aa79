//! Loads and stores. None touches a byte before its first lane or after its last.

use super::emitter::NeonEmitter;
use super::encode::{ADD, LoadOrStore};
use super::registers::{ADDRESS, FIRST};
use super::vector::{NARROW_TO_HALVES, WIDEN_HALVES, narrowing, widening};
use crate::machine::allocate::Location;
use crate::machine::assemble::CodeWriter;
use crate::machine::function::{LaneTransfer, Storage};
use crate::machine::types::{Class, MachineType};

const LOAD_TO_ALL_LANES: u32 = 0x4d40_c000;
const LOAD_LANE: u32 = 0x0d40_0000;
const STORE_LANE: u32 = 0x0d00_0000;

/// The bits that choose the element of `bytes` that starts at `first_byte` of a register.
fn element(bytes: usize, first_byte: usize) -> u32 {
    let size = match bytes {
        1 => 0,
        2 => 0x4000,
        4 => 0x8000,
        _ => 0x8400,
    };
    size | (first_byte as u32 >> 3) << 30 | (first_byte as u32 & 7) << 10
}

/// The bytes of a transfer, if one plain load or store can move them.
fn whole_run(transfer: LaneTransfer) -> Option<usize> {
    let bytes = transfer.storage.size_bytes();
    let is_run = transfer.stride == bytes as i32 && matches!(transfer.count, 2 | 4);
    is_run.then_some(bytes * usize::from(transfer.count))
}

impl NeonEmitter<'_> {
    /// The register that has `base + index * scale`.
    fn indexed(&mut self, transfer: LaneTransfer, base: Location, index: Location) -> u8 {
        if index == Location::None {
            return base.register();
        }
        self.writer
            .put(ADD | transfer.scale.ilog2() << 10, [ADDRESS, base.register(), index.register()]);
        ADDRESS
    }

    /// From bytes or words that lie side by side, to narrow lanes.
    fn extend(&mut self, vector: u8, storage: Storage) {
        if storage == Storage::Half {
            return self.writer.put(WIDEN_HALVES, [vector, vector]);
        }
        let signed = matches!(storage, Storage::I8 | Storage::I16);
        for bytes in [1, 2].into_iter().filter(|&bytes| bytes >= storage.size_bytes()) {
            self.writer.put(widening(bytes, signed), [vector, vector]);
        }
    }

    /// The first element goes to all lanes, and the others to their own.
    fn load_element(&mut self, to: u8, bytes: usize, lane: usize, base: u8, offset: i64) {
        let opcode = match lane {
            0 => LOAD_TO_ALL_LANES | bytes.ilog2() << 10,
            _ => LOAD_LANE | element(bytes, lane * bytes),
        };
        self.writer.put_at(opcode, to, base, offset);
    }

    pub(super) fn load_lanes(&mut self, to: u8, transfer: LaneTransfer, at: [Location; 4]) {
        let base = self.indexed(transfer, at[0], at[1]);
        let offset = i64::from(transfer.offset);
        if let Some(bytes) = whole_run(transfer) {
            self.writer.access(LoadOrStore::load(bytes), to, base, offset);
        } else {
            for lane in 0..transfer.count {
                let offset = offset + i64::from(lane) * i64::from(transfer.stride);
                self.load_element(to, transfer.storage.size_bytes(), lane.into(), base, offset);
            }
        }
        self.extend(to, transfer.storage);
    }

    pub(super) fn gather(
        &mut self,
        ty: MachineType,
        to: u8,
        transfer: LaneTransfer,
        at: [Location; 4],
    ) {
        for lane in 0..ty.lanes {
            self.lane_to_address(Class::Narrow, ADDRESS, at[1].register(), lane);
            let base = self.indexed(transfer, at[0], Location::Register(ADDRESS));
            self.load_element(
                FIRST,
                transfer.storage.size_bytes(),
                lane.into(),
                base,
                transfer.offset.into(),
            );
        }
        self.extend(FIRST, transfer.storage);
        self.move_vector(to, FIRST);
    }

    pub(super) fn store_lanes(
        &mut self,
        ty: MachineType,
        transfer: LaneTransfer,
        first: u8,
        at: [Location; 4],
    ) {
        let skip = self.writer.mark();
        if at[3] != Location::None {
            self.jump_if_zero(at[3].register(), skip);
        }
        let base = self.indexed(transfer, at[0], at[1]);
        let offset = i64::from(transfer.offset);
        let mut vector = at[2].register();
        let bytes = transfer.storage.size_bytes();
        if let Some(run_bytes) = whole_run(transfer) {
            for narrower in [2, 1].into_iter().filter(|&narrower| narrower >= bytes) {
                let is_half = transfer.storage == Storage::Half;
                let opcode = if is_half { NARROW_TO_HALVES } else { narrowing(narrower) };
                self.writer.put(opcode, [FIRST, vector]);
                vector = FIRST;
            }
            self.writer.access(LoadOrStore::store(run_bytes), vector, base, offset);
        } else {
            for lane in 0..transfer.count {
                let opcode =
                    STORE_LANE | element(bytes, usize::from(first + lane) * ty.lane_bytes());
                let offset = offset + i64::from(lane) * i64::from(transfer.stride);
                self.writer.put_at(opcode, vector, base, offset);
            }
        }
        self.writer.place(skip);
    }
}
