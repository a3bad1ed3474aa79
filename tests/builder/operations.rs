//! The values that operations give.

use hlostream::ElementType::{Bf16, F32, I32, U8};
use hlostream::builder::{Axes, Value};

use crate::support::Case;

const NAN: f64 = f64::NAN;

#[test]
fn operators_broadcast_and_take_numbers_on_either_side() {
    let mut case = Case::new(1);
    let column = case.input(&[2, 1], [10.0f32, 20.0]);
    let row = case.input(&[3], [1.0f32, 2.0, 4.0]);
    case.expect(&column + &row, &[2, 3], [11, 12, 14, 21, 22, 24]);
    case.expect(&row - column.clone(), &[2, 3], [-9, -8, -6, -19, -18, -16]);
    case.expect(1.0 / &row * 2, &[3], [2.0, 1.0, 0.5]);
    case.expect(-(3 - &row), &[3], [-2, -1, 1]);
    case.expect(row.gt(1) & !row.ge(4), &[3], [0, 1, 0]);
    case.expect(row.lt(2).select(&column, -1), &[2, 3], [10, -1, -1, 20, -1, -1]);
    case.expect(row.ne(2).select(0.5, 7), &[3], [0.5, 7.0, 0.5]);
    case.expect(row.clip(1.5, 3), &[3], [1.5, 2.0, 3.0]);
    case.expect(row.pow(&row), &[3], [1, 4, 256]);

    let whole = case.input(&[2], [-7, 7]);
    case.expect(&whole / 2, &[2], [-3, 3]);
    case.expect(&whole % 2, &[2], [-1, 1]);
    case.expect(&whole >> 1, &[2], [-4, 3]);
    case.expect(whole.astype(U8) >> 1, &[2], [124, 3]);
    case.expect((&whole << 1 | 1) ^ 2, &[2], [-15, 13]);
    case.expect(row.bitcast(I32) >> 23, &[3], [127, 128, 129]);
    case.check();
}

#[test]
fn functions_agree_with_rusts() {
    type Pair = (fn(&Value) -> Value, fn(f64) -> f64);
    let pairs: [Pair; 27] = [
        (Value::abs, f64::abs),
        (Value::sign, f64::signum),
        (Value::floor, f64::floor),
        (Value::ceil, f64::ceil),
        (Value::round, f64::round_ties_even),
        (Value::sqrt, f64::sqrt),
        (Value::rsqrt, |x| x.sqrt().recip()),
        (Value::cbrt, f64::cbrt),
        (Value::exp, f64::exp),
        (Value::expm1, f64::exp_m1),
        (Value::log, f64::ln),
        (Value::log1p, f64::ln_1p),
        (Value::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Value::sin, f64::sin),
        (Value::cos, f64::cos),
        (Value::tan, f64::tan),
        (Value::tanh, f64::tanh),
        (Value::erf, libm::erf),
        (Value::asin, f64::asin),
        (Value::acos, f64::acos),
        (Value::atan, f64::atan),
        (Value::sinh, f64::sinh),
        (Value::cosh, f64::cosh),
        (Value::asinh, f64::asinh),
        (Value::acosh, f64::acosh),
        (Value::atanh, f64::atanh),
        (Value::relu, |x| x.max(0.0)),
    ];
    let mut case = Case::new(1);
    let numbers = [-1.5f32, -0.25, 0.5, 2.5];
    let x = case.input(&[4], numbers);
    for (built, plain) in pairs {
        case.expect(built(&x), &[4], numbers.map(f64::from).map(plain));
    }
    case.check();
}

#[test]
fn reductions_follow_numpy() {
    let mut case = Case::new(1);
    let x = case.input(&[2, 3], [1.0f32, 5.0, 3.0, 4.0, 2.0, 4.0]);
    case.expect(x.sum(..), &[], [19]);
    case.expect(x.sum(Axes::keep(-1)), &[2, 1], [9, 10]);
    case.expect(x.prod(0), &[3], [4, 10, 12]);
    case.expect(x.max([1, 0]) - x.min(1), &[2], [4, 3]);
    case.expect(x.mean(0), &[3], [2.5, 3.5, 3.5]);
    case.expect(x.var(0), &[3], [2.25, 2.25, 0.25]);
    case.expect(x.std(0), &[3], [1.5, 1.5, 0.5]);
    case.expect(x.argmax(1), &[2], [1, 0]);
    case.expect(x.argmin(0), &[3], [0, 1, 0]);
    case.expect(x.cumsum(1), &[2, 3], [1, 6, 9, 4, 6, 10]);
    case.expect(x.gt(4).any(1), &[2], [1, 0]);
    case.expect(x.gt(1).all(1), &[2], [0, 1]);
    case.expect(x.gt(3).sum(1), &[2], [1, 2]);
    case.expect(x.astype(I32).mean(0), &[3], [2.5, 3.5, 3.5]);
    case.expect(x.sort(1), &[2, 3], [1, 3, 5, 2, 4, 4]);
    case.expect(x.argsort(1), &[2, 3], [0, 2, 1, 1, 0, 2]);
    let (greatest, positions) = x.top_k(2);
    case.expect(greatest, &[2, 2], [5, 3, 4, 4]);
    case.expect(positions, &[2, 2], [1, 2, 0, 2]);
    case.expect(x.at((.., 0..0)).sum(1), &[2], [0, 0]);
    case.check();
}

