//! The methods and attributes of each type of value, by name. Each entry calls the typed method.

use std::fmt;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use super::dynamic::{Accepted, Returned};
use super::{Axes, Dynamic, Index, Operand, Value, ValueType};
use crate::error::{Result, ensure, err};
use crate::tensor::ElementType;

/// A method of a [`ValueType`]: that of [`Value`] with the same name, or an operator under the name
/// of its trait's method (`add`, `bitand`, `neg`).
///
/// ```
/// use hlostream::builder::{Builder, Dynamic, ValueType};
/// use hlostream::ElementType::F32;
///
/// let x = Builder::new("total").parameter("x", F32, [2, 3]);
/// let sum = ValueType::from_name("tensor").unwrap().method("sum").unwrap();
/// let Dynamic::Value(rows) = sum.call(&x, &[Dynamic::Int(1)])? else { unreachable!() };
/// assert_eq!(rows.shape()?.dims(), [2]);
/// # Ok::<(), hlostream::Error>(())
/// ```
pub struct Method {
    owner: ValueType,
    name: &'static str,
    parameters: &'static [&'static str],
    call: fn(&Value, &[Dynamic]) -> Result<Dynamic>,
}

/// An attribute of a [`ValueType`]. Tensors have `shape`, `dtype`, `ndim`, `size`, `nbytes` and `T`,
/// as in NumPy, and tuples have `len`.
pub struct Attribute {
    owner: ValueType,
    name: &'static str,
    get: fn(&Value) -> Result<Dynamic>,
}

impl ValueType {
    /// Its table of methods.
    pub fn methods(self) -> &'static [Method] {
        match self {
            Self::Tensor => TENSOR_METHODS,
            Self::Tuple => TUPLE_METHODS,
            Self::Token => TOKEN_METHODS,
        }
    }

    /// Its table of attributes.
    pub fn attributes(self) -> &'static [Attribute] {
        match self {
            Self::Tensor => TENSOR_ATTRIBUTES,
            Self::Tuple => TUPLE_ATTRIBUTES,
            Self::Token => &[],
        }
    }

    /// Its method of this name, if it has one.
    pub fn method(self, name: &str) -> Option<&'static Method> {
        self.methods().iter().find(|method| method.name == name)
    }

    /// Its attribute of this name, if it has one.
    pub fn attribute(self, name: &str) -> Option<&'static Attribute> {
        self.attributes().iter().find(|attribute| attribute.name == name)
    }

    #[track_caller]
    fn invoke(self, value: &Value, entry: impl FnOnce() -> Result<Dynamic>) -> Result<Dynamic> {
        value.builder().check()?;
        ensure!(value.value_type() == self, InvalidArgument, "expected a {self}, found {value:?}");
        let outcome = value.builder().pinned(entry);
        value.builder().check().and(outcome)
    }
}

impl Method {
    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The names of its parameters, in order, for a host language's keyword arguments.
    pub fn parameters(&self) -> &'static [&'static str] {
        self.parameters
    }

    /// Calls it on `value`.
    ///
    /// A value or arguments of the wrong kind fail with `InvalidArgument`, and leave the builder as
    /// it was. Any other error is the builder's first mistake.
    #[track_caller]
    pub fn call(&self, value: &Value, arguments: &[Dynamic]) -> Result<Dynamic> {
        let most = self.parameters.len();
        let found = arguments.len();
        ensure!(found <= most, InvalidArgument, "{self:?} takes {most} arguments, not {found}");
        self.owner.invoke(value, || (self.call)(value, arguments).map_err(|e| e.at(self.name)))
    }
}

impl Attribute {
    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Reads it from `value`. Fails for another type of value, or with the builder's first mistake.
    #[track_caller]
    pub fn get(&self, value: &Value) -> Result<Dynamic> {
        self.owner.invoke(value, || (self.get)(value))
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}({})", self.owner, self.name, self.parameters.join(", "))
    }
}

impl fmt::Debug for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.owner, self.name)
    }
}

/// Takes the first of `arguments` for the parameter called `name`.
fn next<'a, T: Accepted<'a>>(arguments: &mut &'a [Dynamic], name: &str) -> Result<T> {
    let given = arguments.split_off_first().unwrap_or(&Dynamic::None);
    T::accept(given).ok_or_else(|| {
        err!(InvalidArgument, "expected {} for `{name}`, found {given:?}", T::describe())
    })
}

