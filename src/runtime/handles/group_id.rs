//! The id by which processes with a GPU each find their group.

use std::fmt;

use crate::backend;
use crate::backend::group::GROUP_ID_BYTES;
use crate::error::{Result, err};

/// What the processes of one group share. One of them makes it, and sends its bytes to the others
/// by any means. See [`ClientBuilder::group`](crate::ClientBuilder::group).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupId(pub(crate) [u8; GROUP_ID_BYTES]);

impl GroupId {
    /// A new id, good for one group. NCCL then listens in this process for the group's members, so
    /// it must live until all have joined. It blocks while NCCL starts, and fails without NCCL.
    pub fn new() -> Result<Self> {
        backend::new_group_id().map(Self)
    }

    /// The id whose [`as_bytes`](Self::as_bytes) these are. Fails if their length is wrong.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let wrong =
            |_| err!(InvalidArgument, "a group id has {GROUP_ID_BYTES} bytes, not {}", bytes.len());
        bytes.try_into().map(Self).map_err(wrong)
    }

    /// Its bytes. Whoever has them can join the group.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupId").finish_non_exhaustive()
    }
}
