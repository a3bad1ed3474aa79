//! The geometry of gather and scatter: windows of an operand, at places that indices give.

use super::plan::{Place, Slot};
use super::view::{Axes, Axis, Layout};
use crate::ir::Indexing;
use crate::tensor::{Dims, ElementType};

/// One axis, with its strides in the operand, in the windows and in the indices.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    pub size: usize,
    pub strides: [isize; 3],
}

/// Nested loops, the innermost apart.
pub(crate) struct Nest {
    pub outer: [Layout; 3],
    pub inner: Loop,
}

impl Nest {
    fn new(loops: impl Iterator<Item = Loop>) -> Self {
        let mut loops: Vec<Loop> = loops.filter(|each| each.size > 1).collect();
        loops.dedup_by(|inner, outer| {
            let adjoin = outer.strides == inner.strides.map(|stride| stride * inner.size as isize);
            if adjoin {
                *outer = Loop { size: outer.size * inner.size, ..*inner };
            }
            adjoin
        });
        let inner = loops.pop().unwrap_or(Loop { size: 1, strides: [1; 3] });
        let axes = |side: usize| {
            loops
                .iter()
                .map(|each| Axis { size: each.size, stride: each.strides[side] })
                .collect::<Axes>()
        };
        Self { outer: [0, 1, 2].map(|side| Layout { start: 0, axes: axes(side) }), inner }
    }

    pub(crate) fn count(&self) -> usize {
        self.outer[0].count() * self.inner.size
    }

    /// All the loops, over the operand (0), the windows (1) or the indices (2).
    pub(crate) fn layout(&self, side: usize) -> Layout {
        let mut layout = self.outer[side].clone();
        layout.axes.push(Axis { size: self.inner.size, stride: self.inner.strides[side] });
        layout
    }
}

/// One entry of an index vector.
#[derive(Clone, Copy)]
pub(crate) struct Component {
    /// Where it is among the indices, from the start of the vector.
    pub position: isize,
    pub stride: isize,
    /// The window's size along its axis, and the last start at which the window fits.
    pub size: i64,
    pub most: i64,
}

/// What gather and scatter share. "The windows" are a gather's result, or a scatter's updates.
pub(crate) struct Windows {
    /// The operand, the windows and the indices.
    pub places: [Place; 3],
    pub index_type: ElementType,
    pub batch: Nest,
    pub window: Nest,
    pub components: Vec<Component>,
}

impl Windows {
    /// `slots` are the operand, the windows and the indices.
    pub(crate) fn new(indexing: &Indexing, slots: [&Slot; 3]) -> Self {
        let [operand, windows, mut indices] =
            slots.map(|slot| Layout::dense(slot.shape.dims()).axes);
        let vector = indexing.index_vector_axis;
        let component_stride =
            if vector < indices.len() { indices.remove(vector).stride } else { 0 };
        let batch_axes = (0..windows.len()).filter(|axis| !indexing.window_axes.contains(axis));
        let batch = batch_axes.zip(&indices).enumerate().map(|(at, (axis, index))| {
            let paired = indexing
                .index_batch_axes
                .iter()
                .position(|&axis| axis == at + usize::from(at >= vector));
            let stride = paired.map_or(0, |pair| operand[indexing.operand_batch_axes[pair]].stride);
            Loop { size: index.size, strides: [stride, windows[axis].stride, index.stride] }
        });
        let is_spanned = |axis: &usize| {
            !indexing.collapsed_axes.contains(axis) && !indexing.operand_batch_axes.contains(axis)
        };
        let mut sizes = Dims::from_elem(1, operand.len());
        let window = Nest::new(
            (0..operand.len()).filter(is_spanned).zip(&indexing.window_axes).map(|(axis, &to)| {
                sizes[axis] = windows[to].size;
                Loop {
                    size: windows[to].size,
                    strides: [operand[axis].stride, windows[to].stride, 0],
                }
            }),
        );
        let component = |(at, &axis): (isize, &usize)| Component {
            position: at * component_stride,
            stride: operand[axis].stride,
            size: sizes[axis] as i64,
            most: (operand[axis].size - sizes[axis]) as i64,
        };
        Self {
            places: slots.map(|slot| slot.place),
            index_type: slots[2].shape.element_type(),
            batch: Nest::new(batch),
            window,
            components: (0..).zip(&indexing.indexed_axes).map(component).collect(),
        }
    }
}
