//! Methods and attributes by name.

use hlostream::ElementType::F32;
use hlostream::builder::{Axes, Builder, Dynamic, Index, Value, ValueType};
use hlostream::{ErrorKind, Result};

use crate::support::*;

fn call(value: &Value, name: &str, arguments: &[Dynamic]) -> Result<Dynamic> {
    value.value_type().method(name).unwrap().call(value, arguments)
}

fn value(outcome: Result<Dynamic>) -> Value {
    let Dynamic::Value(value) = outcome.unwrap() else { panic!("not a value") };
    value
}

fn list(numbers: &[i64]) -> Dynamic {
    numbers.iter().copied().collect()
}

#[test]
fn types_are_known_by_name_and_have_their_own_tables() {
    let [tensor, tuple, token] =
        ["tensor", "tuple", "token"].map(|n| ValueType::from_name(n).unwrap());
    assert_eq!(ValueType::from_name("list"), None);
    assert_eq!(tensor.method("clip").unwrap().parameters(), ["low", "high"]);
    assert!(tensor.method("shape").is_none() && tensor.attribute("sum").is_none());
    assert!(tuple.method("sum").is_none() && token.attributes().is_empty());

    let builder = Builder::new("attributes");
    let x = builder.parameter("x", F32, [2, 3]);
    let read = |value: &Value, name| {
        format!("{:?}", value.value_type().attribute(name).unwrap().get(value).unwrap())
    };
    assert_eq!(read(&x, "shape"), "List([Int(2), Int(3)])");
    assert_eq!(read(&x, "dtype"), "ElementType(F32)");
    assert_eq!(["ndim", "size", "nbytes"].map(|n| read(&x, n)), ["Int(2)", "Int(6)", "Int(24)"]);
    assert_eq!(read(&x, "T"), "Value(tensor<3x2xf32>)");
    let pair = builder.tuple([x, builder.token()]);
    assert_eq!(read(&pair, "len"), "Int(2)");
    let last = value(call(&pair, "get", &[Dynamic::Int(-1)]));
    assert_eq!(value(call(&last, "join", &[builder.token().into()])).value_type(), token);
}

#[test]
fn calls_by_name_write_the_same_program_as_typed_calls() {
    let text = |write: fn(&Value) -> Value| {
        let builder = Builder::new("same");
        builder.build(&write(&builder.parameter("x", F32, [2, 3]))).unwrap().to_string()
    };
    let typed = text(|x| {
        let y = (x.matmul(x.t()) - 0.5).at((1, ..)).reshape([1, -1]).pad([(0, 1), (1, 0)], 2);
        y.max(Axes::keep(0)).mean([0]).top_k(2).0.sum(..).grad(x)
    });
    let named = text(|x| {
        let steps = [
            ("matmul", vec![call(x, "t", &[]).unwrap()]),
            ("sub", vec![0.5.into()]),
            ("at", vec![Dynamic::List(vec![Dynamic::Int(1), Index::from(..).into()])]),
            ("reshape", vec![list(&[1, -1])]),
            ("pad", vec![Dynamic::List(vec![list(&[0, 1]), list(&[1, 0])]), Dynamic::Int(2)]),
            ("max", vec![Axes::keep(0).into()]),
            ("mean", vec![list(&[0])]),
        ];
        let y = steps.iter().fold(x.clone(), |y, (name, given)| value(call(&y, name, given)));
        let Ok(Dynamic::List(top)) = call(&y, "top_k", &[Dynamic::Int(2)]) else { panic!() };
        let total = value(call(&value(Ok(top[0].clone())), "sum", &[]));
        value(call(&total, "grad", &[x.clone().into()]))
    });
    assert_eq!(named, typed);
}

#[test]
fn arguments_of_the_wrong_kind_leave_the_builder_usable() {
    let builder = Builder::new("refused");
    let x = builder.parameter("x", F32, [2, 3]);
    fails(call(&x, "sum", &[0.5.into()]), &["sum: expected axes for `axes`, found Float(0.5)"]);
    fails(call(&x, "matmul", &[]), &["`other`"]);
    fails(call(&x, "exp", &[true.into()]), &["tensor.exp() takes 0 arguments, not 1"]);
    fails(call(&x, "at", &[Dynamic::List(vec![list(&[0, 1])])]), &["an index"]);
    let sum = ValueType::Tensor.method("sum").unwrap();
    assert_eq!(
        fails(sum.call(&builder.token(), &[]), &["token"]).kind(),
        ErrorKind::InvalidArgument
    );
    builder.check().unwrap();

    let outcome = sum.call(&x, &[Dynamic::Int(2)]);
    let line = line!() - 1;
    fails(outcome, &[&format!("{}:{line}:", file!()), "axis 2"]);
    fails(builder.check(), &["axis 2"]);
}

/// Whatever a host language passes, a call gives a value or an error.
#[test]
fn no_arguments_make_a_method_panic() {
    use hlostream::ElementType::{Bool, C64, F8E4M3Fn, I4, U64};
    const NUMBERS: [i64; 9] = [0, 1, -1, 0, 1, 2, -3, i64::MAX, i64::MIN];
    const ELEMENTS: [hlostream::ElementType; 7] = [F32, F32, Bool, I4, U64, F8E4M3Fn, C64];

    fn tensor(builder: &Builder, random: &mut fastrand::Rng) -> Value {
        let dims = Vec::from_iter((0..random.usize(..4)).map(|_| random.usize(..4)));
        let name = random.u64(..).to_string();
        builder.parameter(&name, random.choice(ELEMENTS).unwrap(), dims)
    }

    fn argument(builder: &Builder, random: &mut fastrand::Rng, depth: usize) -> Dynamic {
        let number = random.choice(NUMBERS).unwrap();
        let other = random.choice(NUMBERS).unwrap() as isize;
        match random.usize(..if depth < 2 { 8 } else { 5 }) {
            0 | 1 => number.into(),
            2 => tensor(builder, random).into(),
            3 => random.choice(ELEMENTS).unwrap().into(),
            4 => Index::slice(Some(number as isize), None, other).into(),
            5 => Dynamic::List(vec![list(&[number, other as i64]); random.usize(..4)]),
            _ => (0..random.usize(..4)).map(|_| argument(builder, random, depth + 1)).collect(),
        }
    }

    let mut random = fastrand::Rng::with_seed(11);
    for method in ValueType::Tensor.methods() {
        let mut successes = 0;
        // Arguments that suit these are too rare to come by chance.
        let is_demanding = ["grad", "conv", "conv_general"].contains(&method.name());
        let usual_tries = 100 << (2 * method.parameters().len().min(3));
        for tried in 0..100_000 {
            if tried >= usual_tries && (successes > 0 || is_demanding) {
                break;
            }
            let builder = Builder::replicated("any", 2);
            let takes_key = method.name().starts_with("random") || method.name() == "fold_in";
            let is_key = takes_key && random.u8(..4) > 0;
            let x = if is_key { builder.constant(7) } else { tensor(&builder, &mut random) };
            let given = method.parameters().iter().map(|_| argument(&builder, &mut random, 0));
            let Ok(result) = method.call(&x, &Vec::from_iter(given)) else { continue };
            successes += 1;
            if let Dynamic::Value(y) = result {
                let _ = y.astype(F32).sum(..).grad(&x);
            }
        }
        assert!(successes > 0 || is_demanding, "{method:?} never succeeds");
    }
}
