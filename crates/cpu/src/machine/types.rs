//! The types of the values that instructions work on.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    /// One 64-bit integer: an address, or something to compute one from.
    Address,
    /// Lanes of 32 bits.
    Narrow,
    /// Lanes of 64 bits.
    Wide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct MachineType {
    pub class: Class,
    pub lanes: u8,
}

impl MachineType {
    pub(super) const ADDRESS: Self = Self { class: Class::Address, lanes: 1 };

    pub(super) fn lane_bytes(self) -> usize {
        if self.class == Class::Narrow { 4 } else { 8 }
    }

    /// For a [`Pick`](super::function::MachineOp::Pick), where each unit of so many bytes comes from.
    pub(super) fn picked(self, [first, step]: [u8; 2], unit_bytes: usize, unit: usize) -> usize {
        let units = self.lane_bytes() / unit_bytes;
        let lane =
            (usize::from(first) + unit / units * usize::from(step)) % usize::from(self.lanes);
        lane * units + unit % units
    }

    pub(super) fn size_bytes(self) -> usize {
        self.lane_bytes() * usize::from(self.lanes)
    }
}
