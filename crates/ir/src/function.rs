//! The mathematical functions that ops apply, and their names in program text.

macro_rules! named_enum {
    ($(#[$about:meta])* $name:ident { $($variant:ident = $text:literal,)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($text => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

named_enum! {
    /// A function of one element.
    UnaryOp {
        Abs = "abs",
        Negate = "negate",
        Sign = "sign",
        Not = "not",
        Popcount = "popcnt",
        LeadingZeros = "count_leading_zeros",
        Floor = "floor",
        Ceil = "ceil",
        RoundEven = "round_nearest_even",
        RoundAway = "round_nearest_afz",
        IsFinite = "is_finite",
        Real = "real",
        Imag = "imag",
        Sqrt = "sqrt",
        Rsqrt = "rsqrt",
        Cbrt = "cbrt",
        Exp = "exponential",
        Expm1 = "exponential_minus_one",
        Log = "log",
        Log1p = "log_plus_one",
        Logistic = "logistic",
        Sin = "sine",
        Cos = "cosine",
        Tan = "tan",
        Tanh = "tanh",
        Erf = "erf",
        Erfc = "erfc",
    }
}

named_enum! {
    /// A function of two elements of one type.
    BinaryOp {
        Add = "add",
        Subtract = "subtract",
        Multiply = "multiply",
        Divide = "divide",
        Remainder = "remainder",
        Maximum = "maximum",
        Minimum = "minimum",
        Power = "power",
        Atan2 = "atan2",
        And = "and",
        Or = "or",
        Xor = "xor",
        ShiftLeft = "shift_left",
        ShiftRightLogical = "shift_right_logical",
        ShiftRightArithmetic = "shift_right_arithmetic",
        Complex = "complex",
    }
}

named_enum! {
    /// What a comparison asks.
    Direction {
        Eq = "EQ",
        Ne = "NE",
        Lt = "LT",
        Le = "LE",
        Gt = "GT",
        Ge = "GE",
    }
}

named_enum! {
    /// A function of the `chlo` dialect. `Polygamma` and `Zeta` take two operands. The circular
    /// and hyperbolic ones take complex numbers only: on reals they are lowered to ops that fuse.
    Special {
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Sinh = "sinh",
        Cosh = "cosh",
        Asinh = "asinh",
        Acosh = "acosh",
        Atanh = "atanh",
        Lgamma = "lgamma",
        Digamma = "digamma",
        Polygamma = "polygamma",
        Zeta = "zeta",
        BesselI1e = "bessel_i1e",
    }
}

named_enum! {
    /// The direction of a Fourier transform, and whether the signal is real.
    FftKind {
        Forward = "FFT",
        Inverse = "IFFT",
        RealForward = "RFFT",
        RealInverse = "IRFFT",
    }
}

named_enum! {
    /// How a triangular solve reads its matrix.
    Transposition {
        None = "NO_TRANSPOSE",
        Transpose = "TRANSPOSE",
        Adjoint = "ADJOINT",
    }
}

/// An operation on a batch of matrices, which are the last two dimensions, with parts of `f32` or
/// `f64`. Factorisations are laid out as LAPACK's are. One that fails gives NaNs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linalg {
    /// The factor, with zeros in the other triangle.
    Cholesky {
        lower: bool,
    },
    TriangularSolve {
        left: bool,
        lower: bool,
        unit_diagonal: bool,
        transposition: Transposition,
    },
    /// Both factors in one matrix, and the `i32` row swaps, counted from 1.
    Lu,
    /// R above the Householder vectors, and their scales.
    Qr,
    /// Like `Qr`, with the longest column that is left taken next. An `i32` operand marks the columns
    /// that must come first. The columns' order, counted from 1, is between the two results of `Qr`.
    PivotedQr,
    /// The Q of the two results of `Qr`.
    HouseholderProduct,
    /// A third operand times the square Q of the two results of `Qr`, or times its adjoint.
    HouseholderMultiply {
        left: bool,
        adjoint: bool,
    },
    /// The Hessenberg form above the Householder vectors, and their scales.
    Hessenberg,
    /// A Hermitian matrix's tridiagonal form with the Householder vectors, that form's real main and
    /// second diagonals, and the vectors' scales.
    Tridiagonal {
        lower: bool,
    },
    /// The Schur form, the Schur vectors and the complex eigenvalues.
    Schur,
    /// The eigenvectors and the ascending eigenvalues of a Hermitian matrix.
    Eigh {
        lower: bool,
    },
    /// The complex eigenvalues, left eigenvectors and right eigenvectors of a square matrix. Vectors
    /// that are not asked for are zeros.
    Eig {
        left: bool,
        right: bool,
    },
    /// The descending singular values, then U and the adjoint of V if `vectors`.
    Svd {
        vectors: bool,
        full: bool,
    },
    /// Operands: the lower, main and upper diagonals, of one length, and the right-hand sides.
    TridiagonalSolve {
        /// Whether a singular matrix is changed a little, so that it has a solution.
        perturb: bool,
    },
}

impl Linalg {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve { .. } => "triangular_solve",
            Self::Lu => "lu",
            Self::Qr => "qr",
            Self::HouseholderProduct => "householder_product",
            Self::PivotedQr => "pivoted_qr",
            Self::HouseholderMultiply { .. } => "householder_multiply",
            Self::Hessenberg => "hessenberg",
            Self::Tridiagonal { .. } => "tridiagonal",
            Self::Schur => "schur",
            Self::Eigh { .. } => "eigh",
            Self::Eig { .. } => "eig",
            Self::Svd { .. } => "svd",
            Self::TridiagonalSolve { .. } => "tridiagonal_solve",
        }
    }
}
