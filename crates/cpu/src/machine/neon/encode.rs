//! Instruction words, with marks to jump to and constants to read.
//!
//! An opcode here is an instruction's word with zeros in place of its registers, which nearly
//! always stand in the same three fields.

use hlostream_ir::error::{Result, ensure};
use rustc_hash::FxHashMap;

use super::registers::{CONSTANTS, VECTOR_BYTES};
use crate::machine::assemble::{CodeWriter, JumpTarget};

/// Holds numbers that do not fit in an instruction.
const SPARE: u8 = 17;
/// As far as a jump reaches.
const MOST_CODE_BYTES: usize = 128 << 20;

pub(super) const ADD: u32 = 0x8b00_0000;
const ADD_NUMBER: u32 = 0x9100_0000;
const SUBTRACT_NUMBER: u32 = 0xd100_0000;
const MOVE_ZEROING: u32 = 0xd280_0000;
const MOVE_INVERTING: u32 = 0x9280_0000;
const MOVE_KEEPING: u32 = 0xf280_0000;
const OWN_ADDRESS: u32 = 0x1000_0000;
const JUMP: u32 = 0x1400_0000;
const JUMP_IF: u32 = 0x5400_0000;

/// A load or store of a whole register, or of its low bytes.
#[derive(Clone, Copy)]
pub(super) struct LoadOrStore {
    opcode: u32,
    bytes: usize,
}

impl LoadOrStore {
    pub(super) const LOAD_ADDRESS: Self = Self { opcode: 0xf940_0000, bytes: 8 };
    pub(super) const STORE_ADDRESS: Self = Self { opcode: 0xf900_0000, bytes: 8 };

    /// Of a vector register. `bytes` is a power of two.
    pub(super) fn store(bytes: usize) -> Self {
        let size = if bytes == 16 { 1 << 23 } else { bytes.ilog2() << 30 };
        Self { opcode: 0x3d00_0000 | size, bytes }
    }

    pub(super) fn load(bytes: usize) -> Self {
        Self { opcode: Self::store(bytes).opcode | 1 << 22, bytes }
    }
}

/// A condition on the flags. Its lowest bit negates it.
#[derive(Clone, Copy)]
pub(super) enum NeonCondition {
    Equal = 0,
    NotEqual = 1,
    NotNegative = 5,
    Less = 11,
}

#[derive(Default)]
pub(in crate::machine) struct NeonWriter {
    words: Vec<u32>,
    /// The word at which each is placed.
    marks: Vec<Option<usize>>,
    /// The word of each plain jump, and its target.
    jumps: Vec<(usize, JumpTarget)>,
    constants: FxHashMap<[u8; VECTOR_BYTES], usize>,
    /// The first of the words that [`Self::locate_constants`] wrote.
    locator: usize,
}

impl NeonWriter {
    /// An instruction with its result and up to two arguments.
    pub(super) fn put<const N: usize>(&mut self, opcode: u32, registers: [u8; N]) {
        let fields = registers.into_iter().zip([0, 5, 16]);
        self.words
            .push(fields.fold(opcode, |word, (register, at)| word | u32::from(register) << at));
    }

    pub(super) fn set(&mut self, to: u8, number: i64) {
        let part = |index: u32| u32::from((number >> (16 * index)) as u16);
        let (first, filler) = match number < 0 {
            true => (MOVE_INVERTING | (part(0) ^ 0xffff) << 5, 0xffff),
            false => (MOVE_ZEROING | part(0) << 5, 0),
        };
        self.put(first, [to]);
        for index in (1..4).filter(|&index| part(index) != filler) {
            self.put(MOVE_KEEPING | index << 21 | part(index) << 5, [to]);
        }
    }

    pub(super) fn add_number(&mut self, to: u8, from: u8, number: i64) {
        match number {
            0..4096 => self.put(ADD_NUMBER | (number as u32) << 10, [to, from]),
            -4095..0 => self.put(SUBTRACT_NUMBER | (-number as u32) << 10, [to, from]),
            _ => {
                self.set(SPARE, number);
                self.put(ADD, [to, from, SPARE]);
            }
        }
    }

