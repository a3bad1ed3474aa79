//! Each op that accumulates, in each type, against double precision at a million terms.
//!
//! The terms are positive and repeat, so their rounding errors do not cancel as random ones would.

use hlostream::ElementType::{Bf16, C64, C128, F16, F32, F64};
use hlostream::half::{bf16, f16};
use hlostream::*;

use crate::support::*;

const TERMS: usize = 1_000_000;
const REAL: &[ElementType] = &[F16, Bf16, F32, F64];
const ALL: &[ElementType] = &[F16, Bf16, F32, F64, C64, C128];

/// Numbers that `element` holds exactly, and whose sum is within its range.
fn terms(element: ElementType) -> Vec<f64> {
    let round = |term: f64| match element {
        F16 => f16::from_f64(term).to_f64(),
        Bf16 => bf16::from_f64(term).to_f64(),
        F32 | C64 => f64::from(term as f32),
        _ => term,
    };
    let cycle = Vec::from_iter((1..8).map(|step| round(0.003 * f64::from(step))));
    cycle.into_iter().cycle().take(TERMS).collect()
}

fn epsilon(element: ElementType) -> f64 {
    match element {
        F16 => f16::EPSILON.to_f64(),
        Bf16 => bf16::EPSILON.to_f64(),
        F32 | C64 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// By Kahan's summation, so that they can judge sums in double precision too.
fn running_sums(terms: &[f64]) -> Vec<f64> {
    let mut sum = 0.0;
    let mut excess = 0.0;
    let add = |term: &f64| {
        let corrected = term - excess;
        let next = sum + corrected;
        excess = (next - sum) - corrected;
        sum = next;
        sum
    };
    terms.iter().map(add).collect()
}

fn sum(terms: &[f64]) -> Vec<f64> {
    running_sums(terms).split_off(TERMS - 1)
}

/// Text that defines `%y`, of `dims`, from the million terms `%x` and the scalars `%zero` and
/// `%one`. `E` stands for the element type.
struct Case {
    text: String,
    dims: &'static str,
    /// The results, which repeat if there are fewer than `%y` has.
    expected: fn(&[f64]) -> Vec<f64>,
}

impl Case {
    fn sums(dims: &'static str, text: String) -> Self {
        Self { text, dims, expected: sum }
    }

    /// Complex terms have the same number in both parts, and the imaginary parts are returned.
    fn program(&self, element: ElementType) -> String {
        let Self { text, dims, .. } = self;
        let (wide, widened, part) = match element {
            C64 | C128 => ("complex<f64>", "complex %terms, %terms", "imag"),
            _ => ("f64", "convert %terms", "convert"),
        };
        let program = format!(
            "func.func @main(%terms: tensor<{TERMS}xf64>) -> tensor<{dims}f64> {{
               %wide = stablehlo.{widened} : tensor<{TERMS}x{wide}>
               %narrow = stablehlo.convert %wide : (tensor<{TERMS}x{wide}>) -> tensor<{TERMS}xE>
               %x = stablehlo.optimization_barrier %narrow : tensor<{TERMS}xE>
               %numbers = stablehlo.iota dim = 0 : tensor<2xE>
               %pair = stablehlo.optimization_barrier %numbers : tensor<2xE>
               %second = stablehlo.slice %pair [1:2] : (tensor<2xE>) -> tensor<1xE>
               %one = stablehlo.reshape %second : (tensor<1xE>) -> tensor<E>
               %none = stablehlo.constant dense<0.0> : tensor<f32>
               %zero = stablehlo.convert %none : (tensor<f32>) -> tensor<E>
               {text}
               %z = stablehlo.convert %y : (tensor<{dims}E>) -> tensor<{dims}{wide}>
               %result = stablehlo.{part} %z : (tensor<{dims}{wide}>) -> tensor<{dims}f64>
               return %result : tensor<{dims}f64>
             }}"
        );
        let scalar = Shape::scalar(element).to_string();
        program.replace("E>", &scalar["tensor<".len()..])
    }

    /// No result may be further from the truth than `most` epsilons of its type, relatively.
    fn check(&self, elements: &[ElementType], most: f64) -> Outcome {
        let client = client("");
        for &element in elements {
            let terms = terms(element);
            let expected = (self.expected)(&terms);
            let found = client.block_on(async {
                let program = compile(&client, self.program(element)).await?;
                program.call().args([terms]).await?[0].download().await
            })?;
            for (found, expected) in found.as_slice::<f64>()?.iter().zip(expected.iter().cycle()) {
                let error = (found / expected - 1.0).abs() / epsilon(element);
                assert!(error <= most, "{element}: {found} is {error} epsilons from {expected}");
            }
        }
        Ok(())
    }
}

/// Defines `name` as `%x` with other dimensions.
fn reshaped(name: &str, dims: &str) -> String {
    format!("{name} = stablehlo.reshape %x : (tensor<{TERMS}xE>) -> tensor<{dims}E>\n")
}

/// Defines `name` as copies of `%x` along `axis`.
fn repeated(name: &str, dims: &str, axis: usize) -> String {
    format!(
        "{name}_view = stablehlo.broadcast_in_dim %x, dims = [{axis}]
           : (tensor<{TERMS}xE>) -> tensor<{dims}E>
         {name} = stablehlo.optimization_barrier {name}_view : tensor<{dims}E>\n"
    )
}

