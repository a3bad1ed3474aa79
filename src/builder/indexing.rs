//! Reading and updating the part of a tensor that an index selects.
//!
//! An index is carried out in two steps. Its ranges cut a region out of the tensor, and its tensors
//! then pick from that region. Positions are clamped first, so that a gather and the scatter that
//! is its derivative touch the same elements.

use std::borrow::Borrow;

use super::axes::axis_below;
use super::index::Subscript;
use super::operand::broadcast_together;
use super::{Index, Operand, Value};
use crate::error::{Result, ensure, err};
use crate::ir::lower::combiner;
use crate::ir::{BinaryOp, Computation, GraphBuilder, Indexing, Op, other_axes, pick};
use crate::tensor::{Dims, ElementType, Shape};

/// Indexing.
impl Value {
    /// The part that `index` selects: `x.at((0, .., 1..))` is NumPy's `x[0, :, 1:]`.
    #[track_caller]
    pub fn at(&self, index: impl Into<Index>) -> Value {
        let index = index.into();
        self.compose(|| {
            let selection = ResolvedIndex::new(self, index)?;
            selection.read(&selection.region(self))
        })
    }

    /// A copy in which the part that `index` selects is `value`, broadcast. Which value a repeated
    /// position gets is not specified.
    #[track_caller]
    pub fn set(&self, index: impl Into<Index>, value: impl Into<Operand>) -> Value {
        self.update(index.into(), self.like(value), false)
    }

    /// A copy in which `value` is added to the part that `index` selects, once for each time that a
    /// position is selected.
    #[track_caller]
    pub fn add_at(&self, index: impl Into<Index>, value: impl Into<Operand>) -> Value {
        self.update(index.into(), self.like(value), true)
    }

    /// The slices at `positions` along `axis`, whose axes take that one's place.
    #[track_caller]
    pub fn take(&self, positions: impl Borrow<Value>, axis: isize) -> Value {
        self.compose(|| {
            let before = std::iter::repeat_n(.., self.axis(axis)?);
            Ok(self.at((Index::from_iter(before), positions.borrow())))
        })
    }

    /// One element for each of `positions`, which has this rank, like NumPy's `take_along_axis`.
    #[track_caller]
    pub fn take_along(&self, positions: impl Borrow<Value>, axis: isize) -> Value {
        let positions = positions.borrow();
        self.compose(|| {
            let along = self.axis(axis)?;
            let dims = self.dims()?;
            let same = positions.shape()?.rank() == dims.len();
            ensure!(same, InvalidProgram, "{self:?} and positions {positions:?} differ in rank");
            let entry = |axis: usize| {
                let mut line = Dims::from_elem(1, dims.len());
                line[axis] = dims[axis];
                let counting = || self.builder().iota(Shape::new(ElementType::I64, &line), axis);
                if axis == along { positions.clone() } else { counting() }
            };
            Ok(self.at(Index::from_iter((0..dims.len()).map(entry))))
        })
    }

    /// The `size` slices along `axis` from the integer scalar `start` on. If they would not fit,
    /// `start` moves to the nearest place where they do, so a negative one counts as 0.
    #[track_caller]
    pub fn dynamic_slice(&self, start: impl Into<Operand>, size: usize, axis: isize) -> Value {
        let start = start.into().of_type(self.builder(), ElementType::I64);
        self.compose(|| {
            let axis = self.axis(axis)?;
            let mut sizes = Dims::from_slice(self.dims()?);
            sizes[axis] = size;
            let operands = [vec![self.clone()], self.starts(&start, axis)?].concat();
            Ok(self.builder().op(Op::DynamicSlice { sizes }, &operands))
        })
    }

