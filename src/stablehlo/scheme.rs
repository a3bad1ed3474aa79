//! The parameters of a `!quant.uniform` type.

use std::sync::Arc;

use super::syntax::{SYMBOLIC, Type};
use crate::error::{Result, ensure};
use crate::tensor::{Dims, ElementType, Shape};

/// A stored integer `q` stands for `(q - zero_point) * scale`.
#[derive(Debug)]
pub(super) struct Scheme {
    pub storage: ElementType,
    pub expressed: ElementType,
    /// The axis along which there is a scale and a zero point for each index, if there are several.
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
    /// The least and the greatest integer.
    pub range: [i64; 2],
}

impl Scheme {
    /// The storage type of this sign and width, with its whole range, if hlostream has it.
    pub(super) fn storage(is_signed: bool, bits: usize) -> Option<(ElementType, [i64; 2])> {
        let mut integers = ElementType::ALL.iter().filter(|element| element.is_integer());
        let storage = *integers
            .find(|own| own.bits() == bits && own.is_signed() == is_signed && bits <= 32)?;
        let least = if is_signed { -1 << (bits - 1) } else { 0 };
        Some((storage, [least, least + (1 << bits) - 1]))
    }

    /// The type of a tensor of these dimensions. Fails if the parameters do not fit it.
    pub(super) fn of_tensor(self: Arc<Self>, dims: Dims) -> Result<Type> {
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
