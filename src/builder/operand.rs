//! Rust numbers as operands, broadcasting, and the operators.

use std::ops;

use super::axes::common_dims;
use super::{Builder, Value};
use crate::error::{Result, ensure, err};
use crate::ir::eval::Scalar;
use crate::ir::{BinaryOp, UnaryOp};
use crate::tensor::{Dims, ElementType};

/// A [`Value`], a reference to one, or a Rust number.
///
/// A number takes the element type of the tensor that it meets. It is a mistake if that type cannot
/// hold it: a float among integers, or an integer out of range.
#[derive(Clone, Debug)]
pub struct Operand(OperandValue);

#[derive(Clone, Debug)]
enum OperandValue {
    Value(Value),
    Bool(bool),
    Int(i128),
    Float(f64),
}

impl Operand {
    /// The element type of a tensor.
    pub(super) fn element(&self) -> Option<ElementType> {
        let OperandValue::Value(value) = &self.0 else { return None };
        value.element().ok()
    }

    /// The type that two operands have if neither is a tensor.
    pub(super) fn default_element(&self, other: &Self) -> ElementType {
        match (&self.0, &other.0) {
            (OperandValue::Float(_), _) | (_, OperandValue::Float(_)) => ElementType::F32,
            (OperandValue::Bool(_), OperandValue::Bool(_)) => ElementType::Bool,
            _ => ElementType::I32,
        }
    }

    /// A value as it is, or a number as a scalar of `element`.
    #[track_caller]
    pub(super) fn of_type(self, builder: &Builder, element: ElementType) -> Value {
        builder.compose(|| {
            let scalar = match self.0 {
                OperandValue::Value(value) => return Ok(value),
                OperandValue::Bool(truth) => integer(truth.into(), element)?,
                OperandValue::Int(number) => integer(number, element)?,
                OperandValue::Float(number) => {
                    let fits = element.real().is_float();
                    ensure!(fits, InvalidProgram, "{number:?} is a float, not of type {element}");
                    Scalar::Float(number)
                }
            };
            Ok(builder.constant(scalar.to_literal(element)))
        })
    }

    #[track_caller]
    pub(super) fn beside(self, tensor: &Value) -> Value {
        tensor.compose(|| Ok(self.of_type(tensor.builder(), tensor.element()?)))
    }
}

fn integer(number: i128, element: ElementType) -> Result<Scalar> {
    if element.real().is_float() {
        return Ok(Scalar::Float(number as f64));
    }
    let count = 1i128 << element.bits();
    let least = if element.is_signed() { -count / 2 } else { 0 };
    let fits = (least..least + count).contains(&number);
    ensure!(fits, InvalidProgram, "{number} is out of range for {element}");
    Ok(Scalar::Int(number as i64))
}

macro_rules! conversions {
    ($($variant:ident as $wide:ty: $($rust:ty),+;)+) => {$($(
        impl From<$rust> for Operand {
            fn from(number: $rust) -> Self {
                Self(OperandValue::$variant(number as $wide))
            }
        }
    )+)+};
}

conversions! {
    Bool as bool: bool;
    Int as i128: i32, i64, u32, u64, usize;
    Float as f64: f32, f64;
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self(OperandValue::Value(value))
    }
}

impl From<&Value> for Operand {
    fn from(value: &Value) -> Self {
        value.clone().into()
    }
}

/// Broadcasts the operands of the op called `name` against each other.
pub(super) fn broadcast_together(name: &str, operands: &[Value]) -> Result<Vec<Value>> {
    let mismatch = || {
        let shapes = Vec::from_iter(operands.iter().map(|operand| format!("{operand:?}")));
        err!(InvalidProgram, "{name}: cannot broadcast {} together", shapes.join(" and "))
    };
    let mut dims = Dims::new();
    for operand in operands {
        dims = common_dims(&dims, operand.dims()?).ok_or_else(mismatch)?;
    }
    Ok(operands.iter().map(|operand| operand.broadcast_to(&dims)).collect())
}

impl Value {
    /// Signed integers keep their sign, as in Rust.
    #[track_caller]
    fn shift_right(&self, bits: impl Into<Operand>) -> Value {
        let signed = self.element().is_ok_and(ElementType::is_signed);
        let op = if signed { BinaryOp::ShiftRightArithmetic } else { BinaryOp::ShiftRightLogical };
        self.binary(op, bits)
    }
}

// With one float type and one integer type on the left, `(1.0 - x).log()` needs no annotation.
macro_rules! operators {
    ($($trait:ident $method:ident => $apply:ident($($op:expr)?);)+) => {$(
        operators!(@for Value, $trait $method => $apply($($op)?));
        operators!(@for &Value, $trait $method => $apply($($op)?));
    )+};
    (@for $value:ty, $trait:ident $method:ident => $apply:ident($($op:expr)?)) => {
        impl<T: Into<Operand>> ops::$trait<T> for $value {
            type Output = Value;

            #[track_caller]
            fn $method(self, other: T) -> Value {
                self.$apply($($op,)? other)
            }
        }

        operators!(@after f64, $value, $trait $method);
        operators!(@after i32, $value, $trait $method);
    };
    (@after $number:ty, $value:ty, $trait:ident $method:ident) => {
        impl ops::$trait<$value> for $number {
            type Output = Value;

            #[track_caller]
            fn $method(self, other: $value) -> Value {
                ops::$trait::$method(Operand::from(self).beside(&other), other)
            }
        }
    };
}

operators! {
    Add add => binary(BinaryOp::Add);
    Sub sub => binary(BinaryOp::Subtract);
    Mul mul => binary(BinaryOp::Multiply);
    Div div => binary(BinaryOp::Divide);
    Rem rem => binary(BinaryOp::Remainder);
    BitAnd bitand => binary(BinaryOp::And);
    BitOr bitor => binary(BinaryOp::Or);
    BitXor bitxor => binary(BinaryOp::Xor);
    Shl shl => binary(BinaryOp::ShiftLeft);
    Shr shr => shift_right();
}

macro_rules! prefix_operators {
    ($($trait:ident $method:ident $op:ident for $value:ty;)+) => {$(
        impl ops::$trait for $value {
            type Output = Value;

            #[track_caller]
            fn $method(self) -> Value {
                self.unary(UnaryOp::$op)
            }
        }
    )+};
}

prefix_operators! {
    Neg neg Negate for Value;
    Neg neg Negate for &Value;
    Not not Not for Value;
    Not not Not for &Value;
}
