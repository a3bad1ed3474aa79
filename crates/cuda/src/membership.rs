//! How a process joins a group of GPUs.

/// The size of NCCL's id for a group.
pub const GROUP_ID_BYTES: usize = 128;

/// A process's place in an NCCL group of `size`, each with one device.
#[derive(Clone, Copy)]
pub struct Membership {
    pub id: [u8; GROUP_ID_BYTES],
    pub rank: usize,
    pub size: usize,
}
