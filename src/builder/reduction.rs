//! Operations along axes: reductions, running sums and sorts.

use super::{Axes, Value};
use crate::compile::patterns::identity;
use crate::error::{Result, ensure};
use crate::ir::lower::combiner;
use crate::ir::{BinaryOp, Computation, Direction, GraphBuilder, Op, Window};
use crate::tensor::{Dims, ElementType, Shape};

/// Reductions. Sums count booleans as `i32`, and accumulate narrow floats in `f32`.
impl Value {
    /// The sum along `axes`.
    #[track_caller]
    pub fn sum(&self, axes: impl Into<Axes>) -> Value {
        self.widened(|x| Ok(x.reduce(BinaryOp::Add, &axes.into())))
    }

    /// The product along `axes`.
    #[track_caller]
    pub fn prod(&self, axes: impl Into<Axes>) -> Value {
        self.widened(|x| Ok(x.reduce(BinaryOp::Multiply, &axes.into())))
    }

    /// The greatest along `axes`, or NaN if there is one.
    #[track_caller]
    pub fn max(&self, axes: impl Into<Axes>) -> Value {
        self.reduce(BinaryOp::Maximum, &axes.into())
    }

    /// The least along `axes`, or NaN if there is one.
    #[track_caller]
    pub fn min(&self, axes: impl Into<Axes>) -> Value {
        self.reduce(BinaryOp::Minimum, &axes.into())
    }

