//! Turns a gather of single elements into index arithmetic and a look-up in a flat table, all of
//! which fuse with their neighbours.

use hlostream_ir::error::Result;
use hlostream_ir::tensor::{ElementType, Shape, row_major_strides};
use hlostream_ir::{BinaryOp, Indexing, Op, ValueId};
use smallvec::smallvec;

use super::emitter::Emitter;
use crate::patterns::{is_lookup, scalar};

impl Emitter {
    pub(super) fn as_lookup(
        &mut self,
        indexing: &Indexing,
        slice_sizes: &[usize],
        [operand, indices]: [ValueId; 2],
    ) -> Result<Option<ValueId>> {
        let count = self.shape(operand).element_count();
        if slice_sizes.iter().any(|&size| size != 1)
            || i32::try_from(count).is_err()
            || self.shape(indices).element_count() == 0
            || is_lookup(indexing, self.shape(operand), self.shape(indices))
        {
            return Ok(None);
        }
        let sizes = self.dims(operand);
        let vector = indexing.index_vector_axis;
        let mut dims = self.dims(indices);
        if vector < dims.len() {
            dims.remove(vector);
        }
        let mut coordinates = Vec::new();
        for (at, &axis) in indexing.indexed_axes.iter().enumerate() {
            let component = self.component(indices, vector, at)?;
            let component = self.value(Op::Reshape { dims: dims.clone() }, &[component])?;
            // The look-up itself clamps, which is enough if the table has no other axis.
            let is_enough =
                sizes[axis] == count && self.shape(indices).element_type() == ElementType::I32;
            let clamped = if is_enough { component } else { self.clamp(component, sizes[axis])? };
            coordinates.push((axis, clamped));
        }
        for (&axis, &along) in indexing.operand_batch_axes.iter().zip(&indexing.index_batch_axes) {
            let shape = Shape::new(ElementType::I32, [sizes[axis]]);
            let counting = self.value(Op::Iota { shape, axis: 0 }, &[])?;
            let along = along - usize::from(along > vector);
            coordinates.push((axis, self.broadcast(counting, &dims, &[along])?));
        }
        let strides = row_major_strides(&sizes);
        let mut position = self.splat(0i32.into(), &dims)?;
        for (axis, coordinate) in coordinates {
            let stride = self.splat((strides[axis] as i32).into(), &dims)?;
            let term = self.binary(BinaryOp::Multiply, coordinate, stride)?;
            position = self.binary(BinaryOp::Add, term, position)?;
        }
        let table = self.value(Op::Reshape { dims: smallvec![count] }, &[operand])?;
        let flat = Indexing::flat(dims.len());
        let gather = Op::Gather { indexing: Box::new(flat), slice_sizes: smallvec![1] };
        let found = self.value(gather, &[table, position])?;
        indexing.window_axes.iter().for_each(|&axis| dims.insert(axis, 1));
        self.value(Op::Reshape { dims }, &[found]).map(Some)
    }

    /// One entry of every index vector, from before the entries were joined if they were.
    fn component(&mut self, indices: ValueId, vector: usize, at: usize) -> Result<ValueId> {
        if vector == self.shape(indices).rank() {
            return Ok(indices);
        }
        if let Some((&Op::Concatenate { axis }, parts)) = self.producer(indices)
            && axis == vector
            && parts.iter().all(|&part| self.shape(part).dims()[axis] == 1)
        {
            return Ok(parts[at]);
        }
        self.slice_along(indices, vector, at..at + 1, 1)
    }

    /// Integers of any type as the nearest `i32`s in `0..size`.
    fn clamp(&mut self, mut index: ValueId, size: usize) -> Result<ValueId> {
        if self.shape(index).element_type().bits() < 32 {
            index = self.value(Op::Convert(ElementType::I32), &[index])?;
        }
        let element = self.shape(index).element_type();
        let dims = self.dims(index);
        for (op, bound) in [(BinaryOp::Maximum, 0), (BinaryOp::Minimum, size - 1)] {
            let bound = self.splat(scalar(element, bound as f64), &dims)?;
            index = self.binary(op, index, bound)?;
        }
        self.value(Op::Convert(ElementType::I32), &[index])
    }
}
