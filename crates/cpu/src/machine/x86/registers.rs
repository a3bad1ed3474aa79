//! The registers that generated code reserves, and the room that they take.

use iced_x86::Register;

/// Of the longest vectors.
pub(super) const VECTOR_BYTES: usize = 64;
pub(super) const WORKSPACE: Register = Register::R15;
pub(super) const BASES: Register = Register::R14;
/// The scratch vector registers.
pub(super) const FIRST: u8 = 14;
pub(super) const SECOND: u8 = 15;
/// Room for a callout's arguments, and for every register while it runs.
pub(super) const CALL_BYTES: usize = (4 + 32) * VECTOR_BYTES + 16 * 8;
