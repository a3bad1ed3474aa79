//! Instructions, and the functions that they form.

use std::ops::Range;
use std::sync::Arc;

use super::callout::Callout;
use super::types::{Class, MachineType};

/// What an instruction computes or reads. Only an [`Provenance::Variable`] is set more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MachineValue(pub(super) u32);

impl MachineValue {
    /// Stands for an argument or a result that an instruction does not have.
    pub(super) const NONE: Self = Self(u32::MAX);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }

    pub(super) fn is_some(self) -> bool {
        self != Self::NONE
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label(pub(super) u32);

/// Where a value comes from. All but the first two kinds are at hand everywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Provenance {
    Computed,
    Variable,
    /// These bits, in every lane.
    Constant(u64),
    /// Each lane's own number times this.
    Ramp(i64),
    /// An entry of the table of addresses that the function is run with.
    Base(u32),
    /// The start of the thread's workspace.
    Workspace,
}

/// What the caller leaves in the first words of the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RunParameter {
    /// The nanoseconds of work after which [`MachineOp::Spend`] returns.
    Budget = 0,
    /// The range of blocks to do.
    Start = 1,
    End = 2,
    /// The range of each row to do, where the blocks are rows.
    FirstColumn = 3,
    EndColumn = 4,
}

impl RunParameter {
    pub(super) const COUNT: usize = 5;
}

/// How the numbers in memory become lanes. A stored lane must be in the range of its storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    I8,
    U8,
    I16,
    U16,
    /// The lanes are `f32`s, which a store rounds. It is only for whole vectors of neighbours.
    Half,
    Bits32,
    Bits64,
}

impl Storage {
    pub(crate) fn size_bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::Half => 2,
            Self::Bits32 => 4,
            Self::Bits64 => 8,
        }
    }
}

/// Lane `i` of the first `count` is at `base + index * scale + offset + i * stride`, in bytes.
/// With a stride of zero all lanes are equal. Otherwise a load leaves anything in the other lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LaneTransfer {
    pub storage: Storage,
    pub count: u8,
    pub scale: u8,
    pub offset: i32,
    pub stride: i32,
}

/// The bytes of one base that a store may change.
#[derive(Clone, Debug)]
pub(crate) struct StoreExtent {
    pub base: u32,
    pub bytes: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rounding {
    NearestEven = 0,
    Down = 1,
    Up = 2,
    TowardZero = 3,
}

/// A comparison of two addresses, as signed integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Condition {
    Equal,
    NotEqual,
    Less,
}

/// On unsigned bytes. A comparison gives bytes of all ones or all zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ByteOp {
    Add,
    Subtract,
    Minimum,
    Maximum,
    IsEqual,
}

