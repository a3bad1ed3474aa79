//! Splits a long scatter that accumulates into a small table, such as a histogram. Each part of the
//! updates gets a table of its own, so that the parts can run at once, and the tables are combined
//! afterwards.

use hlostream_ir::error::Result;
use hlostream_ir::tensor::Dims;
use hlostream_ir::{Computation, Indexing, Op, ValueId};
use smallvec::smallvec;

use super::emitter::Emitter;
use crate::patterns::{combiner, identity};

/// A part has at least this many updates, and this many for each element of its table.
const LEAST_UPDATES: usize = 16 << 10;
const LEAST_UPDATES_EACH: usize = 4;
const MOST_PARTS: usize = 16;

impl Emitter {
    pub(super) fn in_tallies(
        &mut self,
        indexing: &Indexing,
        combine: &Computation,
        [table, indices, updates]: [ValueId; 3],
    ) -> Result<Option<ValueId>> {
        let element = self.shape(table).element_type();
        let starts_with_batch = indexing.index_vector_axis != 0
            && !indexing.window_axes.contains(&0)
            && indexing.operand_batch_axes.is_empty();
        // Narrower types round or saturate so soon that the order of their updates shows.
        let is_wide = element.bits() >= 32 && !element.is_complex();
        let Some(op) = combiner(combine).filter(|_| starts_with_batch && is_wide) else {
            return Ok(None);
        };
        let least = LEAST_UPDATES.max(self.shape(table).element_count() * LEAST_UPDATES_EACH);
        let most_parts = MOST_PARTS.min(self.shape(updates).element_count() / least);
        let length = self.dims(updates)[0];
        let shares_evenly =
            |parts: &usize| parts.is_multiple_of(2) && length.is_multiple_of(*parts);
        let Some(parts) = (2..=most_parts).rfind(shares_evenly) else { return Ok(None) };

        let mut split = |value: ValueId| {
            let mut dims = self.dims(value);
            dims[0] = length / parts;
            dims.insert(0, parts);
            self.value(Op::Reshape { dims }, &[value])
        };
        let indices = split(indices)?;
        let updates = split(updates)?;
        let mut dims = self.dims(table);
        dims.insert(0, parts);
        let empty = self.splat(identity(op, element), &dims)?;
        let moved = |axes: &Dims| axes.iter().map(|axis| axis + 1).collect();
        let indexing = Box::new(Indexing {
            window_axes: moved(&indexing.window_axes),
            collapsed_axes: moved(&indexing.collapsed_axes),
            operand_batch_axes: smallvec![0],
            index_batch_axes: smallvec![0],
            indexed_axes: moved(&indexing.indexed_axes),
            index_vector_axis: indexing.index_vector_axis + 1,
        });
        let scatter = Op::Scatter { indexing, combine: combine.clone() };
        let tallies = self.value(scatter, &[empty, indices, updates])?;
        let total = self.reduce(op, tallies, &smallvec![0])?;
        self.binary(op, table, total).map(Some)
    }
}
