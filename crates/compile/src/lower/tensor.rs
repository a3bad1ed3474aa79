//! Values that may not be in memory yet, and how they get there.

use hlostream_ir::tensor::{ElementType, Literal, Shape};

use super::Lowerer;
use super::fusion::ExprId;
use crate::kernel::Kernel;
use crate::plan::{Base, Place, PlanSlot};
use crate::view::{Layout, Shift, View};

/// What a tensor's layout gives positions in.
#[derive(Clone)]
pub(super) enum Source {
    Memory {
        place: Place,
        element: ElementType,
        shifts: Vec<Shift>,
    },
    /// The values of an expression, in the order of its fusion's indices.
    Expr(ExprId),
    /// The same value everywhere.
    Scalar(Literal),
    /// Each position holds its own number.
    Position,
}

#[derive(Clone)]
pub(super) struct Tensor {
    pub source: Source,
    pub layout: Layout,
    /// The source's values are converted to this type as they are read.
    pub element: ElementType,
}

/// The storage that a tensor looks into.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Viewed {
    Memory(Base),
    Expr(ExprId),
}

impl From<&PlanSlot> for Tensor {
    fn from(slot: &PlanSlot) -> Self {
        View::from(slot).into()
    }
}

impl From<View> for Tensor {
    fn from(View { place, element, layout, shifts }: View) -> Self {
        Self { source: Source::Memory { place, element, shifts }, layout, element }
    }
}

impl Tensor {
    pub(super) fn splat(scalar: Literal, dims: &[usize]) -> Self {
        let element = scalar.shape().element_type();
        let layout = Layout::dense(&[]);
        Self { source: Source::Scalar(scalar), layout: layout.broadcast(dims, &[]), element }
    }

    pub(super) fn shape(&self) -> Shape {
        Shape::new(self.element, self.layout.dims())
    }

    pub(super) fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    pub(super) fn transposed(self, permutation: &[usize]) -> Self {
        Self { layout: self.layout.select(permutation), ..self }
    }

    pub(super) fn viewed(&self) -> Option<Viewed> {
        match self.source {
            Source::Memory { place, .. } => Some(Viewed::Memory(place.base)),
            Source::Expr(expr) => Some(Viewed::Expr(expr)),
            Source::Scalar(_) | Source::Position => None,
        }
    }

    /// Whether it is stored, and so large and so transposed that reading it in order would use
    /// little of each cache line.
    pub(super) fn is_read_across_grain(&self) -> bool {
        const MOST_GATHERED: usize = 1024;
        /// Vector loads can skip this many elements.
        const MOST_STRIDE: usize = 4;
        let layout = self.layout.merged();
        let stride = layout.axes[layout.axes.len() - 1].stride.unsigned_abs();
        self.viewed().is_some()
            && layout.count() > MOST_GATHERED
            && layout.is_transposed()
            && stride > MOST_STRIDE
    }

    /// Half-precision memory as `f32`, without a converted copy: products read it as it is stored.
    pub(super) fn widened(self) -> Option<Self> {
        let is_half = self.element.is_half();
        (is_half && matches!(self.source, Source::Memory { .. }))
            .then_some(Self { element: ElementType::F32, ..self })
    }
}

impl Lowerer<'_> {
    /// The memory that a tensor reads, in the type that is stored there, if it can have any.
    pub(super) fn memory(&mut self, tensor: &Tensor) -> Option<View> {
        let (place, element, shifts) = match &tensor.source {
            Source::Memory { place, element, shifts } => (*place, *element, shifts.clone()),
            &Source::Expr(expr) => (self.spill(expr), tensor.element, Vec::new()),
            Source::Scalar(_) | Source::Position => return None,
        };
        Some(View { place, element, layout: tensor.layout.clone(), shifts })
    }

    /// A tensor in memory, with any strides. A half-precision one may still need widening.
    pub(super) fn view(&mut self, tensor: Tensor) -> View {
        self.memory(&tensor).unwrap_or_else(|| (&self.copy(tensor)).into())
    }

    /// A tensor in dense memory.
    pub(super) fn dense(&mut self, tensor: Tensor) -> PlanSlot {
        if tensor.layout.is_contiguous()
            && let Some(view) = self.memory(&tensor)
            && view.element == tensor.element
            && view.shifts.is_empty()
        {
            return PlanSlot { place: view.first_place(), shape: tensor.shape() };
        }
        if let (Source::Scalar(scalar), 1) = (&tensor.source, tensor.layout.count()) {
            return PlanSlot { shape: tensor.shape(), ..self.draft.constant(scalar.clone()) };
        }
        self.copy(tensor)
    }

    /// A tensor in a fresh buffer.
    pub(super) fn copy(&mut self, tensor: Tensor) -> PlanSlot {
        let slot = self.draft.buffer(tensor.shape());
        self.write(tensor, (&slot).into());
        slot
    }

    /// Puts a tensor's elements at `to`, which has its dimensions.
    pub(super) fn write(&mut self, tensor: Tensor, to: View) {
        if tensor.layout.count() == 0 {
            return;
        }
        if let Some((in_order, to)) = self.in_order_of_computing(&tensor, &to) {
            return self.compute_into(&in_order, to);
        }
        let in_memory = if self.is_being_computed(&tensor) { None } else { self.memory(&tensor) };
        match in_memory {
            Some(from) if from.element == to.element => {
                self.draft.kernel(Kernel::Copy { from, to })
            }
            _ => self.compute_into(&tensor, to),
        }
    }

    /// Both sides of a write with their axes in another order, if an open fusion then has the tensor
    /// at hand and can store it as fast as a copy would.
    fn in_order_of_computing(&self, tensor: &Tensor, to: &View) -> Option<(Tensor, View)> {
        let is_candidate = matches!(tensor.source, Source::Expr(_))
            && !tensor.is_read_across_grain()
            && !self.is_being_computed(tensor);
        if !is_candidate {
            return None;
        }
        let mut order: Vec<usize> = (0..tensor.layout.axes.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(tensor.layout.axes[axis].stride));
        let in_order = tensor.clone().transposed(&order);
        let to = View { layout: to.layout.select(&order), ..to.clone() };
        self.is_being_computed_without_rows(&in_order).then_some((in_order, to))
    }

    pub(super) fn reshape(&mut self, tensor: Tensor, dims: &[usize]) -> Tensor {
        if let Some(layout) = tensor.layout.reshape(dims) {
            return tensor.with_layout(layout);
        }
        let in_order = match tensor.layout.is_transposed() && tensor.viewed().is_some() {
            true => (&self.copy(tensor)).into(),
            false => self.in_order(&tensor),
        };
        in_order.with_layout(Layout::dense(dims))
    }
}
