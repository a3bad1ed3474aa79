//! The parameters of a `!quant.uniform` type.

use hlostream_ir::tensor::ElementType;

/// A stored integer `q` stands for `(q - zero_point) * scale`.
#[derive(Debug)]
pub(crate) struct Scheme {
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
    pub(crate) fn storage(is_signed: bool, bits: usize) -> Option<(ElementType, [i64; 2])> {
        let mut integers = ElementType::ALL.iter().filter(|element| element.is_integer());
        let storage = *integers
            .find(|own| own.bits() == bits && own.is_signed() == is_signed && bits <= 32)?;
        let least = if is_signed { -1 << (bits - 1) } else { 0 };
        Some((storage, [least, least + (1 << bits) - 1]))
    }
}
