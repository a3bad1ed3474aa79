//! Loads and stores. None touches a byte before its first lane or after its last.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, RAX};

use super::emitter::X86Emitter;
use super::encode::{Forms, Size, X86Condition, X86Operand, general};
use super::registers::{FIRST, SECOND};
use crate::machine::allocate::Location;
use crate::machine::assemble::CodeWriter;
use crate::machine::function::{LaneTransfer, Storage};
use crate::machine::types::{Class, MachineType};

const XMM: Size = Size::Xmm;
const YMM: Size = Size::Ymm;
const BLEND: Forms = [VEX_Vpblendd_xmm_xmm_xmmm128_imm8, VEX_Vpblendd_ymm_ymm_ymmm256_imm8];
/// Lanes up to this many elements apart are picked out of whole vectors.
pub(super) const WIDEST_PICKED_STRIDE: i64 = 4;

pub(super) fn address(transfer: LaneTransfer, [base, index, ..]: [Location; 4]) -> X86Operand {
    let index = if index == Location::None { Register::None } else { general(index.register()) };
    let LaneTransfer { scale, offset, .. } = transfer;
    X86Operand::Memory { base: general(base.register()), index, scale, offset: offset.into() }
}

/// From bytes or words that lie side by side, to narrow lanes.
fn extension(storage: Storage) -> Forms {
    match storage {
        Storage::I8 => [VEX_Vpmovsxbd_xmm_xmmm32, VEX_Vpmovsxbd_ymm_xmmm64],
        Storage::U8 => [VEX_Vpmovzxbd_xmm_xmmm32, VEX_Vpmovzxbd_ymm_xmmm64],
        Storage::I16 => [VEX_Vpmovsxwd_xmm_xmmm64, VEX_Vpmovsxwd_ymm_xmmm128],
        Storage::Half => [VEX_Vcvtph2ps_xmm_xmmm64, VEX_Vcvtph2ps_ymm_xmmm128],
        _ => [VEX_Vpmovzxwd_xmm_xmmm64, VEX_Vpmovzxwd_ymm_xmmm128],
    }
}

pub(super) fn broadcast(bytes: usize) -> Forms {
    match bytes {
        1 => [VEX_Vpbroadcastb_xmm_xmmm8, VEX_Vpbroadcastb_ymm_xmmm8],
        2 => [VEX_Vpbroadcastw_xmm_xmmm16, VEX_Vpbroadcastw_ymm_xmmm16],
        4 => [VEX_Vbroadcastss_xmm_m32, VEX_Vbroadcastss_ymm_m32],
        _ => [VEX_Vmovddup_xmm_xmmm64, VEX_Vbroadcastsd_ymm_m64],
    }
}

/// The bits of a blend that choose one lane.
fn blend_bits(ty: MachineType, lane: usize) -> u8 {
    if ty.class == Class::Wide { 0b11 << (2 * lane) } else { 1 << lane }
}