    /// A copy that has `update` along `axis` from the integer scalar `start` on, which moves as in
    /// [`dynamic_slice`](Self::dynamic_slice). The other axes of `update` are broadcast.
    ///
    /// A loop's state is updated in place, which suits a cache that grows with each turn.
    #[track_caller]
    pub fn dynamic_update_slice(
        &self,
        start: impl Into<Operand>,
        update: impl Into<Operand>,
        axis: isize,
    ) -> Value {
        let start = start.into().of_type(self.builder(), ElementType::I64);
        let update = self.like(update);
        self.compose(|| {
            let axis = self.axis(axis)?;
            let mut sizes = Dims::from_slice(self.dims()?);
            let later_axes = sizes.len() - 1 - axis;
            sizes[axis] = update.dims()?.iter().rev().nth(later_axes).copied().unwrap_or(1);
            let tensors = vec![self.clone(), update.broadcast_to(sizes)];
            let operands = [tensors, self.starts(&start, axis)?].concat();
            Ok(self.builder().op(Op::DynamicUpdateSlice, &operands))
        })
    }

    /// A position for each axis: `start` for `axis`, and 0 for the others.
    fn starts(&self, start: &Value, axis: usize) -> Result<Vec<Value>> {
        let is_position = start.element()?.is_integer() && start.dims()?.is_empty();
        ensure!(is_position, InvalidProgram, "the start must be an integer scalar, not {start:?}");
        let mut starts = vec![start.like(0); self.shape()?.rank()];
        starts[axis] = start.clone();
        Ok(starts)
    }

    /// A new last axis of `classes` elements: 1 at the position that this holds, and 0 elsewhere.
    #[track_caller]
    pub fn one_hot(&self, classes: usize, element: ElementType) -> Value {
        self.compose(|| {
            let all = self.builder().arange(ElementType::I64, classes);
            Ok(self.as_positions()?.expand_dims(-1).eq(all).astype(element))
        })
    }

    fn as_positions(&self) -> Result<Value> {
        let integer = self.element()?.is_integer();
        ensure!(integer, InvalidProgram, "expected integer positions, found {self:?}");
        let wraps = self.element()? == ElementType::U64;
        Ok(if wraps { self.minimum(i64::MAX) } else { self.clone() }.astype(ElementType::I64))
    }

    #[track_caller]
    fn update(&self, index: Index, value: Value, adds: bool) -> Value {
        self.compose(|| {
            let same = value.element()? == self.element()?;
            ensure!(same, InvalidProgram, "cannot update {self:?} with {value:?}");
            let selection = ResolvedIndex::new(self, index)?;
            let region = selection.write(&selection.region(self), &value, adds)?;
            selection.put_back(self, &region)
        })
    }
}

/// An index, worked out for one shape.
#[derive(Default)]
struct ResolvedIndex {
    /// The region, as a slice with an entry for each axis of the tensor.
    starts: Dims,
    counts: Dims,
    strides: Dims,
    reversed: Dims,
    /// The region's dimensions, once axes are added and removed.
    dims: Dims,
    /// The axes of the region that are picked from, and the positions along each, of one shape.
    picked: Dims,
    positions: Vec<Value>,
    /// An ellipsis parts the picked axes around it, even if it stands for none.
    picked_before_ellipsis: usize,
}

impl ResolvedIndex {
    fn new(tensor: &Value, index: Index) -> Result<Self> {
        let shape = tensor.shape()?;
        let entries = spell_out(index, shape)?;
        // Beside tensors, an integer is one more tensor, which decides where their axes go.
        let picks = entries.iter().any(|entry| matches!(entry, Subscript::Tensor(_)));

        let mut this = Self::default();
        for entry in entries {
            let axis = this.starts.len();
            let size = shape.dims().get(axis).copied().unwrap_or_default();
            match entry {
                Subscript::NewAxis => this.dims.push(1),
                Subscript::Ellipsis => this.picked_before_ellipsis = this.picked.len(),
                Subscript::Slice { start, end, step } => this.slice(start, end, step, size)?,
                Subscript::Tensor(positions) => {
                    let positions = positions.as_positions()?;
                    let from_start = positions.lt(0).select(&positions + size, &positions);
                    this.pick(from_start.clip(0, size.saturating_sub(1)), size);
                }
                Subscript::Position(at) => {
                    let at = axis_below(at, size, "").map_err(|_| {
                        err!(InvalidProgram, "{at} is out of range for axis {axis} of {shape}")
                    })?;
                    match picks {
                        true => this.pick(tensor.builder().constant(at as i64), size),
                        false => this.span(at, 1, 1),
                    }
                }
            }
        }

        this.positions = broadcast_together("index", &this.positions)?;
        Ok(this)
    }

