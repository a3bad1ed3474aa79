//! Random numbers as pure functions of a key, computed as `jax.random` computes them.

use std::borrow::Borrow;
use std::f64::consts::SQRT_2;

use super::{Operand, Value};
use crate::error::{Result, ensure, err};
use crate::ir::lower::random::{halves, join, threefry};
use crate::ir::lower::{FormulaTerm, math};
use crate::tensor::ElementType::{self, F32, F64, U32, U64};
use crate::tensor::Shape;

/// Random numbers. They are drawn from a key, which is any integer scalar, such as a seed.
///
/// The same key gives the same numbers, so draw from each key once, and make more with
/// [`fold_in`](Self::fold_in). A key that is not negative draws what `jax.random.key` of it does.
/// The generator, Threefry, is not for cryptography.
///
/// ```
/// # use hlostream::{ElementType::{F32, U32}, builder::Builder};
/// let builder = Builder::new("walk");
/// let seed = builder.parameter("seed", U32, []);
/// let end = builder.for_loop(100, builder.zeros(F32, [2]), |step, position| {
///     position + seed.fold_in(step).random_normal(F32, [2])
/// });
/// builder.build(&end)?;
/// # Ok::<(), hlostream::Error>(())
/// ```
impl Value {
    /// A new `u64` key for each value of the integer scalar `data`, such as a step's number.
    #[track_caller]
    pub fn fold_in(&self, data: impl Into<Operand>) -> Value {
        let data = data.into().of_type(self.builder(), U64);
        self.compose(|| self.encipher(&data.as_word("the data to fold in")?, U64))
    }

    /// Numbers of type `u32` or `u64` whose bits are all random.
    #[track_caller]
    pub fn random_bits(&self, element: ElementType, dims: impl AsRef<[usize]>) -> Value {
        let shape = Shape::new(U64, dims);
        self.compose(|| {
            let is_word = matches!(element, U32 | U64);
            ensure!(is_word, InvalidProgram, "random bits are {U32} or {U64}, not {element}");
            shape.check_size()?;
            let counters = self.builder().arange(U64, shape.element_count());
            self.encipher(&counters.with_dims(shape.dims()), element)
        })
    }

    /// Numbers of type `f32` or `f64`, spread evenly from 0 up to but not including 1.
    #[track_caller]
    pub fn random_uniform(&self, element: ElementType, dims: impl AsRef<[usize]>) -> Value {
        self.compose(|| {
            let format = DrawnFloat::of(element)?;
            let bits = self.random_bits(format.word, dims);
            let fraction = bits >> (element.bits() - format.fraction_bits);
            Ok(fraction.astype(element) * format.epsilon())
        })
    }

    /// Numbers of type `f32` or `f64` from the normal distribution of mean 0 and variance 1.
    #[track_caller]
    pub fn random_normal(&self, element: ElementType, dims: impl AsRef<[usize]>) -> Value {
        self.compose(|| {
            // Just above -1, where the inverse error function is still finite.
            let least = DrawnFloat::of(element)?.epsilon() / 2.0 - 1.0;
            let uniform = self.random_uniform(element, dims) * 2 + least;
            let inverse =
                uniform.lower(|graph, id| Ok(graph.formula([id], |[x]| [math::erf_inv(x)])?[0]));
            Ok(inverse * SQRT_2)
        })
    }

    /// An `i32` position along `axis` of `logits`, with the chances that their softmax gives.
    #[track_caller]
    pub fn random_categorical(&self, logits: impl Borrow<Value>, axis: isize) -> Value {
        let logits = logits.borrow();
        self.compose(|| {
            let is_float = logits.element()?.is_float();
            ensure!(is_float, InvalidProgram, "expected floating-point logits, found {logits:?}");
            let element = if logits.element()? == F64 { F64 } else { F32 };
            let uniform = self.random_uniform(element, logits.dims()?);
            let positive = uniform.maximum(DrawnFloat::of(element)?.least_positive);
            let gumbel = -(-positive.log()).log();
            Ok((logits.astype(element) + gumbel).argmax(axis))
        })
    }

    fn as_word(&self, role: &str) -> Result<Value> {
        let fits = self.element()?.is_integer() && self.dims()?.is_empty();
        ensure!(fits, InvalidProgram, "{role} must be an integer scalar, not {self:?}");
        Ok(self.astype(U64))
    }

    /// What this key makes of each `u64` of `counters`, as a `u32` or a `u64`.
    fn encipher(&self, counters: &Value, element: ElementType) -> Result<Value> {
        let key = self.as_word("a random key")?;
        Ok(self.builder().tensor(|draft| {
            let operands = [draft.id(&key)?, draft.id(counters)?];
            let [bits] = draft.graph.formula(operands, |[key, counters]| {
                let [high, low] = threefry(high_first(key), high_first(counters));
                [if element == U64 { join(low, high) } else { high ^ low }]
            })?;
            Ok(bits)
        }))
    }
}

fn high_first(word: FormulaTerm<'_>) -> [FormulaTerm<'_>; 2] {
    let [low, high] = halves(word);
    [high, low]
}

/// A type of float that can be drawn.
struct DrawnFloat {
    /// The unsigned type of its width.
    word: ElementType,
    fraction_bits: usize,
    least_positive: f64,
}

impl DrawnFloat {
    fn of(element: ElementType) -> Result<Self> {
        match element {
            F32 => {
                Ok(Self { word: U32, fraction_bits: 23, least_positive: f32::MIN_POSITIVE.into() })
            }
            F64 => Ok(Self { word: U64, fraction_bits: 52, least_positive: f64::MIN_POSITIVE }),
            _ => Err(err!(InvalidProgram, "random floats are {F32} or {F64}, not {element}")),
        }
    }

    /// The step from 1 to the next float.
    fn epsilon(&self) -> f64 {
        1.0 / (1u64 << self.fraction_bits) as f64
    }
}
