//! Loads and stores of 512 bits. Masks keep them within their lanes; lanes that lie far apart go
//! as two halves.

use iced_x86::Code::{self, *};

use super::{STAND_INS, ZMM};
use crate::machine::allocate::Location;
use crate::machine::function::{LaneTransfer, Storage};
use crate::machine::types::MachineType;
use crate::machine::x86::encode::{Masking, Size, X86Operand};
use crate::machine::x86::memory::{WIDEST_PICKED_STRIDE, address, broadcast};
use crate::machine::x86::{FIRST, SECOND, X86Emitter};

/// From elements that lie side by side, to lanes.
fn extension(storage: Storage) -> Code {
    match storage {
        Storage::I8 => EVEX_Vpmovsxbd_zmm_k1z_xmmm128,
        Storage::U8 => EVEX_Vpmovzxbd_zmm_k1z_xmmm128,
        Storage::I16 => EVEX_Vpmovsxwd_zmm_k1z_ymmm256,
        Storage::U16 => EVEX_Vpmovzxwd_zmm_k1z_ymmm256,
        Storage::Half => EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae,
        Storage::Bits32 => EVEX_Vmovups_zmm_k1z_zmmm512,
        Storage::Bits64 => EVEX_Vmovupd_zmm_k1z_zmmm512,
    }
}

fn half(ty: MachineType) -> MachineType {
    MachineType { lanes: ty.lanes / 2, ..ty }
}

/// The part of a transfer that each half has. The second may be empty.
fn halves(ty: MachineType, transfer: LaneTransfer) -> [LaneTransfer; 2] {
    let lanes = half(ty).lanes;
    let low = LaneTransfer { count: transfer.count.min(lanes), ..transfer };
    let offset = transfer.offset + transfer.stride * i32::from(lanes);
    [low, LaneTransfer { count: transfer.count - low.count, offset, ..transfer }]
}

