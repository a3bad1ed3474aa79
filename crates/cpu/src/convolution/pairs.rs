//! An input of 16 bits whose groups have an odd number of features, with a zero after each group.

use hlostream_ir::error::Result;
use hlostream_pool::Pool;

use crate::address::Address;
use crate::context::{Scratch, split};

#[derive(Clone, Copy)]
pub(super) struct OddInput {
    /// Of all pixels.
    pub groups: usize,
    /// In each group.
    pub features: usize,
}

impl OddInput {
    pub(super) fn evened_bytes(self) -> usize {
        self.groups * (self.features + 1) * size_of::<u16>()
    }

    /// # Safety
    /// `input` must be readable for all the groups.
    pub(super) unsafe fn evened(self, pool: &Pool, input: Address) -> Result<Scratch> {
        let Self { groups, features } = self;
        let mut scratch = Scratch::try_new(self.evened_bytes())?;
        let evened = scratch.address();
        split(pool, groups, groups * features / 3, |some| {
            // SAFETY: the groups are within the input, and have their own part of the scratch space.
            let copy = |features: usize| unsafe {
                for group in some.clone() {
                    let from = input.get::<u16>().add(group * features);
                    let to = evened.get::<u16>().add(group * (features + 1));
                    to.copy_from_nonoverlapping(from, features);
                    to.add(features).write(0);
                }
            };
            // With a length that is known, a pixel's colours take no call.
            if features == 3 { copy(3) } else { copy(features) }
        });
        Ok(scratch)
    }
}
