//! Which element types each elementwise op takes and gives.

use super::checks::{all_same, exactly};
use crate::error::Result;
use crate::tensor::{ElementType, Shape};
use crate::{BinaryOp, Op, Special, UnaryOp};

fn check_element(defined: bool, operand: &Shape) -> Result<()> {
    require!(defined, "not defined for {operand}");
    Ok(())
}

pub(super) fn unary(op: UnaryOp, operand: &Shape) -> Result<Shape> {
    use UnaryOp::*;
    let element = operand.element_type();
    let defined = match op {
        Abs | Negate | Sign => element != ElementType::Bool,
        Not => element.is_integer() || element == ElementType::Bool,
        Popcount | LeadingZeros => element.is_integer(),
        Floor | Ceil | RoundEven | RoundAway | IsFinite | Erf | Erfc => element.is_float(),
        Real | Imag | Sqrt | Rsqrt | Cbrt | Exp | Expm1 | Log | Log1p | Logistic | Sin | Cos
        | Tan | Tanh => element.real().is_float(),
    };
    check_element(defined, operand)?;
    Ok(operand.with_element(Op::Unary(op).result_element(element)))
}

pub(super) fn binary(op: BinaryOp, operands: [&Shape; 2]) -> Result<Shape> {
    use BinaryOp::*;
    let operand = all_same(&operands)?;
    let element = operand.element_type();
    let defined = match op {
        Add | Multiply | Maximum | Minimum => true,
        Subtract | Divide | Power => element != ElementType::Bool,
        Remainder => element.is_integer() || element.is_float(),
        Atan2 => element.real().is_float(),
        And | Or | Xor => element.is_integer() || element == ElementType::Bool,
        ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => element.is_integer(),
        Complex => matches!(element, ElementType::F32 | ElementType::F64),
    };
    check_element(defined, operand)?;
    Ok(operand.with_element(Op::Binary(op).result_element(element)))
}

pub(super) fn select([predicate, on_true, on_false]: [&Shape; 3]) -> Result<Shape> {
    let expected = all_same(&[on_true, on_false])?.with_element(ElementType::Bool);
    require!(*predicate == expected, "expected a predicate of {expected}, found {predicate}");
    Ok(on_true.clone())
}

pub(super) fn bitcast(operand: &Shape, element: ElementType) -> Result<Shape> {
    require!(
        operand.element_type().bits() == element.bits(),
        "the elements of {operand} are not as wide as {element}"
    );
    Ok(operand.with_element(element))
}

pub(super) fn reduce_precision(operand: &Shape, exponent_bits: u32) -> Result<Shape> {
    check_element(operand.element_type().is_float(), operand)?;
    require!(exponent_bits > 0, "needs at least one exponent bit");
    Ok(operand.clone())
}

pub(super) fn special(op: Special, operands: &[&Shape]) -> Result<Shape> {
    use Special::*;
    let operand = match op {
        Polygamma | Zeta => all_same(&exactly::<2>(operands)?)?,
        _ => exactly::<1>(operands)?[0],
    };
    let defined = match op {
        Lgamma | Digamma | Polygamma | Zeta | BesselI1e => operand.element_type().is_float(),
        _ => operand.element_type().is_complex(),
    };
    check_element(defined, operand)?;
    Ok(operand.clone())
}
