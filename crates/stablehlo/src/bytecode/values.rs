//! From the numbers that bytecode gives values to the slots of the syntax tree.
//!
//! A region reserves numbers for all its own values when it opens, and regions within it number on
//! from there. Numbering starts again inside an op that is isolated from what is above it.

use crate::syntax::ValueSlot;

#[derive(Clone, Copy)]
pub(super) struct Numbered {
    pub slot: ValueSlot,
    pub type_index: usize,
}

#[derive(Default)]
pub(super) struct Numbering {
    /// The open regions that can be seen from here, innermost last.
    regions: Vec<Numbers>,
    /// How many slots the current function has so far.
    pub slot_count: usize,
}

/// The numbers that one region has reserved.
pub(super) struct Numbers {
    first: usize,
    end: usize,
    defined: Vec<Numbered>,
}

impl Numbering {
    /// Hides the open regions, and gives them for [`restore`](Self::restore).
    pub(super) fn isolate(&mut self) -> Vec<Numbers> {
        std::mem::take(&mut self.regions)
    }

    pub(super) fn restore(&mut self, hidden: Vec<Numbers>) {
        self.regions = hidden;
    }

    pub(super) fn open_region(&mut self, value_count: usize) {
        let first = self.regions.last().map_or(0, |outer| outer.end);
        let end = first.saturating_add(value_count);
        self.regions.push(Numbers { first, end, defined: Vec::new() });
    }

    pub(super) fn close_region(&mut self) {
        self.regions.pop();
    }

    /// Gives the next number a slot of its own.
    pub(super) fn define(&mut self, type_index: usize) {
        self.alias(Numbered { slot: self.slot_count, type_index });
        self.slot_count += 1;
    }

    /// Makes the next number stand for `value`.
    pub(super) fn alias(&mut self, value: Numbered) {
        self.regions.last_mut().expect("values are defined in a region").defined.push(value);
    }

    pub(super) fn get(&self, number: usize) -> Option<Numbered> {
        let region = self.regions.partition_point(|region| region.end <= number);
        let Numbers { first, defined, .. } = self.regions.get(region)?;
        defined.get(number - first).copied()
    }
}
