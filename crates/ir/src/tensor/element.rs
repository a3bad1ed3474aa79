//! The types that a tensor's elements can have.

use std::fmt;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

macro_rules! element_types {
    ($($variant:ident, $name:literal, $bits:literal, $about:literal;)+) => {
        /// The type of a tensor's elements. It displays as MLIR's name for it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = $about] $variant,)+
        }

        impl ElementType {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// MLIR's name for the type, such as `f32` or `ui8`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            /// How many bits carry the value.
            #[inline]
            pub fn bits(self) -> usize {
                match self {
                    $(Self::$variant => $bits,)+
                }
            }
        }
    };
}

element_types! {
    Bool, "i1", 1, "A boolean, stored as a byte that is 0 or 1.";
    I2, "i2", 2, "A signed 2-bit integer, stored sign-extended in a byte.";
    I4, "i4", 4, "A signed 4-bit integer, stored sign-extended in a byte.";
    I8, "i8", 8, "A signed 8-bit integer.";
    I16, "i16", 16, "A signed 16-bit integer.";
    I32, "i32", 32, "A signed 32-bit integer.";
    I64, "i64", 64, "A signed 64-bit integer.";
    U2, "ui2", 2, "An unsigned 2-bit integer, stored in a byte.";
    U4, "ui4", 4, "An unsigned 4-bit integer, stored in a byte.";
    U8, "ui8", 8, "An unsigned 8-bit integer.";
    U16, "ui16", 16, "An unsigned 16-bit integer.";
    U32, "ui32", 32, "An unsigned 32-bit integer.";
    U64, "ui64", 64, "An unsigned 64-bit integer.";
    F4E2M1Fn, "f4E2M1FN", 4, "A 4-bit float with no infinities or NaN, stored in a byte.";
    F8E3M4, "f8E3M4", 8, "An 8-bit float with 3 exponent bits.";
    F8E4M3, "f8E4M3", 8, "An 8-bit float with 4 exponent bits.";
    F8E4M3Fnuz, "f8E4M3FNUZ", 8, "An 8-bit float with 4 exponent bits, one zero and no infinities.";
    F8E4M3B11Fnuz, "f8E4M3B11FNUZ", 8, "Like `F8E4M3Fnuz`, with an exponent bias of 11.";
    F8E5M2Fnuz, "f8E5M2FNUZ", 8, "An 8-bit float with 5 exponent bits, one zero and no infinities.";
    F8E8M0Fnu, "f8E8M0FNU", 8, "A power of two, or NaN, in 8 bits.";
    F8E4M3Fn, "f8E4M3FN", 8, "An 8-bit float with 4 exponent bits and no infinities.";
    F8E5M2, "f8E5M2", 8, "An 8-bit float with 5 exponent bits.";
    F16, "f16", 16, "An IEEE half-precision float.";
    Bf16, "bf16", 16, "A 16-bit float with the range of `f32`.";
    F32, "f32", 32, "An IEEE single-precision float.";
    F64, "f64", 64, "An IEEE double-precision float.";
    C64, "complex<f32>", 64, "A complex number of two `f32`s.";
    C128, "complex<f64>", 128, "A complex number of two `f64`s.";
}

impl ElementType {
    /// The bytes that one element takes in memory.
    #[inline]
    pub fn size_bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    #[doc(hidden)]
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    #[doc(hidden)]
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    #[doc(hidden)]
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether this is a real floating-point type.
    #[doc(hidden)]
    pub fn is_float(self) -> bool {
        !(self == Self::Bool || self.is_integer() || self.is_complex())
    }

    /// Whether it is a 16-bit float.
    #[doc(hidden)]
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// Whether it is `f32`, or a 16-bit float that is computed as one.
    #[doc(hidden)]
    pub fn is_short_float(self) -> bool {
        self == Self::F32 || self.is_half()
    }

    #[doc(hidden)]
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The type of a complex number's parts; any other type itself.
    #[doc(hidden)]
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// How many bits of a real floating-point type follow the point.
    #[doc(hidden)]
    pub fn mantissa_bits(self) -> u32 {
        match self {
            _ if let Some(format) = self.small_float() => format.mantissa_bits,
            Self::Bf16 => 7,
            Self::F16 => 10,
            Self::F32 => 23,
            _ => 52,
        }
    }

    /// Whether a stored tensor of this type may bind to an argument of `wider`, losing nothing.
    #[doc(hidden)]
    pub fn widens_to(self, wider: Self) -> bool {
        matches!((self, wider), (Self::F16 | Self::Bf16, Self::F32 | Self::F64))
    }

    /// Whether NumPy saves this type as bytes, with no word of what they are.
    #[doc(hidden)]
    pub fn is_saved_untyped(self) -> bool {
        self.is_part_of_byte() || self.small_float().is_some()
    }

    /// Whether it is a number that has a byte to itself, and fills only the low bits.
    #[doc(hidden)]
    pub fn is_part_of_byte(self) -> bool {
        self != Self::Bool && self.bits() < 8
    }

    /// The unsigned type that is as wide, or else the widest.
    #[doc(hidden)]
    pub fn unsigned(self) -> Self {
        match self.bits() {
            1 => Self::Bool,
            2 => Self::U2,
            4 => Self::U4,
            8 => Self::U8,
            16 => Self::U16,
            32 => Self::U32,
            _ => Self::U64,
        }
    }

    /// Makes bytes valid elements of a type that is narrower than they are. In a file their spare
    /// bits may hold anything.
    #[doc(hidden)]
    pub fn clear_spare_bits(self, elements: &mut [u8]) {
        let spare = 8usize.saturating_sub(self.bits());
        let bytes = elements.iter_mut();
        match self {
            _ if spare == 0 => {}
            Self::Bool => bytes.for_each(|byte| *byte = u8::from(*byte != 0)),
            _ if self.is_signed() => {
                bytes.for_each(|byte| *byte = ((*byte << spare) as i8 >> spare) as u8);
            }
            _ => bytes.for_each(|byte| *byte &= u8::MAX >> spare),
        }
    }

    /// Makes valid elements those of ml_dtypes, which does not extend a sign into the spare bits.
    #[doc(hidden)]
    pub fn drop_sign_extension(self, elements: &mut [u8]) {
        if self.is_part_of_byte() {
            self.unsigned().clear_spare_bits(elements);
        }
    }

    /// The narrowest complex type that holds this floating-point type.
    #[doc(hidden)]
    pub fn complex(self) -> Self {
        if self.real() == Self::F64 { Self::C128 } else { Self::C64 }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

/// A Rust type that can be a tensor's element: `bool`, the integers up to 64 bits, `f32`, `f64`,
/// and the types of the `half` and `num-complex` crates.
pub trait Element: sealed::Sealed + Send + Sync + fmt::Debug {
    /// The element type that this Rust type stands for.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),+) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: ElementType = ElementType::$variant;
        }
    )+};
}

elements!(
    bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32,
    u64 => U64, f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64, Complex32 => C64,
    Complex64 => C128
);