    /// Whether any along `axes` is true, or not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Into<Axes>) -> Value {
        self.astype(ElementType::Bool).reduce(BinaryOp::Or, &axes.into())
    }

    /// Whether all along `axes` are true, or not zero.
    #[track_caller]
    pub fn all(&self, axes: impl Into<Axes>) -> Value {
        self.astype(ElementType::Bool).reduce(BinaryOp::And, &axes.into())
    }

    /// The mean along `axes`. That of integers or booleans is an `f32`.
    #[track_caller]
    pub fn mean(&self, axes: impl Into<Axes>) -> Value {
        let axes = axes.into();
        self.inexact().widened(|x| {
            let dims = x.dims()?;
            let count: usize = axes.resolve(x.shape()?)?.iter().map(|&axis| dims[axis]).product();
            Ok(x.sum(axes) / count)
        })
    }

    /// The mean squared distance from the mean along `axes`.
    #[track_caller]
    pub fn var(&self, axes: impl Into<Axes>) -> Value {
        let axes = axes.into();
        self.inexact().widened(|x| {
            let distance = &x - x.mean(Axes::keep(axes.clone()));
            let distance = if x.element()?.is_complex() { distance.abs() } else { distance };
            Ok(distance.square().mean(axes))
        })
    }

    /// The square root of the [variance](Self::var).
    #[track_caller]
    pub fn std(&self, axes: impl Into<Axes>) -> Value {
        self.var(axes).sqrt()
    }

    /// `log(sum(exp(x)))` along `axes`, without overflow.
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Value {
        let axes = axes.into();
        self.compose(|| {
            let peak = self.peak(&axes);
            let offset = peak.is_finite().select(&peak, 0);
            let total = (self - &offset).exp().sum(axes);
            Ok(total.log() + offset.with_dims(total.dims()?))
        })
    }

    /// Exponentials that sum to 1 along `axes`.
    #[track_caller]
    pub fn softmax(&self, axes: impl Into<Axes>) -> Value {
        let axes = Axes::keep(axes);
        let weights = (self - self.peak(&axes)).exp();
        &weights / weights.sum(axes)
    }

    /// The logarithm of the [softmax](Self::softmax), without underflow.
    #[track_caller]
    pub fn log_softmax(&self, axes: impl Into<Axes>) -> Value {
        let axes = Axes::keep(axes);
        let shifted = self - self.peak(&axes);
        &shifted - shifted.exp().sum(axes).log()
    }

    /// The `i32` position of the first greatest element along `axis`, or of the first NaN.
    #[track_caller]
    pub fn argmax(&self, axis: isize) -> Value {
        self.position_of(&self.max(Axes::keep(axis)), axis)
    }

    /// The `i32` position of the first least element along `axis`, or of the first NaN.
    #[track_caller]
    pub fn argmin(&self, axis: isize) -> Value {
        self.position_of(&self.min(Axes::keep(axis)), axis)
    }

    /// The running sum along `axis`.
    #[track_caller]
    pub fn cumsum(&self, axis: isize) -> Value {
        self.widened(|x| x.running(BinaryOp::Add, x.axis(axis)?, false))
    }

    /// Each element combined with those before it along `axis`, or with those after it.
    pub(super) fn running(&self, op: BinaryOp, axis: usize, reversed: bool) -> Result<Value> {
        let dims = self.dims()?;
        let element = self.element()?;
        let builder = self.builder();
        if dims[axis] <= 1 {
            return Ok(self.clone());
        }
        let whole = Window::of_size(dims[axis]);
        let edge = dims[axis] as i64 - 1;
        let (pad_low, pad_high) = if reversed { (0, edge) } else { (edge, 0) };
        let mut window = vec![Window::of_size(1); dims.len()];
        window[axis] = Window { pad_low, pad_high, ..whole };
        let slide = Op::ReduceWindow { window, body: combiner(op, element)? };
        Ok(builder.op(slide, &[self.clone(), builder.constant(identity(op, element))]))
    }

    /// The elements in rising order along `axis`. Floats are in the order of [`f32::total_cmp`].
    #[track_caller]
    pub fn sort(&self, axis: isize) -> Value {
        self.take_along(self.argsort(axis), axis)
    }

    /// The `i32` positions that [sort](Self::sort) the elements along `axis`. It is stable.
    #[track_caller]
    pub fn argsort(&self, axis: isize) -> Value {
        self.compose(|| {
            let axis = self.axis(axis)?;
            let less = key_is_less(self.element()?)?;
            let operands = [self.clone(), self.positions(axis)?];
            Ok(self.builder().ops(Op::Sort { axis, less }, &operands, 2).remove(1))
        })
    }

    /// The `k` greatest along the last axis, in falling order, and their `i32` positions.
    #[track_caller]
    pub fn top_k(&self, k: usize) -> (Value, Value) {
        let positions = self.builder().ops(Op::TopK { k }, std::slice::from_ref(self), 2).remove(1);
        (self.take_along(&positions, -1), positions)
    }

    #[track_caller]
    fn reduce(&self, op: BinaryOp, axes: &Axes) -> Value {
        self.compose(|| {
            let shape = self.shape()?;
            let builder = self.builder();
            let along = axes.resolve(shape)?;
            let element = shape.element_type();
            let mut dims = Dims::from_slice(shape.dims());
            let extreme = matches!(op, BinaryOp::Maximum | BinaryOp::Minimum);
            for &axis in &along {
                let defined = std::mem::replace(&mut dims[axis], 1) > 0 || !extreme;
                ensure!(defined, InvalidProgram, "{}: axis {axis} of {shape} is empty", op.name());
            }
            let reduce = Op::Reduce { axes: along, body: combiner(op, element)? };
            let result =
                builder.op(reduce, &[self.clone(), builder.constant(identity(op, element))]);
            Ok(if axes.kept { result.with_dims(&dims) } else { result })
        })
    }

    /// Applies `sum` in a type that is wide enough to add in.
    #[track_caller]
    fn widened(&self, sum: impl FnOnce(Value) -> Result<Value>) -> Value {
        self.compose(|| match self.element()? {
            ElementType::Bool => sum(self.astype(ElementType::I32)),
            narrow if narrow.is_float() && narrow.bits() < 32 => {
                Ok(sum(self.astype(ElementType::F32))?.astype(narrow))
            }
            _ => sum(self.clone()),
        })
    }

    #[track_caller]
    pub(super) fn inexact(&self) -> Value {
        let exact = self.element().is_ok_and(|element| !element.real().is_float());
        if exact { self.astype(ElementType::F32) } else { self.clone() }
    }

    /// What to take away before `exp`. It cancels out, so it needs no derivative.
    #[track_caller]
    fn peak(&self, axes: &Axes) -> Value {
        self.max(Axes::keep(axes.clone())).stop_gradient()
    }

    /// Each element's position along `axis`.
    fn positions(&self, axis: usize) -> Result<Value> {
        let shape = self.shape()?;
        let fits = i32::try_from(shape.dims()[axis]).is_ok();
        ensure!(fits, LimitExceeded, "the positions along axis {axis} of {shape} overflow i32");
        Ok(self.builder().iota(shape.with_element(ElementType::I32), axis))
    }

    #[track_caller]
    fn position_of(&self, extreme: &Value, axis: isize) -> Value {
        self.compose(|| {
            let found = self.eq(extreme) | self.ne(self);
            Ok(found.select(self.positions(self.axis(axis)?)?, i32::MAX).min(axis))
        })
    }
}

/// The comparator of a sort whose keys bring their positions along.
fn key_is_less(element: ElementType) -> Result<Computation> {
    let mut body = GraphBuilder::new();
    let [a, b, _, _] = [element, element, ElementType::I32, ElementType::I32]
        .map(|element| body.parameter(Shape::scalar(element)));
    let compare = Op::Compare { direction: Direction::Lt, total_order: element.is_float() };
    let less = body.value(compare, &[a, b])?;
    Ok(body.finish(vec![less]).into())
}
