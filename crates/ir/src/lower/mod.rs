//! Ops that the core lacks, built from those that it has. Both front ends use these.

mod bits;
mod formula;
pub mod math;
mod product;
pub mod random;

pub use formula::FormulaTerm;

use super::eval::Scalar;
use super::{BinaryOp, Computation, GraphBuilder, Op, ValueId};
use crate::error::{Result, ensure};
use crate::tensor::{Dims, ElementType, Literal, Shape};

/// None of these adds an op that would change nothing.
impl GraphBuilder {
    pub fn element(&self, value: ValueId) -> ElementType {
        self.shape(value).element_type()
    }

    pub fn dims(&self, value: ValueId) -> Dims {
        self.shape(value).dims().into()
    }

    pub fn constant(&mut self, literal: impl Into<Literal>) -> Result<ValueId> {
        self.value(Op::Constant(literal.into()), &[])
    }

    /// A tensor whose elements are all `value`.
    pub fn splat(&mut self, value: Scalar, shape: &Shape) -> Result<ValueId> {
        let scalar = self.constant(value.to_literal(shape.element_type()))?;
        self.broadcast(scalar, shape.dims(), &[])
    }

    pub fn zeros(&mut self, shape: &Shape) -> Result<ValueId> {
        self.splat(Scalar::Int(0), shape)
    }

    pub fn broadcast(&mut self, value: ValueId, dims: &[usize], axes: &[usize]) -> Result<ValueId> {
        if self.shape(value).dims() == dims && axes.iter().copied().eq(0..dims.len()) {
            return Ok(value);
        }
        self.value(Op::Broadcast { dims: dims.into(), axes: axes.into() }, &[value])
    }

    /// Broadcasts `value` to `dims` if it is a scalar.
    pub fn spread(&mut self, value: ValueId, dims: &[usize]) -> Result<ValueId> {
        if self.shape(value).rank() == 0 { self.broadcast(value, dims, &[]) } else { Ok(value) }
    }

    pub fn reshape(&mut self, value: ValueId, dims: &[usize]) -> Result<ValueId> {
        if self.shape(value).dims() == dims {
            return Ok(value);
        }
        self.value(Op::Reshape { dims: dims.into() }, &[value])
    }

    pub fn transpose(&mut self, value: ValueId, permutation: &[usize]) -> Result<ValueId> {
        if permutation.iter().copied().eq(0..self.shape(value).rank()) {
            return Ok(value);
        }
        self.value(Op::Transpose { permutation: permutation.into() }, &[value])
    }

    pub fn convert(&mut self, value: ValueId, element: ElementType) -> Result<ValueId> {
        if self.element(value) == element {
            Ok(value)
        } else {
            self.value(Op::Convert(element), &[value])
        }
    }

    /// The size of one dimension, which must exist.
    pub fn dim(&self, value: ValueId, axis: usize) -> Result<usize> {
        let shape = self.shape(value);
        ensure!(axis < shape.rank(), InvalidProgram, "{shape} has no dimension {axis}");
        Ok(shape.dims()[axis])
    }

    /// The part of `value` that lies in `range` along one axis.
    pub fn slice_along(
        &mut self,
        value: ValueId,
        axis: usize,
        range: std::ops::Range<usize>,
    ) -> Result<ValueId> {
        if range == (0..self.dim(value, axis)?) {
            return Ok(value);
        }
        let mut limits = self.dims(value);
        let mut starts = Dims::from_elem(0, limits.len());
        let strides = Dims::from_elem(1, limits.len());
        starts[axis] = range.start;
        limits[axis] = range.end;
        self.value(Op::Slice { starts, limits, strides }, &[value])
    }

    /// Element `index` of a vector, as a scalar.
    pub fn item(&mut self, vector: ValueId, index: usize) -> Result<ValueId> {
        let one = self.slice_along(vector, 0, index..index + 1)?;
        self.reshape(one, &[])
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(&mut self, values: &[ValueId], axis: usize) -> Result<ValueId> {
        let mut dims = self.dims(values[0]);
        dims.insert(axis, 1);
        let layers =
            values.iter().map(|&value| self.reshape(value, &dims)).collect::<Result<Vec<_>>>()?;
        self.value(Op::Concatenate { axis }, &layers)
    }

    /// Reduces with an op for which zero is the identity.
    pub fn reduce_from_zero(
        &mut self,
        op: BinaryOp,
        value: ValueId,
        axes: &[usize],
    ) -> Result<ValueId> {
        let element = self.element(value);
        let zero = self.zeros(&Shape::scalar(element))?;
        self.value(Op::Reduce { axes: axes.into(), body: combiner(op, element)? }, &[value, zero])
    }
}

/// The computation that applies `op` to two scalars.
pub fn combiner(op: BinaryOp, element: ElementType) -> Result<Computation> {
    let mut body = GraphBuilder::new();
    let operands = [(); 2].map(|()| body.parameter(Shape::scalar(element)));
    let result = body.value(Op::Binary(op), &operands)?;
    Ok(body.finish(vec![result]).into())
}
