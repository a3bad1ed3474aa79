//! Random numbers.

use hlostream::ElementType::{Bf16, F32, F64, I32, U32, U64};
use hlostream::builder::{Builder, Value};

use crate::support::*;

/// The expected numbers are those of `jax.random.key(42)` in JAX 0.10.
#[test]
fn draws_are_those_of_jax() {
    let mut case = Case::new(1);
    let key = case.input(&[], [42]);
    let last_digits = |bits: Value| bits % 1000;
    case.expect(last_digits(key.random_bits(U32, [2, 2])), &[2, 2], [34, 841, 425, 199]);
    case.expect(last_digits(key.random_bits(U64, [2])), &[2], [741, 708]);
    case.expect(key.random_uniform(F32, [3]), &[3], [0.48870957, 0.6797972, 0.6162715]);
    case.expect(key.random_uniform(F64, [3]), &[3], [0.42672757, 0.01501007, 0.57414442]);
    let folded = key.fold_in(7);
    case.expect(folded.random_normal(F32, [3]), &[3], [0.2886397, -0.00963292, 0.15268941]);
    case.expect(folded.random_normal(F64, [3]), &[3], [-0.70707056, 1.34825739, -1.00562236]);
    let even = case.builder.zeros(F32, [6, 10]);
    case.expect(key.random_categorical(even, -1), &[6], [9, 2, 9, 0, 7, 3]);
    let wide = case.input(&[], [(1i64 << 40) + 5]);
    case.expect(wide.random_uniform(F32, []), &[], [0.665045]);
    case.check();
}

#[test]
fn draws_have_their_distributions() {
    const DRAWS: usize = 20_000;
    let builder = Builder::new("moments");
    let key = builder.parameter("key", I32, []);
    let uniform = key.fold_in(0).random_uniform(F32, [DRAWS]);
    let normal = key.fold_in(1).random_normal(F32, [DRAWS]);
    let logits = builder.constant(vec![0.7f32, 0.0, 0.3]).log().broadcast_to([DRAWS, 3]);
    let shares = key.fold_in(2).random_categorical(logits, 1).one_hot(3, F32).mean(0);
    let moments = [uniform.mean(0), uniform.var(0), normal.mean(0), normal.var(0)];
    let all = builder.concatenate(&[builder.stack(&moments, 0), shares], 0).astype(F64);

    let results = launch(&compile(&client(1), builder.build(&all).unwrap()), &[1.into()]);
    let found = results[0].as_slice::<f64>().unwrap();
    assert!(close(found, &[0.5, 1.0 / 12.0, 0.0, 1.0, 0.7, 0.0, 0.3], 0.02), "{found:?}");
    assert_eq!(found[5], 0.0);
}

#[test]
fn mistakes_say_what_was_expected() {
    let mistake = |write: fn(&Value) -> Value| {
        let builder = Builder::new("mistake");
        builder.build(&write(&builder.parameter("key", I32, [])))
    };
    fails(mistake(|key| key.astype(F32).fold_in(1)), &[file!(), "key must be an integer scalar"]);
    fails(mistake(|key| key.fold_in(key.flatten())), &["data", "tensor<1xi32>"]);
    fails(mistake(|key| key.random_bits(I32, [2])), &["not i32"]);
    fails(mistake(|key| key.random_normal(Bf16, [2])), &["f32 or f64, not bf16"]);
    fails(mistake(|key| key.random_categorical(key.flatten(), 0)), &["floating-point logits"]);
}
