//! Ops that the application defines.

use std::fmt;
use std::sync::Arc;

use super::cleaner::{Cleaner, ObjectHold, OwnedObject};
use super::tree::tensors;
use super::{Builder, Tree, Value};
use crate::channel::{BoxError, HostCall, HostFunction};
use crate::error::{Result, err};
use crate::tensor::{Literal, Shape};

/// Gives the shapes of an op's results for those of its operands.
pub(super) type ShapeRule = dyn Fn(&[Shape]) -> Result<Vec<Shape>, BoxError> + Send + Sync;

/// An op that the application defines, with a shape rule and an implementation on the host.
///
/// Programs that [apply](Builder::apply) it take it along to their executables. For one that owns a
/// host object, see [`Cleaner::primitive`](super::Cleaner::primitive).
///
/// ```
/// use hlostream::builder::{Builder, Primitive};
/// use hlostream::{ElementType::F32, HostFunction, Literal, Shape};
///
/// let median = Primitive::new(
///     "median",
///     |_operands| Ok(vec![Shape::scalar(F32)]),
///     HostFunction::new(|call| async move {
///         let mut numbers = call.arguments[0].as_slice::<f32>()?.to_vec();
///         numbers.sort_by(f32::total_cmp);
///         Ok(vec![Literal::from(numbers[numbers.len() / 2])])
///     }),
/// );
/// let builder = Builder::new("centre");
/// let x = builder.parameter("x", F32, [5]);
/// builder.build(&(&x - builder.apply(&median, &x).get(0)))?;
/// # Ok::<(), hlostream::Error>(())
/// ```
#[derive(Clone)]
pub struct Primitive {
    pub(super) name: Arc<str>,
    pub(super) rule: Arc<ShapeRule>,
    pub(super) function: HostFunction,
    pub(super) object: ObjectHold,
}

impl Primitive {
    /// An op whose results have the shapes that `shape_rule` gives for those of its operands, and
    /// are computed by `implementation`.
    pub fn new(
        name: &str,
        shape_rule: impl Fn(&[Shape]) -> Result<Vec<Shape>, BoxError> + Send + Sync + 'static,
        implementation: HostFunction,
    ) -> Self {
        let name = name.into();
        let rule = Arc::new(shape_rule);
        Self { name, rule, function: implementation, object: ObjectHold::None }
    }

    /// What errors and the cleaner's history call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it had a host object, which has been released. It can then no longer be used.
    pub fn is_released(&self) -> bool {
        !matches!(self.object, ObjectHold::None)
            && self.owned().is_none_or(|owned| owned.is_released())
    }

    pub(super) fn owned(&self) -> Option<Arc<OwnedObject>> {
        match &self.object {
            ObjectHold::None => None,
            ObjectHold::Kept(owned) => Some(owned.clone()),
            ObjectHold::ShortLived(owned) => owned.upgrade(),
        }
    }

    fn result_shapes(&self, operands: &[Value]) -> Result<Vec<Shape>> {
        let shapes = operands.iter().map(|operand| operand.shape().cloned());
        (self.rule)(&shapes.collect::<Result<Vec<_>>>()?)
            .map_err(|cause| err!(InvalidProgram, "{}: {cause}", self.name).caused_by(cause))
    }
}

impl Cleaner {
    /// Makes and records a primitive that owns `object`.
    ///
    /// `shape_rule` gives the shapes of its results for those of its operands. It is called by
    /// [`Builder::apply`](super::Builder::apply), which takes no lock. `implementation` is called
    /// under the host lock, on a thread that may block. Both are destroyed with the object.
    pub fn primitive<T: Send + Sync + 'static>(
        &self,
        name: &str,
        object: T,
        shape_rule: impl Fn(&T, &[Shape]) -> Result<Vec<Shape>, BoxError> + Send + Sync + 'static,
        implementation: impl Fn(&T, HostCall) -> Result<Vec<Literal>, BoxError> + Send + Sync + 'static,
    ) -> Primitive {
        let (weak, object) = self.record(name, Box::new((object, shape_rule, implementation)));
        let owned = weak.clone();
        let function = move |call| OwnedObject::body(&owned)?.run(call);
        let function = HostFunction::locked(&self.references, function);
        let rule = move |operands: &[Shape]| OwnedObject::body(&weak)?.result_shapes(operands);
        Primitive { object, ..Primitive::new(name, rule, function) }
    }

    /// Releases the host object of `primitive` now, and says whether this cleaner still had it.
    /// Calls that are under way finish, and executions that call it later fail.
    pub fn release(&self, primitive: &Primitive) -> bool {
        primitive.owned().is_some_and(|owned| self.release_own(&owned))
    }
}

impl fmt::Debug for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Primitive").field(&self.name).finish()
    }
}

impl Builder {
    /// Applies `primitive` to the tensors of `operands`, and gives the tuple of its results.
    ///
    /// It is a mistake if its shape rule fails, or its host object has been released.
    #[track_caller]
    pub fn apply(&self, primitive: &Primitive, operands: &impl Tree) -> Value {
        let operands = tensors(operands);
        let owned = primitive.owned();
        let shapes = match primitive.result_shapes(&operands) {
            Ok(shapes) => shapes,
            Err(mistake) => return self.fail(mistake),
        };
        let _ = self.edit(|draft| {
            draft.host.kept.extend(owned.clone().map(|owned| owned as Arc<dyn Send + Sync>));
            Ok(())
        });
        self.tuple(self.call_function(&primitive.name, &primitive.function, &operands, &shapes))
    }
}
