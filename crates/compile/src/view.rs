//! Strided views, which make broadcast, reshape, slice, reverse and transpose free.

use hlostream_ir::tensor::{Dims, ElementType, row_major_strides};
use smallvec::{SmallVec, smallvec};

use super::place::{Place, PlanSlot};

/// One dimension of a [`Layout`]. The stride counts elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub size: usize,
    pub stride: isize,
}

pub type LayoutAxes = SmallVec<[Axis; 4]>;

/// Maps a tensor's indices to positions: `start` plus each index times its stride.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub start: isize,
    pub axes: LayoutAxes,
}

impl Layout {
    pub fn dense(dims: &[usize]) -> Self {
        let axis = |(&size, stride)| Axis { size, stride: stride as isize };
        Self { start: 0, axes: dims.iter().zip(row_major_strides(dims)).map(axis).collect() }
    }

    pub fn dims(&self) -> Dims {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The same positions in the same order, with as few axes as possible but at least one.
    pub fn merged(&self) -> Self {
        let mut axes = LayoutAxes::new();
        for &axis in self.axes.iter().filter(|axis| axis.size != 1) {
            match axes.last_mut() {
                Some(outer) if outer.stride == axis.stride * axis.size as isize => {
                    *outer = Axis { size: outer.size * axis.size, stride: axis.stride };
                }
                _ => axes.push(axis),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { size: 1, stride: 1 });
        }
        Self { start: self.start, axes }
    }

    /// Whether the elements are consecutive, in row-major order.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.axes.iter().rev().all(|axis| {
            let right = axis.size == 1 || axis.stride == expected;
            expected *= axis.size as isize;
            right
        })
    }

    /// Whether neighbours in memory lie along some axis other than the innermost.
    pub fn is_transposed(&self) -> bool {
        let mut strides = self.axes.iter().rev().filter(|a| a.size > 1).map(|axis| axis.stride);
        strides.next().is_some_and(|stride| stride.abs() > 1) && strides.any(|stride| stride == 1)
    }

    /// Whether each axis steps over all those with smaller strides.
    pub(crate) fn has_distinct_positions(&self) -> bool {
        let mut reach = 0;
        self.by_stride().axes.iter().rev().all(|axis| {
            let clears = axis.stride.unsigned_abs() > reach;
            reach += axis.stride.unsigned_abs() * (axis.size - 1);
            clears
        })
    }

    /// The same positions, ascending along every axis, with the longest strides first.
    pub(crate) fn by_stride(&self) -> Self {
        let mut layout = self.clone();
        layout.axes.retain(|axis| axis.size > 1);
        for axis in layout.axes.iter_mut().filter(|axis| axis.stride < 0) {
            layout.start += axis.stride * (axis.size as isize - 1);
            axis.stride = -axis.stride;
        }
        layout.axes.sort_unstable_by_key(|axis| -axis.stride);
        layout
    }

    /// The position of the element that is `index`th in row-major order.
    pub fn position(&self, mut index: usize) -> isize {
        let mut position = self.start;
        let Some((outermost, inner)) = self.axes.split_first() else { return position };
        for axis in inner.iter().rev() {
            position += (index % axis.size) as isize * axis.stride;
            index /= axis.size;
        }
        position + index as isize * outermost.stride
    }

    pub fn broadcast(&self, dims: &[usize], targets: &[usize]) -> Self {
        let mut axes: LayoutAxes = dims.iter().map(|&size| Axis { size, stride: 0 }).collect();
        for (axis, &target) in self.axes.iter().zip(targets).filter(|(axis, _)| axis.size != 1) {
            axes[target].stride = axis.stride;
        }
        Self { start: self.start, axes }
    }

    /// Keeps the given axes, in the given order.
    pub fn select(&self, axes: &[usize]) -> Self {
        Self { start: self.start, axes: axes.iter().map(|&axis| self.axes[axis]).collect() }
    }

    /// Keeps `size` indices of one axis, from `first` in steps of `step`.
    pub fn narrow(&mut self, axis: usize, first: usize, size: usize, step: isize) {
        let stride = self.axes[axis].stride;
        self.start += first as isize * stride;
        self.axes[axis] = Axis { size, stride: if size > 1 { stride * step } else { stride } };
    }

    /// The same elements with other dimensions, if strides can express that. None may be zero.
    pub fn reshape(&self, dims: &[usize]) -> Option<Self> {
        let mut left = self.merged().axes;
        let mut axes: LayoutAxes = smallvec![Axis { size: 1, stride: 0 }; dims.len()];
        for (axis, &size) in axes.iter_mut().zip(dims).rev().filter(|&(_, &size)| size != 1) {
            let source = left.pop().filter(|source| source.size.is_multiple_of(size))?;
            *axis = Axis { size, stride: source.stride };
            if source.size > size {
                left.push(Axis { size: source.size / size, stride: source.stride * size as isize });
            }
        }
        Some(Self { start: self.start, axes })
    }
}

/// Moves a view by an index that is known only at run time: the integer at `index`, clamped to
/// `0..=most`, times `stride` elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shift {
    pub index: Place,
    pub element: ElementType,
    pub most: usize,
    pub stride: isize,
}

/// A strided tensor in memory. Positions count elements from `place`, and are never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub place: Place,
    pub element: ElementType,
    pub layout: Layout,
    pub shifts: Vec<Shift>,
}

impl View {
    /// The place of the first element, before any shift.
    pub fn first_place(&self) -> Place {
        let skipped = self.layout.start as usize * self.element.size_bytes();
        Place { offset_bytes: self.place.offset_bytes + skipped, ..self.place }
    }

    /// With the given axes, in the given order.
    pub fn reordered(&self, axes: &[usize]) -> Self {
        Self { layout: self.layout.select(axes), ..self.clone() }
    }
}

impl From<&PlanSlot> for View {
    fn from(slot: &PlanSlot) -> Self {
        let element = slot.shape.element_type();
        let layout = Layout::dense(slot.shape.dims());
        Self { place: slot.place, element, layout, shifts: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reshaping_keeps_every_position_or_declines() {
        let mut columns = Layout::dense(&[6, 12]);
        columns.narrow(1, 4, 4, 1);
        let split = columns.reshape(&[2, 3, 1, 2, 2]).unwrap();
        assert!((0..24).all(|index| split.position(index) == columns.position(index)));
        assert_eq!(split.position(5), 17);
        assert_eq!(columns.reshape(&[24]), None);
        assert_eq!(columns.reshape(&[3, 8]), None);
    }
}
