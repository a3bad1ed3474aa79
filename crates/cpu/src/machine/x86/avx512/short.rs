//! The commonest instructions on smaller vectors, in the encoding that can name high registers.

use iced_x86::Code::{self, *};

use super::vector::plain_binary;
use crate::machine::allocate::Location;
use crate::machine::function::{Instruction, LaneTransfer, MachineOp};
use crate::machine::x86::X86Emitter;
use crate::machine::x86::encode::Size;
use crate::machine::x86::memory::address;

/// The same instruction for vectors of another size. Their codes are numbered in order of size.
pub(in crate::machine::x86) fn resized(of_512_bits: Code, size: Size) -> Code {
    let number = of_512_bits as usize - Size::Zmm as usize + size as usize;
    Code::try_from(number).expect("the smaller forms come first")
}

impl X86Emitter<'_> {
    /// Emits an instruction on smaller vectors if it is one of these, and says whether it was.
    pub(super) fn in_high_registers(
        &mut self,
        &Instruction { op, ty, .. }: &Instruction,
        to: u8,
        from: [Location; 4],
    ) -> bool {
        let size = Size::of(ty);
        let [a, b, c, guard] = from;
        let is_one_lane = |transfer: LaneTransfer| {
            transfer.count == 1 && transfer.storage.size_bytes() == ty.lane_bytes()
        };
        let is_narrow = ty.lane_bytes() == 4;
        match op {
            MachineOp::MultiplyAdd => self.multiply_add(ty, to, a.register(), [b, c]),
            MachineOp::Load(transfer) if is_one_lane(transfer) && size == Size::Xmm => {
                let code = match is_narrow {
                    true => EVEX_Vbroadcastss_xmm_k1z_xmmm32,
                    false => EVEX_Vmovddup_xmm_k1z_xmmm64,
                };
                self.writer.put(code, &[size.register(to), address(transfer, from)]);
            }
            MachineOp::Store { transfer, first: 0, .. } if is_one_lane(transfer) => {
                let code = if is_narrow { EVEX_Vmovss_m32_k1_xmm } else { EVEX_Vmovsd_m64_k1_xmm };
                let operands = [address(transfer, from), Size::Xmm.register(c.register())];
                self.guarded(guard, |this| this.writer.put(code, &operands));
            }
            _ => {
                let Some(code) = plain_binary(op, ty) else { return false };
                let operands =
                    [size.register(to), size.register(a.register()), self.operand(size, b)];
                self.writer.put(resized(code, size), &operands);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_of_512_bits_follows_its_smaller_forms() {
        let name = |code: Code| format!("{code:?}");
        let mut count = 0;
        for code in Code::values() {
            let has_three_vectors = name(code).contains("_zmm_k1z_zmm_zmmm512");
            let is_used = ["Vadd", "Vsub", "Vmul", "Vdiv", "Vmin", "Vmax", "Vfmadd", "Vp"]
                .map(|start| name(code).starts_with(&format!("EVEX_{start}")));
            // The permutations have no form of 128 bits.
            if !has_three_vectors || !is_used.contains(&true) || name(code).contains("perm") {
                continue;
            }
            let mnemonic = name(code).split("_zmm").next().unwrap().to_owned();
            for (size, register) in [(Size::Xmm, "xmm"), (Size::Ymm, "ymm")] {
                let start = format!("{mnemonic}_{register}_k1z_{register}_");
                assert!(name(resized(code, size)).starts_with(&start), "{code:?}");
            }
            count += 1;
        }
        assert!(count > 50);
    }
}