#[test]
fn reductions_survive_extreme_numbers() {
    let mut case = Case::new(1);
    let large = case.input(&[2], [1000.0f32, 1000.0]);
    case.expect(large.softmax(0), &[2], [0.5, 0.5]);
    case.expect(large.log_softmax(0), &[2], [-(2f64.ln()); 2]);
    case.expect(large.logsumexp(0), &[], [1000.0 + 2f64.ln()]);
    let masked = case.input(&[2], [f32::NEG_INFINITY; 2]);
    case.expect(masked.logsumexp(..), &[], [f64::NEG_INFINITY]);
    let spoiled = case.input(&[3], [9.0, f32::NAN, 1.0]);
    case.expect(spoiled.max(0), &[], [NAN]);
    case.expect(spoiled.argmin(0), &[], [1]);
    let ones = case.input(&[1024], [1.0f32; 1024]);
    case.expect(ones.astype(Bf16).sum(0), &[], [1024]);
    case.check();
}

#[test]
fn shapes_are_rearranged() {
    let mut case = Case::new(1);
    let x = case.input(&[2, 3], 0..6);
    let builder = case.builder.clone();
    case.expect(x.reshape([-1, 2]), &[3, 2], 0..6);
    case.expect(x.t().flatten(), &[6], [0, 3, 1, 4, 2, 5]);
    case.expect(x.expand_dims(1).transpose([-1, 0, 1]), &[3, 2, 1], [0, 3, 1, 4, 2, 5]);
    case.expect(x.expand_dims(-1).swap_axes(0, 2).squeeze(..), &[3, 2], [0, 3, 1, 4, 2, 5]);
    case.expect(x.flip(1), &[2, 3], [2, 1, 0, 5, 4, 3]);
    case.expect(x.pad([(1, 0), (-1, 0)], 9), &[3, 2], [9, 9, 1, 2, 4, 5]);
    case.expect(x.at(0).broadcast_to([2, 3]), &[2, 3], [0, 1, 2, 0, 1, 2]);
    case.expect(builder.concatenate(&[x.at(1), x.at(0)], 0), &[6], [3, 4, 5, 0, 1, 2]);
    case.expect(builder.stack(&[x.at(1), x.at(0)], -1), &[3, 2], [3, 0, 4, 1, 5, 2]);
    case.expect(builder.arange(F32, 3) + builder.full(F32, [3], 0.5), &[3], [0.5, 1.5, 2.5]);
    case.expect(x.at(0).one_hot(2, F32), &[3, 2], [1, 0, 0, 1, 0, 0]);
    case.check();
}

#[test]
fn products_broadcast_their_batches() {
    let mut case = Case::new(1);
    let matrix = case.input(&[2, 2], [1.0f32, 2.0, 3.0, 4.0]);
    let vector = case.input(&[2], [1.0f32, -1.0]);
    let batch = case.input(&[2, 2, 1], [1.0f32, 0.0, 0.0, 1.0]);
    case.expect(matrix.matmul(&matrix), &[2, 2], [7, 10, 15, 22]);
    case.expect(matrix.matmul(&vector), &[2], [-1, -1]);
    case.expect(vector.matmul(&matrix), &[2], [-2, -2]);
    case.expect(vector.matmul(&vector), &[], [2]);
    case.expect(vector.matmul(&batch), &[2, 1], [1, -1]);
    case.expect(matrix.matmul(&batch), &[2, 2, 1], [1, 3, 2, 4]);
    case.expect(batch.swap_axes(1, 2).matmul(&matrix), &[2, 1, 2], [1, 2, 3, 4]);
    case.expect(matrix.dot_general(&matrix, [(0, 1)], [(1, 0)]), &[2], [7, 22]);
    case.expect((matrix.matmul(&matrix) + &vector).tanh().sum(1), &[2], [2, 2]);
    case.check();
}
