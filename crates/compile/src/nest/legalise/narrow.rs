//! Floats of fewer bits, as arithmetic on the bits of wider ones.

use hlostream_ir::BinaryOp::Minimum;
use hlostream_ir::Direction::{Eq, Ge, Lt};
use hlostream_ir::lower::FormulaTerm;
use hlostream_ir::tensor::ElementType::{self, F32, F64, I32, I64, U8};

pub(super) fn is_byte_float(element: ElementType) -> bool {
    element.is_float() && element.bits() == 8
}

/// The bias of the exponent of an `f32` or `f64`.
pub(super) fn bias(element: ElementType) -> i32 {
    if element == F64 { 1023 } else { 127 }
}

/// A conversion of real numbers, from or to an 8-bit float.
pub(super) fn convert(x: FormulaTerm, to: ElementType) -> FormulaTerm {
    match x.element() {
        from if is_byte_float(from) => Codes::of(from).decode(x.bitcast(U8)).convert(to),
        F32 | F64 => Codes::of(to).encode(x).bitcast(to),
        _ => x.convert(F32).convert(to),
    }
}

/// The layout of an 8-bit float. A code is the seven bits below the sign.
struct Codes {
    mantissa_bits: u32,
    /// The exponent of the smallest normal number.
    least_exponent: i32,
    /// The first code that is not finite, and the code of NaN. They are equal without infinities.
    overflow: u64,
    nan: u64,
}

impl Codes {
    fn of(element: ElementType) -> Self {
        let mantissa_bits = element.mantissa_bits();
        match element {
            ElementType::F8E5M2 => {
                Self { mantissa_bits, least_exponent: -14, overflow: 0x7c, nan: 0x7e }
            }
            _ => Self { mantissa_bits, least_exponent: -6, overflow: 0x7f, nan: 0x7f },
        }
    }

    /// The difference of the exponents' biases, in place in a wider float.
    fn rebias(&self, wide: ElementType) -> u64 {
        ((bias(wide) + self.least_exponent - 1) as u64) << wide.mantissa_bits()
    }

    /// The `f32` that a byte stands for.
    fn decode<'f>(&self, byte: FormulaTerm<'f>) -> FormulaTerm<'f> {
        let bits = byte.convert(I32);
        let code = bits & 0x7f;
        let spare_bits = u64::from(F32.mantissa_bits() - self.mantissa_bits);
        let normal = ((code << spare_bits) + self.rebias(F32)).bitcast(F32);
        let step = 2f64.powi(self.least_exponent - self.mantissa_bits as i32);
        let subnormal = code.convert(F32) * step;
        let finite = code.is(Lt, 1 << self.mantissa_bits).select(subnormal, normal);
        let first = if self.overflow == self.nan { f64::NAN } else { f64::INFINITY };
        let beyond = code.is(Eq, self.overflow).select(finite.like(first), f64::NAN);
        let size = code.is(Lt, self.overflow).select(finite, beyond);
        (size.bitcast(I32) | ((bits & 0x80) << 24)).bitcast(F32)
    }

    /// The byte for an `f32` or `f64`, rounded to even.
    fn encode<'f>(&self, x: FormulaTerm<'f>) -> FormulaTerm<'f> {
        let wide = x.element();
        let word = if wide == F64 { I64 } else { I32 };
        let dropped = wide.mantissa_bits() - self.mantissa_bits;
        let size = x.abs();
        // The last place of this number is that of a subnormal, so the addition does the rounding.
        let aligner = size.like(2f64.powi(self.least_exponent + dropped as i32));
        let subnormal = (size + aligner).bitcast(word) - aligner.bitcast(word);
        let normal = round_bits(size.bitcast(word) - self.rebias(wide), dropped);
        let is_subnormal = size.is(Lt, 2f64.powi(self.least_exponent));
        let finite = is_subnormal.select(subnormal, normal.binary(Minimum, self.overflow));
        let sign = (x.bitcast(word) >> (wide.bits() as u64 - 8)) & 0x80;
        (x.is_nan().select(finite.like(self.nan), finite) | sign).convert(U8)
    }
}

/// Cuts off the last `dropped` bits, rounding to even.
fn round_bits(bits: FormulaTerm, dropped: u32) -> FormulaTerm {
    let dropped = u64::from(dropped);
    (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped
}

/// Rounds the mantissa to even, then sends exponents out of the narrower range to zero or infinity.
pub(super) fn reduce_precision(x: FormulaTerm, exponent: u32, mantissa: u32) -> FormulaTerm {
    let element = x.element();
    let own_mantissa = element.mantissa_bits();
    let own_exponent = element.bits() as u32 - 1 - own_mantissa;
    if mantissa >= own_mantissa && exponent >= own_exponent {
        return x;
    }

    let sign_bit = 1u64 << (element.bits() - 1);
    let mut bits = x.to_bits() & (sign_bit - 1);
    if let Some(dropped @ 1..) = own_mantissa.checked_sub(mantissa) {
        bits = round_bits(bits, dropped) << u64::from(dropped);
    }
    if exponent < own_exponent {
        let size = bits.bitcast(element).convert(if element == F64 { F64 } else { F32 });
        let bias = (1 << (exponent - 1)) - 1;
        let infinity = x.like(f64::INFINITY).to_bits();
        bits = size.is(Ge, 2f64.powi(bias + 1)).select(infinity, bits);
        bits = size.is(Lt, 2f64.powi(1 - bias)).select(bits.like(0), bits);
    }
    let rounded = ((bits & (sign_bit - 1)) | (x.to_bits() & sign_bit)).bitcast(element);
    // Without a mantissa, a NaN's bits are an infinity's.
    x.is_nan().select(if mantissa == 0 { x.like(f64::INFINITY) } else { x }, rounded)
}