    fn span(&mut self, start: usize, count: usize, stride: usize) {
        self.starts.push(start);
        self.counts.push(count);
        self.strides.push(if count > 1 { stride } else { 1 });
    }

    fn pick(&mut self, positions: Value, size: usize) {
        self.span(0, size, 1);
        self.picked.push(self.dims.len());
        self.dims.push(size);
        self.positions.push(positions);
    }

    /// Follows Python's rules for `start:end:step`.
    fn slice(
        &mut self,
        start: Option<isize>,
        end: Option<isize>,
        step: isize,
        size: usize,
    ) -> Result<()> {
        ensure!(step != 0, InvalidProgram, "a slice cannot have the step 0");
        let size = size as isize;
        let stride = step.unsigned_abs();
        let (least, most) = if step > 0 { (0, size) } else { (-1, size - 1) };
        let resolve = |at: isize| if at < 0 { at + size } else { at }.clamp(least, most);
        let (low, high) = if step > 0 { (start, end) } else { (end, start) };
        let low = low.map_or(least, resolve);
        let high = high.map_or(most, resolve);
        let count = usize::try_from(high - low).unwrap_or(0).div_ceil(stride);
        let first = match count {
            0 => 0,
            _ if step > 0 => low as usize,
            _ => high as usize - (count - 1) * stride,
        };
        if step < 0 {
            self.reversed.push(self.starts.len());
        }
        self.span(first, count, stride);
        self.dims.push(count);
        Ok(())
    }

    fn reverse(&self, region: Value) -> Value {
        let reverse = || region.op(Op::Reverse { axes: self.reversed.clone() });
        if self.reversed.is_empty() { region } else { reverse() }
    }

    fn is_whole(&self, tensor: &Value) -> bool {
        tensor.dims().is_ok_and(|dims| *dims == *self.counts)
    }

    fn region(&self, tensor: &Value) -> Value {
        let starts = self.starts.clone();
        let strides = self.strides.clone();
        let limit =
            |i: usize| starts[i] + (self.counts[i] * strides[i]).saturating_sub(strides[i] - 1);
        let slice = Op::Slice { limits: (0..starts.len()).map(limit).collect(), starts, strides };
        let region = if self.is_whole(tensor) { tensor.clone() } else { tensor.op(slice) };
        self.reverse(region).with_dims(&self.dims)
    }

    /// `tensor`, with `region` in the place that it was cut from.
    fn put_back(&self, tensor: &Value, region: &Value) -> Result<Value> {
        let builder = tensor.builder();
        let region = self.reverse(region.with_dims(&self.counts));
        if self.is_whole(tensor) {
            return Ok(region);
        }
        if self.strides.iter().all(|&stride| stride == 1) {
            let starts = self.starts.iter().map(|&start| builder.constant(start as i64));
            let operands = Vec::from_iter([tensor.clone(), region].into_iter().chain(starts));
            return Ok(builder.op(Op::DynamicUpdateSlice, &operands));
        }
        let dims = tensor.dims()?;
        let embed = |part: Value| part.embed(dims, &self.starts, &self.strides);
        Ok(embed(builder.full(ElementType::Bool, &self.counts, true)).select(embed(region), tensor))
    }

    /// The dimensions of the positions, which are none if they pick just one slice.
    fn batch(&self) -> Result<&[usize]> {
        self.positions.first().map_or(Ok(&[]), Value::dims)
    }

    /// The dimensions of what is selected, and those of its axes that come from the region.
    fn selected(&self) -> Result<(Dims, Dims)> {
        let batch = self.batch()?;
        let adjacent = self.picked.windows(2).all(|pair| pair[0] + 1 == pair[1])
            && !(1..self.picked.len()).contains(&self.picked_before_ellipsis);
        let place = self.picked.first().filter(|_| adjacent).copied().unwrap_or(0);
        let mut dims = pick(&self.dims, &other_axes(self.dims.len(), &[&self.picked]));
        dims.insert_from_slice(place, batch);
        let window_axes = (0..place).chain(place + batch.len()..dims.len()).collect();
        Ok((dims, window_axes))
    }

