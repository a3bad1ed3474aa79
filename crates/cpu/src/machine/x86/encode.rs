//! Instructions to bytes, with marks to jump to and constants to read.

use hlostream_ir::error::{Result, ensure, err};
use iced_x86::{Code, Encoder, IcedError, Instruction, OpKind, Register};
use rustc_hash::FxHashMap;

use super::registers::VECTOR_BYTES;
use crate::machine::assemble::{CodeWriter, JumpTarget};
use crate::machine::types::MachineType;

/// Where the code is said to start. The constants lie just below it, the first one highest, so that
/// the distance to each is known at once.
const START: u64 = 1 << 30;

#[derive(Clone, Copy)]
pub(super) enum X86Operand {
    Register(Register),
    Memory {
        base: Register,
        index: Register,
        scale: u8,
        offset: i64,
    },
    Byte(u8),
    /// Of 32 bits, extended with its sign.
    Number(i32),
    Long(u64),
}

impl From<Register> for X86Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl X86Operand {
    /// Whether it is one of the vector registers that only AVX-512 has.
    pub(super) fn is_high(self) -> bool {
        let is_among =
            |register: Register, first: Register| (first..first + 16u32).contains(&register);
        let firsts = [Register::XMM16, Register::YMM16, Register::ZMM16];
        matches!(self, Self::Register(register) if firsts.into_iter().any(|first| is_among(register, first)))
    }

    /// Memory some bytes further on.
    pub(super) fn moved(mut self, bytes: i64) -> Self {
        if let Self::Memory { offset, .. } = &mut self {
            *offset += bytes;
        }
        self
    }
}

pub(super) fn at(base: Register, offset: i64) -> X86Operand {
    X86Operand::Memory { base, index: Register::None, scale: 1, offset }
}

pub(super) fn general(number: u8) -> Register {
    Register::RAX + u32::from(number)
}

/// The size of a vector register. It indexes the forms of an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Size {
    Xmm = 0,
    Ymm = 1,
    Zmm = 2,
}

impl Size {
    pub(super) fn of(ty: MachineType) -> Self {
        match ty.size_bytes() {
            ..=16 => Self::Xmm,
            17..=32 => Self::Ymm,
            _ => Self::Zmm,
        }
    }

    pub(super) fn register(self, number: u8) -> X86Operand {
        let first = [Register::XMM0, Register::YMM0, Register::ZMM0][self as usize];
        (first + u32::from(number)).into()
    }
}

/// An instruction of AVX2 for each [`Size`] that it has.
pub(super) type Forms = [Code; 2];

/// What becomes of the elements that `k1` leaves out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Masking {
    Merge,
    Zero,
}

/// The low bits of the opcode of a conditional jump.
#[derive(Clone, Copy)]
pub(super) enum X86Condition {
    Zero = 0x4,
    NotZero = 0x5,
    NotNegative = 0x9,
    Less = 0xc,
}

pub(in crate::machine) struct X86Writer {
    encoder: Encoder,
    length: usize,
    marks: Vec<usize>,
    /// The end of each jump, and its target.
    jumps: Vec<(usize, JumpTarget)>,
    constants: FxHashMap<[u8; VECTOR_BYTES], usize>,
    failure: Option<IcedError>,
}

impl Default for X86Writer {
    fn default() -> Self {
        Self {
            encoder: Encoder::new(64),
            length: 0,
            marks: Vec::new(),
            jumps: Vec::new(),
            constants: FxHashMap::default(),
            failure: None,
        }
    }
}

impl X86Writer {
    pub(super) fn put(&mut self, code: Code, operands: &[X86Operand]) {
        self.encode(code, Instruction::new(), operands);
    }

    pub(super) fn put_masked(&mut self, code: Code, operands: &[X86Operand], masking: Masking) {
        let mut instruction = Instruction::new();
        instruction.set_op_mask(Register::K1);
        instruction.set_zeroing_masking(masking == Masking::Zero);
        self.encode(code, instruction, operands);
    }

    fn encode(&mut self, code: Code, mut instruction: Instruction, operands: &[X86Operand]) {
        instruction.set_code(code);
        for (position, &operand) in (0..).zip(operands) {
            let kind = match operand {
                X86Operand::Register(register) => {
                    instruction.set_op_register(position, register);
                    OpKind::Register
                }
                X86Operand::Memory { base, index, scale, offset } => {
                    instruction.set_memory_base(base);
                    instruction.set_memory_index(index);
                    instruction.set_memory_index_scale(scale.into());
                    instruction.set_memory_displacement64(offset as u64);
                    // One byte means the shortest that will do.
                    instruction.set_memory_displ_size(1);
                    OpKind::Memory
                }
                X86Operand::Byte(byte) => {
                    instruction.set_immediate8(byte);
                    OpKind::Immediate8
                }
                X86Operand::Number(number) => {
                    instruction.set_immediate32to64(number.into());
                    OpKind::Immediate32to64
                }
                X86Operand::Long(number) => {
                    instruction.set_immediate64(number);
                    OpKind::Immediate64
                }
            };
            instruction.set_op_kind(position, kind);
        }
        match self.encoder.encode(&instruction, START + self.length as u64) {
            Ok(length) => self.length += length,
            Err(error) => self.failure = Some(error),
        }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.length += bytes.len();
    }

    /// A vector in memory, from the bits of each of its lanes.
    pub(super) fn constant(
        &mut self,
        lane_bytes: usize,
        bits: impl Fn(usize) -> u64,
    ) -> X86Operand {
        let mut vector = [0; VECTOR_BYTES];
        for (lane, bytes) in vector.chunks_mut(lane_bytes).enumerate() {
            bytes.copy_from_slice(&bits(lane).to_le_bytes()[..lane_bytes]);
        }
        let next = self.constants.len() + 1;
        let below = *self.constants.entry(vector).or_insert(next) * VECTOR_BYTES;
        at(Register::RIP, START as i64 - below as i64)
    }

    pub(super) fn place(&mut self, mark: JumpTarget) {
        self.marks[mark.0] = self.length;
    }

    pub(super) fn jump(&mut self, when: Option<X86Condition>, to: JumpTarget) {
        match when {
            Some(when) => self.bytes(&[0x0f, 0x80 | when as u8]),
            None => self.bytes(&[0xe9]),
        }
        self.bytes(&[0; 4]);
        self.jumps.push((self.length, to));
    }
}

impl CodeWriter for X86Writer {
    fn mark(&mut self) -> JumpTarget {
        self.marks.push(0);
        JumpTarget(self.marks.len() - 1)
    }

    fn offset_of(&self, mark: JumpTarget) -> usize {
        self.marks[mark.0]
    }

    /// The constants come before the code.
    fn finish(mut self) -> Result<(Vec<u8>, usize)> {
        if let Some(error) = self.failure {
            return Err(err!(Internal, "an instruction cannot be encoded: {error}"));
        }
        let start = (self.constants.len() * VECTOR_BYTES).next_multiple_of(64);
        let fits = start + self.length < START as usize;
        ensure!(fits, LimitExceeded, "the program's machine code exceeds a gigabyte");
        let mut image = vec![0; start];
        for (vector, number) in self.constants {
            image[start - number * VECTOR_BYTES..][..VECTOR_BYTES].copy_from_slice(&vector);
        }
        image.append(&mut self.encoder.take_buffer());
        for (end, mark) in self.jumps {
            let distance = self.marks[mark.0] as i32 - end as i32;
            image[start + end - 4..start + end].copy_from_slice(&distance.to_le_bytes());
        }
        Ok((image, start))
    }
}
