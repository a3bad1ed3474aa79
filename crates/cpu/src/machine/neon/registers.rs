//! The registers that generated code reserves, and the room that they take.

pub(super) const VECTOR_BYTES: usize = 16;
pub(super) const WORKSPACE: u8 = 19;
pub(super) const BASES: u8 = 20;
pub(super) const CONSTANTS: u8 = 21;
/// The scratch register for addresses. The writer keeps the other to itself.
pub(super) const ADDRESS: u8 = 16;
/// The scratch vector registers.
pub(super) const FIRST: u8 = 30;
pub(super) const SECOND: u8 = 31;
/// Room for a callout's arguments, and for every register while it runs.
pub(super) const CALL_BYTES: usize = (4 + 32) * VECTOR_BYTES + 16 * 8;