    /// The dimensions of what one set of positions picks.
    fn slice_sizes(&self) -> Dims {
        let mut sizes = self.dims.clone();
        self.picked.iter().for_each(|&axis| sizes[axis] = 1);
        sizes
    }

    /// `operands`, and then where the one picked slice starts along each axis.
    fn with_starts(&self, operands: &[Value]) -> Vec<Value> {
        let mut starts = vec![operands[0].builder().constant(0i64); self.dims.len()];
        self.picked.iter().zip(&self.positions).for_each(|(&axis, at)| starts[axis] = at.clone());
        [operands, &starts].concat()
    }

    /// What a gather or scatter needs: its dimension numbers and its indices.
    fn indexing(&self) -> Result<(Box<Indexing>, Value)> {
        let indexing = Indexing {
            window_axes: self.selected()?.1,
            collapsed_axes: self.picked.clone(),
            operand_batch_axes: Dims::new(),
            index_batch_axes: Dims::new(),
            indexed_axes: self.picked.clone(),
            index_vector_axis: self.batch()?.len(),
        };
        Ok((indexing.into(), self.positions[0].builder().stack(&self.positions, -1)))
    }

    fn read(&self, region: &Value) -> Result<Value> {
        let builder = region.builder();
        let sizes = self.slice_sizes();
        if self.picked.is_empty() {
            return Ok(region.clone());
        }
        if self.batch()?.is_empty() {
            let operands = self.with_starts(std::slice::from_ref(region));
            return Ok(builder
                .op(Op::DynamicSlice { sizes }, &operands)
                .with_dims(&self.selected()?.0));
        }
        let (indexing, indices) = self.indexing()?;
        Ok(builder.op(Op::Gather { indexing, slice_sizes: sizes }, &[region.clone(), indices]))
    }

    fn write(&self, region: &Value, value: &Value, adds: bool) -> Result<Value> {
        let builder = region.builder();
        let element = region.element()?;
        let value = value.broadcast_to(self.selected()?.0);
        if self.batch()?.is_empty() {
            let value = if adds { self.read(region)? + value } else { value };
            if self.picked.is_empty() {
                return Ok(value);
            }
            let operands =
                self.with_starts(&[region.clone(), value.with_dims(&self.slice_sizes())]);
            return Ok(builder.op(Op::DynamicUpdateSlice, &operands));
        }
        let (indexing, indices) = self.indexing()?;
        let combine = if adds { combiner(BinaryOp::Add, element)? } else { overwrite(element) };
        Ok(builder.op(Op::Scatter { indexing, combine }, &[region.clone(), indices, value]))
    }
}

/// The entries of `index`, with a whole range for each axis that an ellipsis or the end leaves.
fn spell_out(Index(mut entries): Index, shape: &Shape) -> Result<Vec<Subscript>> {
    let mut ellipses = (0..entries.len()).filter(|&at| matches!(entries[at], Subscript::Ellipsis));
    let place = ellipses.next().unwrap_or(entries.len());
    ensure!(ellipses.next().is_none(), InvalidProgram, "an index has only one ellipsis");
    let taken = entries
        .iter()
        .filter(|entry| !matches!(entry, Subscript::NewAxis | Subscript::Ellipsis))
        .count();
    ensure!(taken <= shape.rank(), InvalidProgram, "cannot index {taken} axes of {shape}");
    entries.splice(place..place, Index::from_iter(std::iter::repeat_n(.., shape.rank() - taken)).0);
    Ok(entries)
}

/// The body of a scatter that replaces what was there.
pub(super) fn overwrite(element: ElementType) -> Computation {
    let mut body = GraphBuilder::new();
    let [_, update] = [(); 2].map(|()| body.parameter(Shape::scalar(element)));
    body.finish(vec![update]).into()
}
