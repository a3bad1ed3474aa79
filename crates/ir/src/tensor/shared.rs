//! Bytes that another object owns.

use std::ptr::NonNull;
use std::sync::Arc;

/// The bytes that an owner gave the one time that it was asked. Its `AsRef` is safe code, which
/// might give others the next time, of another length or alignment.
#[derive(Clone)]
pub(super) struct SharedBytes(Arc<Borrowed>);

struct Borrowed {
    bytes: NonNull<[u8]>,
    _owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
}

// SAFETY: it stands for a `&[u8]` and an owner that is `Send` and `Sync`.
unsafe impl Send for Borrowed {}
// SAFETY: as above.
unsafe impl Sync for Borrowed {}

impl SharedBytes {
    pub(super) fn new(owner: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Self {
        Self(Arc::new(Borrowed { bytes: NonNull::from((*owner).as_ref()), _owner: owner }))
    }

    pub(super) fn get(&self) -> &[u8] {
        // SAFETY: the bytes are valid for as long as the owner is borrowed. The `Arc` that is held
        // keeps it alive and in its place, and lets nobody have it mutably.
        unsafe { self.0.bytes.as_ref() }
    }
}