    pub(super) fn access(
        &mut self,
        LoadOrStore { opcode, bytes }: LoadOrStore,
        register: u8,
        base: u8,
        offset: i64,
    ) {
        let steps = offset / bytes as i64;
        if offset % bytes as i64 == 0 && (0..4096).contains(&steps) {
            return self.put(opcode | (steps as u32) << 10, [register, base]);
        }
        self.add_number(SPARE, base, offset);
        self.put(opcode, [register, SPARE]);
    }

    /// An instruction whose address can only be a register.
    pub(super) fn put_at(&mut self, opcode: u32, register: u8, base: u8, offset: i64) {
        if offset == 0 {
            return self.put(opcode, [register, base]);
        }
        self.add_number(SPARE, base, offset);
        self.put(opcode, [register, SPARE]);
    }

    /// Loads a vector, given the bits of each of its lanes.
    pub(super) fn load_constant(&mut self, to: u8, lane_bytes: usize, bits: impl Fn(usize) -> u64) {
        let mut vector = [0; VECTOR_BYTES];
        for (lane, bytes) in vector.chunks_mut(lane_bytes).enumerate() {
            bytes.copy_from_slice(&bits(lane).to_le_bytes()[..lane_bytes]);
        }
        let next = self.constants.len();
        let offset = *self.constants.entry(vector).or_insert(next) * VECTOR_BYTES;
        self.access(LoadOrStore::load(VECTOR_BYTES), to, CONSTANTS, offset as i64);
    }

    /// Points their register at the constants. The distance is filled in once the code is whole.
    pub(super) fn locate_constants(&mut self) {
        self.locator = self.words.len();
        self.put(OWN_ADDRESS, [CONSTANTS]);
        self.put(MOVE_ZEROING, [SPARE]);
        self.put(MOVE_KEEPING | 1 << 21, [SPARE]);
        self.put(ADD, [CONSTANTS, CONSTANTS, SPARE]);
    }

    pub(super) fn place(&mut self, mark: JumpTarget) {
        self.marks[mark.0] = Some(self.words.len());
    }

    pub(super) fn jump(&mut self, to: JumpTarget) {
        self.jumps.push((self.words.len(), to));
        self.put(JUMP, []);
    }

    /// A conditional jump is short, so one that may go far skips a plain one instead.
    pub(super) fn jump_if(&mut self, when: NeonCondition, to: JumpTarget) {
        let back = self.marks[to.0].map(|word| self.words.len() - word);
        if let Some(back) = back.filter(|&back| back < 1 << 18) {
            let distance = (back as u32).wrapping_neg() & 0x7_ffff;
            return self.put(JUMP_IF | distance << 5 | when as u32, []);
        }
        self.put(JUMP_IF | 2 << 5 | (when as u32 ^ 1), []);
        self.jump(to);
    }
}

impl CodeWriter for NeonWriter {
    fn mark(&mut self) -> JumpTarget {
        self.marks.push(None);
        JumpTarget(self.marks.len() - 1)
    }

    fn offset_of(&self, mark: JumpTarget) -> usize {
        4 * self.marks[mark.0].expect("every label is placed")
    }

    /// The code, and then the constants.
    fn finish(mut self) -> Result<(Vec<u8>, usize)> {
        let start = (4 * self.words.len()).next_multiple_of(VECTOR_BYTES);
        ensure!(
            start < MOST_CODE_BYTES,
            LimitExceeded,
            "the program's machine code exceeds 128 MiB"
        );
        for (word, mark) in std::mem::take(&mut self.jumps) {
            let distance = (self.offset_of(mark) / 4).wrapping_sub(word);
            self.words[word] |= distance as u32 & 0x3ff_ffff;
        }
        let distance = (start - 4 * self.locator) as u32;
        self.words[self.locator + 1] |= (distance & 0xffff) << 5;
        self.words[self.locator + 2] |= (distance >> 16) << 5;
        let mut image: Vec<u8> = self.words.iter().flat_map(|word| word.to_le_bytes()).collect();
        image.resize(start + self.constants.len() * VECTOR_BYTES, 0);
        for (vector, number) in self.constants {
            image[start + number * VECTOR_BYTES..][..VECTOR_BYTES].copy_from_slice(&vector);
        }
        Ok((image, 0))
    }
}
