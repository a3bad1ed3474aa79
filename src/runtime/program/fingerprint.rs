//! The hash that identifies a program.

use std::fmt;
use std::hash::Hash;

use xxhash_rust::xxh3::Xxh3Default;

/// Identifies a program with its options and argument shapes. It displays as 32 hex digits.
///
/// It is the same in every process of one build of hlostream. It is not a cryptographic hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(u128);

impl Fingerprint {
    pub(crate) fn of(value: impl Hash) -> Self {
        let mut hasher = Xxh3Default::new();
        value.hash(&mut hasher);
        Self(hasher.digest128())
    }

    /// Half of its bits.
    pub(crate) fn short(self) -> u64 {
        self.0 as u64
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