/// A mask is a lane of all ones or all zeros. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum MachineOp {
    // Floats.
    Add,
    Subtract,
    Multiply,
    Divide,
    Sqrt,
    /// `a * b + c`, rounded once.
    MultiplyAdd,
    Round(Rounding),
    /// `if a < b { a } else { b }`.
    Lesser,
    /// `if a > b { a } else { b }`.
    Greater,
    IsEqual,
    IsNotEqual,
    IsLess,
    IsLessOrEqual,
    /// Whether either is NaN.
    IsUnordered,

    // Integers of either width.
    IntAdd,
    IntSubtract,
    IntIsEqual,
    /// Signed.
    IntIsGreater,
    /// By less than the width.
    ShiftLeftBy(u8),
    ShiftRightBy(u8),
    /// By any unsigned amount; too much gives zero.
    ShiftLeft,
    ShiftRight,

    // Narrow integers.
    IntMultiply,
    /// The upper half of the unsigned product.
    MultiplyHigh,
    ShiftSignedBy(u8),
    ShiftSigned,
    IntMinimum {
        signed: bool,
    },
    IntMaximum {
        signed: bool,
    },
    /// On each byte of a lane.
    Bytewise(ByteOp),
    /// The unsigned product of the lower halves of wide lanes.
    MultiplyHalves,

    // Bits.
    And,
    Or,
    Xor,
    /// `!a & b`.
    AndNot,
    /// `if mask { a } else { b }`.
    Select,

    // Conversions. The instruction's type is that of the result.
    /// From a narrow signed integer.
    IntToFloat,
    /// From a float of this class to a narrow signed integer, which must hold it.
    FloatToInt(Class),
    WidenFloat,
    NarrowFloat,
    WidenInt {
        signed: bool,
    },
    NarrowInt,
    /// Between `f32` and the bits of an `f16` in a narrow lane.
    HalfToFloat,
    FloatToHalf,

    // Moving lanes.
    /// The upper half of a full narrow vector.
    UpperHalf,
    /// A full narrow vector from its halves.
    JoinHalves,
    /// Lane `i` becomes lane `i ^ distance`.
    Swap(u8),
    /// Lane `i` of a full vector becomes lane `first + i * step`, modulo their number.
    Pick {
        first: u8,
        step: u8,
    },
    /// One half of `a0 b0 a1 b1 …`.
    Zip {
        upper: bool,
    },
    /// The even or the odd lanes of `a`, and then those of `b`.
    Unzip {
        odd: bool,
    },
    /// An address in every lane.
    Splat,
    /// A lane of this type as an address, with its sign.
    Lane(MachineType, u8),

    // Addresses.
    Parameter(RunParameter),
    Sum,
    Scale(i64),
    /// Of an address that is not negative.
    Quotient(u64),
    Least,

    /// Arguments: the base, and perhaps the index.
    Load(LaneTransfer),
    /// Arguments: the base, and narrow signed indices in place of the index and the stride.
    Gather(LaneTransfer),
    /// Arguments: the base, perhaps the index, the vector, and perhaps an address that must not be
    /// zero for anything to be stored.
    Store {
        transfer: LaneTransfer,
        /// The lane that counts as lane 0. If it is another, only one lane is stored.
        first: u8,
        /// Among [`MachineFunction::extents`].
        extent: u32,
    },
    /// Says that nothing reads what one of [`MachineFunction::extents`] now holds. It is gone before
    /// the function runs.
    Discard(u32),
    /// Runs one of [`MachineFunction::callouts`].
    Call(u32),

    /// The argument's present value.
    Copy,
    /// Sets the variable that is the result.
    Assign,

    Label(Label),
    Jump(Label),
    Branch(Condition, Label),
    /// Returns this number.
    Return(u32),
    /// Takes from the budget, and returns the number if that leaves it negative.
    Spend {
        cost_ns: u32,
        number: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instruction {
    pub op: MachineOp,
    /// Of the result, or of what is stored. An argument may have more lanes, which are ignored.
    pub ty: MachineType,
    pub result: MachineValue,
    pub arguments: [MachineValue; 4],
}

impl Instruction {
    pub(super) fn new(
        op: MachineOp,
        ty: MachineType,
        result: MachineValue,
        given: &[MachineValue],
    ) -> Self {
        let mut arguments = [MachineValue::NONE; 4];
        arguments[..given.len()].copy_from_slice(given);
        Self { op, ty, result, arguments }
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = MachineValue> + use<> {
        self.arguments.into_iter().filter(|value| value.is_some())
    }

    pub(super) fn target(&self) -> Option<Label> {
        match self.op {
            MachineOp::Jump(label) | MachineOp::Branch(_, label) => Some(label),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Definition {
    pub origin: Provenance,
    pub ty: MachineType,
}

/// Code that may be entered at any label across which no value lives.
#[derive(Debug, Default)]
pub(crate) struct MachineFunction {
    pub(super) code: Vec<Instruction>,
    pub(super) values: Vec<Definition>,
    pub(super) label_count: usize,
    pub(super) extents: Vec<StoreExtent>,
    pub(super) callouts: Vec<Arc<Callout>>,
    /// The start of the workspace that the parameters and the function's own buffers take.
    pub(super) reserved_bytes: usize,
}

impl MachineFunction {
    pub(super) fn define(&mut self, origin: Provenance, ty: MachineType) -> MachineValue {
        self.values.push(Definition { origin, ty });
        MachineValue(self.values.len() as u32 - 1)
    }

    pub(super) fn label(&mut self) -> Label {
        self.label_count += 1;
        Label(self.label_count as u32 - 1)
    }

    pub(super) fn origin(&self, value: MachineValue) -> Provenance {
        self.values[value.index()].origin
    }

    /// Whether a value needs a place to be kept in.
    pub(super) fn is_kept(&self, value: MachineValue) -> bool {
        matches!(self.origin(value), Provenance::Computed | Provenance::Variable)
    }

    /// Removes the instructions whose results are never read.
    pub(super) fn remove_dead_code(&mut self) {
        let mut is_read: Vec<bool> =
            self.values.iter().map(|value| value.origin == Provenance::Variable).collect();
        let is_needed = |is_read: &[bool], instruction: &Instruction| {
            !instruction.result.is_some() || is_read[instruction.result.index()]
        };
        for instruction in self.code.iter().rev() {
            if is_needed(&is_read, instruction) {
                instruction.reads().for_each(|value| is_read[value.index()] = true);
            }
        }
        self.code.retain(|instruction| is_needed(&is_read, instruction));
    }
}

/// A place at which linked functions can be entered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryPoint {
    pub(super) function: usize,
    /// Among that function's entries.
    pub(super) index: usize,
}

/// What an emitter makes of some functions. It runs at any address that is a multiple of 64.
pub(super) struct Image {
    pub bytes: Vec<u8>,
    /// The offset of the way in, and for each function those of its entries.
    pub trampoline: usize,
    pub entries: Vec<Vec<usize>>,
    pub workspace_bytes: usize,
}
