//! Rounding a stored tensor to a type that holds less.

use std::cmp::Ordering;

use half::{bf16, f16};

use crate::error::{Result, ensure, err};
use crate::tensor::{Element, ElementType, Literal};

/// Whether [`narrow`] can make `to` of `from`.
pub fn can_narrow(from: ElementType, to: ElementType) -> bool {
    use ElementType::{Bf16, F16, F32, F64};
    let whole_bytes = |element: ElementType| element.is_integer() && element.bits() >= 8;
    from != to
        && to.bits() <= from.bits()
        && match (from, to) {
            (F64 | F32 | F16 | Bf16, F32 | F16 | Bf16) => true,
            _ => whole_bytes(from) && whole_bytes(to),
        }
}

/// Sets `destination` to the nearest values of `to`. Fails if one is out of that type's range.
pub(super) fn narrow(stored: &Literal, to: ElementType, destination: &mut [u8]) -> Result<()> {
    macro_rules! for_types {
        ($function:ident: $($rust:ty),+) => {$(
            if stored.shape().element_type() == <$rust>::TYPE {
                return $function(stored.as_slice::<$rust>()?, to, destination);
            }
        )+};
    }
    for_types!(floats: f64, f32, f16, bf16);
    for_types!(integers: i8, i16, i32, i64, u8, u16, u32, u64);
    Err(err!(Internal, "cannot narrow {}", stored.shape()))
}

fn floats<T: Element + Into<f64>>(stored: &[T], to: ElementType, bytes: &mut [u8]) -> Result<()> {
    for (&value, place) in stored.iter().zip(bytes.chunks_exact_mut(to.size_bytes())) {
        let value: f64 = value.into();
        let is_infinite = match to {
            ElementType::F16 => put(f16::from_f32(round_to_odd(value)), place).is_infinite(),
            ElementType::Bf16 => put(bf16::from_f32(round_to_odd(value)), place).is_infinite(),
            _ => put(value as f32, place).is_infinite(),
        };
        ensure!(is_infinite == value.is_infinite(), InvalidData, "{value:e} does not fit in {to}");
    }
    Ok(())
}

/// The neighbour of `value` whose last bit is set, unless `f32` holds it. Rounding that to a
/// narrower type gives what rounding `value` itself would, as it cannot have become a tie.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let is_even = nearest.to_bits() & 1 == 0;
    match value.partial_cmp(&nearest.into()) {
        Some(Ordering::Greater) if is_even => nearest.next_up(),
        Some(Ordering::Less) if is_even => nearest.next_down(),
        _ => nearest,
    }
}

fn put<T: Element>(value: T, place: &mut [u8]) -> T {
    place.copy_from_slice(bytemuck::bytes_of(&value));
    value
}

fn integers<T: Element + Into<i128>>(
    stored: &[T],
    to: ElementType,
    bytes: &mut [u8],
) -> Result<()> {
    let least = if to.is_signed() { -1 << (to.bits() - 1) } else { 0 };
    let range = least..least + (1i128 << to.bits());
    for (&value, place) in stored.iter().zip(bytes.chunks_exact_mut(to.size_bytes())) {
        let value: i128 = value.into();
        ensure!(range.contains(&value), InvalidData, "{value} does not fit in {to}");
        place.copy_from_slice(&value.to_le_bytes()[..place.len()]);
    }
    Ok(())
}