impl X86Emitter<'_> {
    /// An instruction on the first `count` lanes.
    fn put_for_first(&mut self, ty: MachineType, count: u8, code: Code, operands: [X86Operand; 2]) {
        if count == ty.lanes {
            return self.writer.put(code, &operands);
        }
        self.set_mask((1 << count) - 1);
        let is_store = matches!(operands[0], X86Operand::Memory { .. });
        self.writer.put_masked(
            code,
            &operands,
            if is_store { Masking::Merge } else { Masking::Zero },
        );
    }

    pub(super) fn load_512(
        &mut self,
        ty: MachineType,
        to: u8,
        transfer: LaneTransfer,
        at: [Location; 4],
    ) {
        let from = address(transfer, at);
        let storage = transfer.storage;
        let bytes = storage.size_bytes() as i64;
        let stride = i64::from(transfer.stride);

        if transfer.count == 1 {
            return self.broadcast_512(storage, to, from);
        }
        if stride == bytes {
            return self.put_for_first(
                ty,
                transfer.count,
                extension(storage),
                [ZMM.register(to), from],
            );
        }
        if stride.abs() <= WIDEST_PICKED_STRIDE * bytes && stride % bytes == 0 {
            return self.pick_512(ty, to, transfer, from);
        }

        let [low, high] = halves(ty, transfer);
        self.load_lanes(half(ty), STAND_INS[0], low, at);
        let mut upper = STAND_INS[0];
        if high.count > 0 {
            upper = STAND_INS[1];
            self.load_lanes(half(ty), upper, high, at);
        }
        self.join_halves(to, [STAND_INS[0], upper]);
    }

    fn broadcast_512(&mut self, storage: Storage, to: u8, from: X86Operand) {
        let to = ZMM.register(to);
        match storage.size_bytes() {
            4 => self.writer.put(EVEX_Vbroadcastss_zmm_k1z_xmmm32, &[to, from]),
            8 => self.writer.put(EVEX_Vbroadcastsd_zmm_k1z_xmmm64, &[to, from]),
            bytes => {
                let size = if bytes == 1 { Size::Xmm } else { Size::Ymm };
                self.put(size, broadcast(bytes), &[size.register(FIRST), from]);
                self.writer.put(extension(storage), &[to, size.register(FIRST)]);
            }
        }
    }

    /// Loads lanes that are a few elements apart from the runs of elements that cover them.
    fn pick_512(&mut self, ty: MachineType, to: u8, transfer: LaneTransfer, from: X86Operand) {
        let bytes = transfer.storage.size_bytes() as i64;
        let step = i64::from(transfer.stride) / bytes;
        let lanes = i64::from(ty.lanes);
        let count = i64::from(transfer.count);
        let reach = step * (count - 1);
        let lowest = reach.min(0);
        let end = reach.max(0) + 1;
        let length = lanes.min(end - lowest);

        let permute = match ty.lane_bytes() {
            4 => EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32,
            _ => EVEX_Vpermpd_zmm_k1z_zmm_zmmm512b64,
        };
        for first in (lowest..end).step_by(lanes as usize) {
            let start = first.min(end - length);
            let position = |lane: i64| lane.min(count - 1) * step - start;
            let run = [ZMM.register(FIRST), from.moved(start * bytes)];
            self.put_for_first(ty, length as u8, extension(transfer.storage), run);
            let order = self.writer.constant(ty.lane_bytes(), |lane| position(lane as i64) as u64);
            self.move_vector(ZMM, SECOND, order);
            let operands = [to, SECOND, FIRST].map(|number| ZMM.register(number));
            if first == lowest {
                self.writer.put(permute, &operands);
                continue;
            }
            let inside = (0..lanes).filter(|&lane| (0..length).contains(&position(lane)));
            self.set_mask(inside.map(|lane| 1 << lane).sum());
            self.writer.put_masked(permute, &operands, Masking::Merge);
        }
    }

    pub(super) fn gather_512(
        &mut self,
        ty: MachineType,
        to: u8,
        transfer: LaneTransfer,
        at: [Location; 4],
    ) {
        let indices = self.indices_in_memory(ty, at[1]);
        let upper_indices = indices.moved(4 * i64::from(half(ty).lanes));
        self.gather(half(ty), STAND_INS[0], transfer, at[0], indices);
        self.gather(half(ty), STAND_INS[1], transfer, at[0], upper_indices);
        self.join_halves(to, [STAND_INS[0], STAND_INS[1]]);
    }

    pub(super) fn store_512(
        &mut self,
        ty: MachineType,
        transfer: LaneTransfer,
        first: u8,
        at: [Location; 4],
    ) {
        let to = address(transfer, at);
        let vector = at[2].register();
        let bytes = transfer.storage.size_bytes();

        if transfer.count == 1 {
            let lane = self.extract_group(ty, vector, first);
            return self.store_part(bytes, to, FIRST, usize::from(lane) * ty.lane_bytes() / bytes);
        }
        if transfer.storage == Storage::Half {
            let operands = [to, ZMM.register(vector), X86Operand::Byte(0)];
            return self.writer.put(EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, &operands);
        }
        if transfer.stride == bytes as i32 {
            let code = match bytes {
                1 => EVEX_Vpmovdb_xmmm128_k1z_zmm,
                2 => EVEX_Vpmovdw_ymmm256_k1z_zmm,
                4 => EVEX_Vmovups_zmmm512_k1z_zmm,
                _ => EVEX_Vmovupd_zmmm512_k1z_zmm,
            };
            return self.put_for_first(ty, transfer.count, code, [to, ZMM.register(vector)]);
        }

        for (which, part) in (0..).zip(halves(ty, transfer)).filter(|(_, part)| part.count > 0) {
            let operands =
                [Size::Ymm.register(STAND_INS[0]), ZMM.register(vector), X86Operand::Byte(which)];
            self.writer.put(EVEX_Vextracti64x4_ymmm256_k1z_zmm_imm8, &operands);
            let at = [at[0], at[1], Location::Register(STAND_INS[0]), Location::None];
            self.store_lanes(half(ty), part, 0, at);
        }
    }
}
