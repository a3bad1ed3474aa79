//! Groups of values, and their flattening to the tensors that the IR knows.

use super::Value;
use super::value::ValueKind;

/// A group of values: a loop's state, a model's weights, the results of a program.
///
/// A [`Value`] is one, and so are arrays, `Vec`s, tuples and `()`. Implement it to use your own:
///
/// ```
/// use hlostream::builder::{Tree, Value};
///
/// struct Layer {
///     weights: Value,
///     bias: Value,
/// }
///
/// impl Tree for Layer {
///     fn map_values(&self, f: &mut dyn FnMut(&Value) -> Value) -> Self {
///         Self { weights: f(&self.weights), bias: f(&self.bias) }
///     }
/// }
/// ```
pub trait Tree: Sized {
    /// The same group with `f` applied to each value, always in the same order.
    #[must_use]
    fn map_values(&self, f: &mut dyn FnMut(&Value) -> Value) -> Self;
}

impl Tree for Value {
    fn map_values(&self, f: &mut dyn FnMut(&Value) -> Value) -> Self {
        f(self)
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn map_values(&self, f: &mut dyn FnMut(&Value) -> Value) -> Self {
        self.each_ref().map(|item| item.map_values(f))
    }
}

impl<T: Tree> Tree for Vec<T> {
    fn map_values(&self, f: &mut dyn FnMut(&Value) -> Value) -> Self {
        self.iter().map(|item| item.map_values(f)).collect()
    }
}

impl Tree for () {
    fn map_values(&self, _: &mut dyn FnMut(&Value) -> Value) {}
}

macro_rules! tuples {
    ($(($($name:ident $field:tt),+))+) => {$(
        impl<$($name: Tree),+> Tree for ($($name,)+) {
            fn map_values(&self, f: &mut dyn FnMut(&Value) -> Value) -> Self {
                ($(self.$field.map_values(f),)+)
            }
        }
    )+};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// Applies `f` to the tensors of `tree`, those inside tuples included.
pub(super) fn map_tensors<T: Tree>(tree: &T, f: &mut dyn FnMut(&Value) -> Value) -> T {
    tree.map_values(&mut |value| match &value.kind {
        ValueKind::Tensor(_) | ValueKind::Invalid(_) => f(value),
        ValueKind::Tuple(elements) => {
            let elements = elements.iter().map(|element| map_tensors(element, f));
            Value::new(value.builder(), ValueKind::Tuple(elements.collect()))
        }
        ValueKind::Token => value.clone(),
    })
}

pub(super) fn tensors(tree: &impl Tree) -> Vec<Value> {
    let mut tensors = Vec::new();
    map_tensors(tree, &mut |tensor| {
        tensors.push(tensor.clone());
        tensor.clone()
    });
    tensors
}

/// A group like `tree`, with `tensors` in place of its own.
pub(super) fn refill<T: Tree>(tree: &T, tensors: Vec<Value>) -> T {
    let mut tensors = tensors.into_iter();
    map_tensors(tree, &mut |old| tensors.next().unwrap_or_else(|| old.clone()))
}
