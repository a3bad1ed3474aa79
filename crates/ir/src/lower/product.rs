//! Products whose operands and result may all have different types.

use crate::error::Result;
use crate::tensor::ElementType;
use crate::{GraphBuilder, Op, ValueId};

impl GraphBuilder {
    /// Applies the dot or convolution that `op` makes for a result type, converting around it
    /// unless the result merely widens the operands' one type.
    pub fn product(
        &mut self,
        [lhs, rhs]: [ValueId; 2],
        result: ElementType,
        op: impl FnOnce(ElementType) -> Op,
    ) -> Result<ValueId> {
        let left = self.element(lhs);
        let right = self.element(rhs);
        let widens = match left {
            _ if left.is_integer() => result.is_integer() && result.bits() >= left.bits(),
            ElementType::F16 | ElementType::Bf16 => result == ElementType::F32,
            _ => false,
        };
        if left == right && (left == result || widens) {
            return self.value(op(result), &[lhs, rhs]);
        }
        let common = common_type([left, right, result]);
        let operands = [self.convert(lhs, common)?, self.convert(rhs, common)?];
        let product = self.value(op(common), &operands)?;
        self.convert(product, result)
    }
}

/// The type to multiply in. Integers wrap, so the result's own width is enough for them.
fn common_type(types @ [.., result]: [ElementType; 3]) -> ElementType {
    let any = |test: fn(ElementType) -> bool| types.into_iter().any(test);
    let real = match any(|element| element.real() == ElementType::F64) {
        true => ElementType::F64,
        false if any(|element| element.real().is_float()) => ElementType::F32,
        false => result,
    };
    if any(ElementType::is_complex) { real.complex() } else { real }
}
