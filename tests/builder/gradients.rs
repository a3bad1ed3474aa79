//! Gradients, against central differences in `f64`.

use hlostream::ElementType::{F32, F64};
use hlostream::Literal;
use hlostream::builder::{Axes, Builder, Index, Value};

use crate::support::*;

type Function = fn(&Value, &Value) -> Value;

/// Pairs each function of `a` and `b` with its text.
macro_rules! functions {
    (|$a:ident, $b:ident| $($body:expr),+ $(,)?) => {
        [$((stringify!($body), (|$a, $b| { let _ = ($a, $b); $body }) as Function)),+]
    };
}

/// Checks the gradient of a random weighting of each function's elements, at a random point whose
/// coordinates are between 0.1 and 0.9.
fn check(dims: [&[usize]; 2], functions: &[(&str, Function)]) {
    const STEP: f64 = 1e-6;
    let mut random = fastrand::Rng::with_seed(5);
    let mut tensor = |dims: &[usize]| {
        let numbers = (0..dims.iter().product()).map(|_| 0.1 + 0.8 * random.f64());
        Literal::new(dims, numbers.collect()).unwrap()
    };
    let builder = Builder::new("gradients");
    let inputs = [builder.parameter("a", F64, dims[0]), builder.parameter("b", F64, dims[1])];
    let results = Vec::from_iter(functions.iter().map(|(_, function)| {
        let value = function(&inputs[0], &inputs[1]);
        let total = (&value * builder.constant(tensor(value.shape().unwrap().dims()))).sum(..);
        (total.grad(&inputs), total)
    }));
    let program = builder.build(&results).unwrap();
    let executable = compile(&client(1), &program);
    let point = dims.map(tensor);
    let results = launch(&executable, &point);
    export(&program, &point, &results);

    for input in 0..2 {
        for element in 0..point[input].shape().element_count() {
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut moved = point.clone();
                let mut numbers = floats(&point[input]).to_vec();
                numbers[element] += step;
                moved[input] = Literal::new(dims[input], numbers).unwrap();
                launch(&executable, &moved)
            });
            for (n, (text, _)) in functions.iter().enumerate() {
                let rise = floats(&above[3 * n + 2])[0] - floats(&below[3 * n + 2])[0];
                let found = floats(&results[3 * n + input])[element];
                let expected = rise / STEP / 2.0;
                assert!(
                    expected.is_finite() && close(&[found], &[expected], 1e-6),
                    "{text}: element {element} of input {input} has {found}, not {expected}"
                );
            }
        }
    }
}

fn floats(tensor: &Literal) -> &[f64] {
    tensor.as_slice().unwrap()
}

fn at(like: &Value, positions: &[i32]) -> Value {
    like.builder().constant(positions.to_vec())
}

#[test]
fn of_functions_of_one_element() {
    let functions = functions! { |a, b|
        -a, (a - b).abs(), (a - b).relu(), a * a.sign(), (a * 9).floor() + (b * 9).ceil().round(),
        a.sqrt(), a.rsqrt(), (-a).cbrt(), a.exp(), a.expm1(), a.log(), a.log1p(), a.sigmoid(),
        a.sin(), a.cos(), a.tan(), a.tanh(), a.erf(), a.asin(), a.acos(), a.atan(), a.sinh(),
        a.cosh(), a.asinh(), (a + 1).acosh(), a.atanh(), a.square(),
    };
    check([&[4], &[4]], &functions);
}

#[test]
fn of_functions_of_two_elements() {
    let functions = functions! { |a, b|
        a + b, a - b, a * b, a / b, (a * 7) % b, (a * -7) % b, a.maximum(b), a.minimum(b), a.pow(b),
        (-a).pow(3), a.atan2(-b), a.gt(b).select(a * 2, b), a.clip(0.3, b + 0.2),
    };
    check([&[2, 1, 3], &[4, 1]], &functions);
}

#[test]
fn of_reductions() {
    let functions = functions! { |a, b|
        a.sum(1), a.sum(Axes::keep([0, 2])), a.mean(..), a.prod(1), a.prod([0, 2]), a.max([0, 1]),
        a.min(-1), a.var(1), a.std(..), a.logsumexp(1), a.softmax(-1), a.log_softmax([0, 1]),
        a.cumsum(1), b.cumsum(0), b.prod(0), a.sort(1), a.top_k(1).0, a * a.argmax(0).astype(F64),
    };
    check([&[2, 3, 2], &[1]], &functions);
}

#[test]
fn of_shapes() {
    let functions = functions! { |a, b|
        a.reshape([4, -1]), a.transpose([1, 2, 0]), a.flip([0, 1]), b.broadcast_to([2, 3]),
        a.pad([(1, 2), (-1, 1), (0, -1)], b), a.at((1, Index::slice(None, None, -2))),
        a.at((.., 1..1)), a.builder().concatenate(&[a * b, a.at((.., 1..)), a.clone()], 1),
        a.builder().stack(&[a.exp(), a.clone()], 2),
    };
    check([&[2, 3, 2], &[]], &functions);
}

