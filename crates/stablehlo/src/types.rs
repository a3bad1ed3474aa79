//! The types that a program declares, whose dimensions may be symbolic.

use std::fmt;
use std::sync::Arc;

use hlostream_ir::error::{Result, ensure};
use hlostream_ir::tensor::{Dims, ElementType, Shape};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::scheme::Scheme;

/// Stands for `?` among a declared shape's dimensions.
pub(crate) const SYMBOLIC: usize = usize::MAX;

pub(crate) type Types = SmallVec<[Type; 1]>;

/// The element type that MLIR calls `name`.
pub(crate) fn element_type(name: &str) -> Option<ElementType> {
    match name.strip_prefix('s').filter(|signed| signed.starts_with('i')).unwrap_or(name) {
        "f32" => Some(ElementType::F32),
        "index" => Some(ElementType::I64),
        name => ElementType::ALL.iter().copied().find(|element| element.name() == name),
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Type {
    Tensor(Shape),
    /// With the shape of its stored integers.
    Quantised(Shape, Arc<Scheme>),
    /// A token is the empty tuple.
    Tuple(Vec<Type>),
    /// With its name.
    Unsupported(SmolStr),
}

impl Type {
    /// Visits the types that are left when tuples are flattened.
    pub(crate) fn for_each_leaf<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Tuple(members) => members.iter().for_each(|member| member.for_each_leaf(visit)),
            leaf => visit(leaf),
        }
    }

    /// The tensors that a value of this type consists of.
    pub(crate) fn tensors(&self) -> SmallVec<[&Shape; 2]> {
        let mut shapes = SmallVec::new();
        self.for_each_leaf(&mut |leaf| {
            if let Self::Tensor(shape) | Self::Quantised(shape, _) = leaf {
                shapes.push(shape);
            }
        });
        shapes
    }
}

/// A shape whose dimensions may be [`SYMBOLIC`].
pub(crate) struct Pattern<'a>(pub &'a Shape);

impl Pattern<'_> {
    pub(crate) fn matches(&self, shape: &Shape) -> bool {
        self.0.element_type() == shape.element_type()
            && self.0.rank() == shape.rank()
            && self.0.dims().iter().zip(shape.dims()).all(|(&a, &b)| a == b || a == SYMBOLIC)
    }
}

impl fmt::Display for Pattern<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_string().replace(&SYMBOLIC.to_string(), "?"))
    }
}

impl Scheme {
    /// The type of a tensor of these dimensions. Fails if the parameters do not fit it.
    pub(crate) fn of_tensor(self: Arc<Self>, dims: Dims) -> Result<Type> {
        let count = self.axis.map_or(Some(1), |axis| dims.get(axis).copied());
        let fits = count.is_some_and(|count| count == self.scales.len() || count == SYMBOLIC)
            && self.zero_points.len() == self.scales.len();
        ensure!(fits, InvalidProgram, "the quantised type's scales do not fit its tensor");

        let is_usable = |scale: &f64| scale.is_finite() && *scale > 0.0;
        ensure!(
            self.scales.iter().all(is_usable),
            InvalidProgram,
            "a scale is not positive and finite"
        );

        let whole =
            Self::storage(self.storage.is_signed(), self.storage.bits()).map(|(_, range)| range);
        let [least, greatest] = self.range;
        let is_within =
            |number: &i64| whole.is_some_and(|[low, high]| (low..=high).contains(number));
        ensure!(
            least < greatest && self.range.iter().chain(&self.zero_points).all(is_within),
            InvalidProgram,
            "a bound or a zero point is out of the range of {}",
            self.storage
        );

        ensure!(self.expressed.is_float(), InvalidProgram, "a quantised type stands for floats");
        let shape = Shape::new(self.storage, dims);
        if !shape.dims().contains(&SYMBOLIC) {
            shape.check_size()?;
        }
        Ok(Type::Quantised(shape, self))
    }
}