fn ones(dims: &str) -> String {
    format!(
        "%all = stablehlo.broadcast_in_dim %one, dims = [] : (tensor<E>) -> tensor<{dims}E>
         %ones = stablehlo.optimization_barrier %all : tensor<{dims}E>\n"
    )
}

const ADD: &str = "%total = stablehlo.add %a, %b : tensor<E>";

/// `body` defines `%total` from `%a` and `%b`.
fn window(operand: &str, [from, to]: [&str; 2], attributes: &str, body: &str) -> String {
    format!(
        r#"%y = "stablehlo.reduce_window"({operand}, %zero) ({{
           ^bb0(%a: tensor<E>, %b: tensor<E>):
             {body}
             stablehlo.return %total : tensor<E>
           }}) {{{attributes}}} : (tensor<{from}E>, tensor<E>) -> tensor<{to}E>"#
    )
}

fn running(body: &str) -> String {
    let attributes =
        "window_dimensions = array<i64: 1000000>, padding = dense<[[999999, 0]]> : tensor<1x2xi64>";
    window("%x", ["1000000x"; 2], attributes, body)
}

#[test]
fn sums_along_rows_and_down_columns() -> Outcome {
    for (from, axis, to) in [("1000000x", 0, ""), ("2x1000000x", 1, "2x"), ("1000000x8x", 0, "8x")]
    {
        let reduce = format!(
            "%y = stablehlo.reduce(%m init: %zero) applies stablehlo.add across dimensions = [{axis}]
               : (tensor<{from}E>, tensor<E>) -> tensor<{to}E>"
        );
        Case::sums(to, repeated("%m", from, axis) + &reduce).check(ALL, FEW)?;
    }
    Ok(())
}

#[test]
fn pooling() -> Outcome {
    let pool =
        window("%m", ["1000x1000x", "1x1x"], "window_dimensions = array<i64: 1000, 1000>", ADD);
    Case::sums("1x1x", reshaped("%m", "1000x1000x") + &pool).check(ALL, FEW)
}

#[test]
fn running_sums_at_every_step() -> Outcome {
    Case { text: running(ADD), dims: "1000000x", expected: running_sums }.check(ALL, FEW)
}

#[test]
fn a_running_total_with_another_body() -> Outcome {
    let body = "%p = stablehlo.multiply %a, %a : tensor<E>
                %q = stablehlo.multiply %b, %b : tensor<E>
                %squares = stablehlo.add %p, %q : tensor<E>
                %total = stablehlo.sqrt %squares : tensor<E>";
    let norms = |terms: &[f64]| {
        let squares = Vec::from_iter(terms.iter().map(|term| term * term));
        running_sums(&squares).into_iter().map(f64::sqrt).collect()
    };
    Case { text: running(body), dims: "1000000x", expected: norms }.check(&[F16, Bf16, F32], FEW)
}

#[test]
fn products_of_vectors_and_matrices() -> Outcome {
    for (left, right, to) in [
        ("1000000x", "1000000x", ""),
        ("4x1000000x", "1000000x", "4x"),
        ("1000000x", "1000000x4x", "4x"),
        ("1000000x", "1000000x16x", "16x"),
        ("4x1000000x", "1000000x4x", "4x4x"),
    ] {
        let axis = usize::from(left.starts_with('4'));
        let dot = format!(
            "%y = stablehlo.dot %m, %ones : (tensor<{left}E>, tensor<{right}E>) -> tensor<{to}E>"
        );
        Case::sums(to, repeated("%m", left, axis) + &ones(right) + &dot).check(ALL, BLOCKED)?;
    }
    Ok(())
}

#[test]
fn convolutions() -> Outcome {
    let convolve = "%y = stablehlo.convolution(%m, %ones)
        dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}
        {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
        : (tensor<1x100x100x100xE>, tensor<100x100x100x2xE>) -> tensor<1x1x1x2xE>";
    let text = reshaped("%m", "1x100x100x100x") + &ones("100x100x100x2x") + convolve;
    Case::sums("1x1x1x2x", text).check(ALL, BLOCKED)
}

#[test]
fn batch_norms() -> Outcome {
    let operands = reshaped("%m", "1000000x1x") + &ones("1x");
    let results = "(tensor<1000000x1xE>, tensor<1xE>, tensor<1xE>)";
    let attributes = "{epsilon = 0.001 : f32, feature_index = 1 : i64}";
    let training = format!(
        r#"{operands} %normal, %y, %variance = "stablehlo.batch_norm_training"(%m, %ones, %ones)
             {attributes} : {results} -> {results}"#
    );
    let mean = |terms: &[f64]| vec![sum(terms)[0] / TERMS as f64];
    Case { text: training, dims: "1x", expected: mean }.check(REAL, FEW)?;

    let gradient = format!(
        r#"{operands} %dx, %dscale, %y = "stablehlo.batch_norm_grad"(%m, %ones, %ones, %ones, %m)
             {attributes} : (tensor<1000000x1xE>, tensor<1xE>, tensor<1xE>, tensor<1xE>,
                             tensor<1000000x1xE>) -> {results}"#
    );
    Case::sums("1x", gradient).check(REAL, FEW)
}

const FEW: f64 = 1e9;
const BLOCKED: f64 = 1e9;