#[test]
fn of_gathers_and_scatters() {
    let functions = functions! { |a, b|
        a.at(at(a, &[2, 0, 2, 9])), a.take(at(a, &[1, 1]), 1), a.at(at(a, &[-1]).at(0)),
        a.at((at(a, &[0, 2]), at(a, &[1, -1]))), a.set(1, b), a.set(at(a, &[1]).at(0), b),
        a.set(Index::slice(None, None, 2), b), a.set(at(a, &[2, 0]), b), a.add_at(at(a, &[1, 1]), b),
        a.set((at(a, &[1, 1]), 0), b), a.add_at((0, ..), b),
    };
    check([&[3, 2], &[2]], &functions);
}

#[test]
fn of_products() {
    let functions = functions! { |a, b|
        a.matmul(b.at(0).t()), a.matmul(b.swap_axes(1, 2)), a.at((0, 0)).matmul(b.at(0).t()),
        a.matmul(b.at((0, 0))), a.at(0).matmul(b.swap_axes(1, 2)),
        a.dot_general(b, [(2, 2), (0, 0)], []), a.dot_general(b.t(), [(0, 2), (2, 0)], []),
        a.dot_general(b.t(), [], [(2, 0), (0, 2)]), a.dot_general(b.t(), [(0, 2)], [(2, 0)]),
    };
    check([&[2, 3, 4], &[2, 5, 4]], &functions);
}

#[test]
fn of_gradients() {
    let functions = functions! { |a, b|
        a.matmul(b).tanh().square().sum(..).grad(a), a.asinh().softmax(1).max(0).sum(..).grad(a),
        a.at((Index::slice(None, None, 2), at(a, &[0, 0]))).pow(b.at(0)).sum(..).grad(a),
        a.cumsum(0).sin().sum(..).grad(a),
    };
    check([&[3, 2], &[2]], &functions);
}

#[test]
fn at_corners_and_zeros() {
    let mut case = Case::new(1);
    let x = case.input(&[3], [0.0f32, 2.0, 2.0]);
    let unused = case.input(&[2], [1.0f32, 1.0]);
    let slope = |value: Value| value.sum(..).grad(&x);
    case.expect(slope(x.relu()), &[3], [0, 1, 1]);
    case.expect(slope(x.max(0)), &[3], [0.0, 0.5, 0.5]);
    case.expect(slope(x.maximum(2)), &[3], [0.0, 0.5, 0.5]);
    case.expect(slope(x.prod(0)), &[3], [4, 0, 0]);
    case.expect(slope(x.pow(0) + x.pow(2)), &[3], [0, 4, 4]);
    case.expect(slope(x.at(0).sinh() + x.at(0).asinh()), &[3], [2, 0, 0]);
    case.expect(slope(&x * x.stop_gradient()), &[3], [0, 2, 2]);
    case.expect(slope(x.astype(F64).square().astype(F32)), &[3], [0, 4, 4]);
    case.expect(x.sum(..).grad(&unused), &[2], [0, 0]);
    let doubled = &x * 2;
    let [outer, inner] = doubled.square().sum(..).grad(&[x.clone(), doubled]);
    case.expect(outer, &[3], [0, 16, 16]);
    case.expect(inner, &[3], [0, 8, 8]);
    case.check();
}

#[test]
fn of_convolutions() {
    let functions = functions! { |a, b|
        a.conv(b.at((.., .., .., ..2)).reshape([1, 3, 4, 2]), [], []),
        a.conv_general(b, [2, 1], [(1, 0), (2, 1)], [], [], 2),
        a.conv_general(b, [1, 2], [(2, -1), (1, 3)], [2, 3], [1, 2], 2),
        a.conv_general(b.reshape([2, 3, 1, 8]), [3, 3], [], [], [2, 1], 4),
        a.conv_general(b, [], [], [], [9, 9], 2),
        a.reshape([2, 12, 4]).conv(b.reshape([3, 4, 4]), [5], [(1, 1)]),
        a.conv_general(b, [2, 2], [], [], [], 2).square().sum(..).grad(b),
    };
    check([&[2, 3, 4, 4], &[2, 3, 2, 4]], &functions);
}

#[test]
fn of_dynamic_slices_and_of_noise() {
    let functions = functions! { |a, b|
        a.dynamic_slice(at(a, &[1]).at(0), 2, 1),
        a.dynamic_slice(9, 3, -1),
        a.dynamic_update_slice(at(a, &[1]).at(0), b, 1),
        a.dynamic_update_slice(9, b, -1),
        a * a.builder().constant(3).random_normal(F64, [3, 4]),
    };
    check([&[3, 4], &[2]], &functions);
}