/// Each line lists methods, and then the parameters that they all have.
macro_rules! methods {
    ($owner:ident: $($($name:ident)+: $parameters:tt;)+) => {
        &[$($(methods!(@one $owner $name $parameters),)+)+]
    };
    (@one $owner:ident $name:ident ($($parameter:ident: $rust:ty),*)) => {
        Method {
            owner: ValueType::$owner,
            name: stringify!($name),
            parameters: &[$(stringify!($parameter)),*],
            call: |value, mut _rest| {
                $(let $parameter: $rust = next(&mut _rest, stringify!($parameter))?;)*
                Ok(value.$name($($parameter),*).into_dynamic())
            },
        }
    };
}

static TENSOR_METHODS: &[Method] = methods! { Tensor:
    neg not abs sign floor ceil round is_finite square relu: ();
    sqrt rsqrt cbrt exp expm1 log log1p sigmoid erf: ();
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh: ();
    add sub mul div rem bitand bitor bitxor shl shr: (other: Operand);
    maximum minimum pow atan2 eq ne lt le gt ge: (other: Operand);
    clip: (low: Operand, high: Operand);
    select: (on_true: Operand, on_false: Operand);
    astype bitcast: (element: ElementType);

    sum prod max min any all mean var std: (axes: Axes);
    logsumexp softmax log_softmax squeeze flip: (axes: Axes);
    argmax argmin cumsum sort argsort expand_dims dim: (axis: isize);
    top_k: (k: usize);

    flatten t: ();
    reshape: (dims: Vec<isize>);
    transpose: (axes: Vec<isize>);
    swap_axes: (a: isize, b: isize);
    broadcast_to: (dims: Vec<usize>);
    pad: (widths: Vec<(i64, i64)>, value: Operand);

    at: (index: Index);
    set add_at: (index: Index, value: Operand);
    take take_along: (positions: &Value, axis: isize);
    dynamic_slice: (start: Operand, size: usize, axis: isize);
    dynamic_update_slice: (start: Operand, update: Operand, axis: isize);
    one_hot: (classes: usize, element: ElementType);

    matmul: (other: &Value);
    dot_general: (other: &Value, contracting: Vec<(isize, isize)>, batch: Vec<(isize, isize)>);
    conv: (kernel: &Value, strides: Vec<usize>, padding: Vec<(i64, i64)>);
    conv_general: (
        kernel: &Value, strides: Vec<usize>, padding: Vec<(i64, i64)>,
        input_dilation: Vec<usize>, kernel_dilation: Vec<usize>, groups: usize
    );

    fold_in: (data: Operand);
    random_bits random_uniform random_normal: (element: ElementType, dims: Vec<usize>);
    random_categorical: (logits: &Value, axis: isize);

    all_sum all_mean all_max all_min: ();
    all_gather reduce_scatter: (axis: isize);
    all_to_all: (split_axis: isize, concat_axis: isize);
    collective_permute: (pairs: Vec<(usize, usize)>);

    grad: (inputs: &Value);
    stop_gradient: ();
};

static TUPLE_METHODS: &[Method] = methods! { Tuple: get: (position: isize); };

static TOKEN_METHODS: &[Method] = methods! { Token: join: (other: &Value); };

macro_rules! attributes {
    ($owner:ident, $value:ident: $($name:ident = $get:expr;)+) => {
        &[$(Attribute {
            owner: ValueType::$owner,
            name: stringify!($name),
            get: |$value| Ok($get),
        },)+]
    };
}

static TENSOR_ATTRIBUTES: &[Attribute] = attributes! { Tensor, x:
    shape = x.dims()?.iter().map(|dim| dim.into_dynamic()).collect();
    dtype = x.element()?.into();
    ndim = x.shape()?.rank().into_dynamic();
    size = x.shape()?.element_count().into_dynamic();
    nbytes = x.shape()?.size_bytes().into_dynamic();
    T = x.t().into();
};

static TUPLE_ATTRIBUTES: &[Attribute] = attributes! { Tuple, tuple:
    len = tuple.elements()?.len().into_dynamic();
};