impl X86Emitter<'_> {
    pub(super) fn load_lanes(
        &mut self,
        ty: MachineType,
        to: u8,
        transfer: LaneTransfer,
        at: [Location; 4],
    ) {
        let size = Size::of(ty);
        let from = address(transfer, at);
        let bytes = transfer.storage.size_bytes();
        let count = usize::from(transfer.count);
        let stride = i64::from(transfer.stride);
        let is_adjacent = stride == bytes as i64;
        let is_full = transfer.count == ty.lanes && ty.size_bytes() >= 16;

        if bytes < 4 {
            let mut packed = from;
            if !is_adjacent || !is_full {
                self.put(XMM, broadcast(bytes), &[XMM.register(FIRST), from]);
                for lane in 1..count {
                    self.insert_small(bytes, lane, from.moved(lane as i64 * stride));
                }
                packed = XMM.register(FIRST);
            }
            return self.put(size, extension(transfer.storage), &[size.register(to), packed]);
        }
        if is_adjacent && is_full {
            return self.move_vector(size, to, from);
        }
        let is_near = stride.abs() <= WIDEST_PICKED_STRIDE * bytes as i64;
        if is_full && size == YMM && is_near && stride % bytes as i64 == 0 {
            return self.pick(ty, to, from, stride / bytes as i64);
        }

        let mut loaded = 1;
        if is_adjacent && count * bytes >= 16 {
            self.move_vector(XMM, to, from);
            loaded = 16 / bytes;
        } else {
            self.put(size, broadcast(bytes), &[size.register(to), from]);
        }
        for lane in loaded..count {
            let element = from.moved(lane as i64 * stride);
            self.put(size, broadcast(bytes), &[size.register(FIRST), element]);
            self.on(size, BLEND, [to, to, FIRST], Some(blend_bits(ty, lane)));
        }
    }

    /// Puts a byte or a word from memory among those in the first scratch register.
    fn insert_small(&mut self, bytes: usize, position: usize, from: X86Operand) {
        let code = match bytes {
            1 => VEX_Vpinsrb_xmm_xmm_r32m8_imm8,
            _ => VEX_Vpinsrw_xmm_xmm_r32m16_imm8,
        };
        let packed = XMM.register(FIRST);
        self.writer.put(code, &[packed, packed, from, X86Operand::Byte(position as u8)]);
    }

    /// Loads lanes that are `step` elements apart from the few whole vectors that cover them.
    fn pick(&mut self, ty: MachineType, to: u8, from: X86Operand, step: i64) {
        let lanes = i64::from(ty.lanes);
        let words = ty.lane_bytes() / 4;
        let reach = step * (lanes - 1);
        let lowest = reach.min(0);
        let end = reach.max(0) + 1;
        for first in (lowest..end).step_by(lanes as usize) {
            let start = first.min(end - lanes);
            let position = |lane: usize| lane as i64 * step - start;
            let source =
                |word: usize| position(word / words) * words as i64 + (word % words) as i64;
            let order = self.writer.constant(4, |word| source(word) as u64 % 8);
            self.move_vector(YMM, SECOND, order);
            let picked = if first == lowest { to } else { FIRST };
            let vector = from.moved(start * ty.lane_bytes() as i64);
            let operands = [YMM.register(picked), YMM.register(SECOND), vector];
            self.writer.put(VEX_Vpermps_ymm_ymm_ymmm256, &operands);
            if first != lowest {
                let inside =
                    (0..lanes as usize).filter(|&lane| (0..lanes).contains(&position(lane)));
                let bits = inside.map(|lane| blend_bits(ty, lane)).sum();
                self.on(YMM, BLEND, [to, to, FIRST], Some(bits));
            }
        }
    }

    /// Stores a gather's indices, since reading one from memory is cheaper than from a register.
    pub(super) fn indices_in_memory(&mut self, ty: MachineType, indices: Location) -> X86Operand {
        let area =
            super::encode::at(super::registers::WORKSPACE, self.function.reserved_bytes as i64);
        self.store_vector(
            Size::of(MachineType { class: Class::Narrow, ..ty }),
            area,
            indices.register(),
        );
        area
    }

    /// A lane at a time, which on many processors is faster than their own gathers.
    pub(super) fn gather(
        &mut self,
        ty: MachineType,
        to: u8,
        transfer: LaneTransfer,
        base: Location,
        indices: X86Operand,
    ) {
        let size = Size::of(ty);
        let bytes = transfer.storage.size_bytes();
        let in_rax = Location::Register(0);
        let element = address(transfer, [base, in_rax, Location::None, Location::None]);
        for lane in 0..usize::from(ty.lanes) {
            self.writer.put(Movsxd_r64_rm32, &[RAX.into(), indices.moved(4 * lane as i64)]);
            match (bytes, lane) {
                (1 | 2, 0) => self.put(XMM, broadcast(bytes), &[XMM.register(FIRST), element]),
                (1 | 2, _) => self.insert_small(bytes, lane, element),
                (_, 0) => self.put(size, broadcast(bytes), &[size.register(to), element]),
                _ => {
                    self.put(size, broadcast(bytes), &[size.register(FIRST), element]);
                    self.on(size, BLEND, [to, to, FIRST], Some(blend_bits(ty, lane)));
                }
            }
        }
        if bytes < 4 {
            self.put(size, extension(transfer.storage), &[size.register(to), XMM.register(FIRST)]);
        }
    }

    /// Code that is skipped if there is a guard and it is zero.
    pub(super) fn guarded(&mut self, guard: Location, code: impl FnOnce(&mut Self)) {
        if guard == Location::None {
            return code(self);
        }
        let guard = general(guard.register());
        let skip = self.writer.mark();
        self.writer.put(Test_rm64_r64, &[guard.into(), guard.into()]);
        self.writer.jump(Some(X86Condition::Zero), skip);
        code(self);
        self.writer.place(skip);
    }

    pub(super) fn store_lanes(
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
            let (group, lane) = self.group_of(ty, vector, first.into());
            self.store_part(bytes, to, group, usize::from(lane) * ty.lane_bytes() / bytes);
        } else if transfer.storage == Storage::Half {
            let forms = [VEX_Vcvtps2ph_xmmm64_xmm_imm8, VEX_Vcvtps2ph_xmmm128_ymm_imm8];
            let size = Size::of(ty);
            self.put(size, forms, &[to, size.register(vector), X86Operand::Byte(0)]);
        } else if bytes < 4 {
            let signed = matches!(transfer.storage, Storage::I8 | Storage::I16);
            self.pack_to_words(Size::of(ty), vector, signed);
            if bytes == 1 {
                let forms = if signed {
                    [VEX_Vpacksswb_xmm_xmm_xmmm128, VEX_Vpacksswb_ymm_ymm_ymmm256]
                } else {
                    [VEX_Vpackuswb_xmm_xmm_xmmm128, VEX_Vpackuswb_ymm_ymm_ymmm256]
                };
                self.on(XMM, forms, [FIRST; 3], None);
            }
            self.store_group(transfer, to, FIRST, transfer.count.into());
        } else if transfer.stride == bytes as i32 && usize::from(transfer.count) * bytes == 32 {
            self.store_vector(YMM, to, vector);
        } else {
            let count = usize::from(transfer.count);
            let per_group = 16 / bytes;
            self.store_group(transfer, to, vector, count.min(per_group));
            if count > per_group {
                self.upper_half(FIRST, vector);
                let rest = to.moved(per_group as i64 * i64::from(transfer.stride));
                self.store_group(transfer, rest, FIRST, count - per_group);
            }
        }
    }

    /// Stores the first elements of a 128-bit register, in the pieces that a load would read.
    fn store_group(&mut self, transfer: LaneTransfer, to: X86Operand, from: u8, count: usize) {
        let bytes = transfer.storage.size_bytes();
        let stride = i64::from(transfer.stride);
        if stride == bytes as i64 && matches!(count * bytes, 4 | 8 | 16) {
            return self.store_part(count * bytes, to, from, 0);
        }
        for lane in 0..count {
            self.store_part(bytes, to.moved(lane as i64 * stride), from, lane);
        }
    }

    /// Stores one of the parts of `bytes` bytes that a 128-bit register has.
    pub(super) fn store_part(&mut self, bytes: usize, to: X86Operand, from: u8, part: usize) {
        let operands = [to, XMM.register(from), X86Operand::Byte(part as u8)];
        let (code, operand_count): (Code, usize) = match (bytes, part) {
            (1, _) => (VEX_Vpextrb_r32m8_xmm_imm8, 3),
            (2, _) => (VEX_Vpextrw_r32m16_xmm_imm8, 3),
            (4, 0) => (VEX_Vmovss_m32_xmm, 2),
            (4, _) => (VEX_Vextractps_rm32_xmm_imm8, 3),
            (8, 0) => (VEX_Vmovsd_m64_xmm, 2),
            (8, _) => (VEX_Vmovhps_m64_xmm, 2),
            _ => (VEX_Vmovups_xmmm128_xmm, 2),
        };
        self.writer.put(code, &operands[..operand_count]);
    }
}
