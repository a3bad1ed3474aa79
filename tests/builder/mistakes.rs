//! What a mistake says, and where it points.

use hlostream::ElementType::{C64, F32, I32, U8};
use hlostream::builder::{Builder, Index, Value};
use hlostream::{ErrorKind, Shape};

use crate::support::fails;

/// Checks that `write`, given a 2 by 3 matrix, makes a mistake on the caller's line.
#[track_caller]
fn mistake<T>(write: impl FnOnce(&Builder, Value) -> T, words: &str) {
    let builder = Builder::new("mistaken");
    let _ = write(&builder, builder.parameter("x", F32, [2, 3]));
    let error = fails(builder.build(&()), &[words]);
    let place = format!("{}:{}:", file!(), std::panic::Location::caller().line());
    assert!(error.to_string().starts_with(&place), "not at {place} {error}");
}

#[test]
fn the_first_mistake_is_kept_through_later_operations() {
    let builder = Builder::new("mistaken");
    let x = builder.parameter("x", F32, [4]);
    let y = builder.parameter("y", F32, [8]);
    let sum = &x + &y;
    let line = line!() - 1;
    let later = builder.for_loop(3, sum, |i, v| v.matmul(&x).at(i).top_k(9).0.grad(&y));
    let place = format!("{}:{line}:", file!());
    let words = [&place, "add: cannot broadcast tensor<4xf32> and tensor<8xf32>"];
    fails(later.shape(), &words);
    fails(builder.check(), &words);
    assert_eq!(fails(builder.build(&later), &words).kind(), ErrorKind::InvalidProgram);
}

#[test]
fn types_and_numbers() {
    mistake(|_, x| &x * x.astype(I32), "operands differ: tensor<2x3xf32> and tensor<2x3xi32>");
    mistake(|_, x| x.astype(I32).tanh(), "tanh: not defined for tensor<2x3xi32>");
    mistake(|_, x| x.astype(I32).asinh(), "asinh");
    mistake(|_, x| 0.5 * x.astype(I32), "0.5 is a float");
    mistake(|_, x| x.astype(U8) + 256, "256 is out of range for ui8");
    mistake(|_, x| x.select(1, 2), "predicate");
    mistake(|b, x| b.tuple([x]).exp(), "expected a tensor, found tuple<tensor<2x3xf32>>");
    mistake(|b, x| b.tuple([x]).get(1), "no element 1");
    mistake(|b, x| b.token().join(&x), "expected a token");
}

#[test]
fn shapes_and_axes() {
    mistake(|_, x| x.matmul(&x), "cannot multiply tensor<2x3xf32> by tensor<2x3xf32>");
    mistake(|_, x| x.softmax(2), "axis 2 is out of range");
    mistake(|_, x| x.var(isize::MIN), "out of range");
    mistake(|_, x| x.sum([1, -1]), "twice");
    mistake(|_, x| x.dim(5), "axis 5");
    mistake(|_, x| x.reshape([-1, 4]), "cannot reshape");
    mistake(|_, x| x.reshape([-1, -1]), "cannot reshape");
    mistake(|_, x| x.reshape([usize::MAX, 2]), "cannot reshape");
    mistake(|_, x| x.transpose([0, 0]), "repeated");
    mistake(|_, x| x.broadcast_to([3]), "cannot broadcast");
    mistake(|_, x| x.pad([(i64::MAX, i64::MAX), (0, 0)], 0), "overflows");
    mistake(|_, x| x.at(0..0).argmax(0), "empty");
    mistake(|_, x| x.top_k(4), "cannot take 4");
    mistake(|b, _| b.stack(&[], 0), "nothing to join");
    mistake(|b, _| b.zeros(F32, [usize::MAX, 2]), "overflows");
}

#[test]
fn indices() {
    mistake(|_, x| x.at((0, 3)), "3 is out of range for axis 1");
    mistake(|_, x| x.at((0, 0, 0)), "cannot index 3 axes");
    mistake(|_, x| x.at(Index::slice(None, None, 0)), "step 0");
    mistake(|_, x| x.at((Index::ellipsis(), Index::ellipsis())), "only one ellipsis");
    mistake(|_, x| x.at(&x), "integer positions");
    mistake(|_, x| x.set(0, x.t()), "cannot broadcast");
}

#[test]
fn scopes_and_builders() {
    let other = Builder::new("other").constant(1.0f32);
    mistake(|_, x| x + other, "another builder");
    mistake(|b, _| b.parameter("x", F32, []), "already");
    mistake(|b, _| b.for_loop(1, (), |_, ()| drop(b.parameter("y", F32, []))), "cannot add");
    mistake(|b, x| b.for_loop(1, x, |_, x| x.t()), "the body's results");
    mistake(|b, x| b.while_loop(x, |x| x, |x| x), "the condition's result");
    mistake(|b, x| b.cond(&x.gt(0), || (), || ()), "expected tensor<i1>");
    mistake(|b, x| b.cond(&x.any(..), || x.t(), || x.exp()), "a branch's results");
    mistake(|b, x| b.donate(&x.exp()), "only a parameter");
    mistake(|_, x| x.collective_permute([(0, 1)]), "no replica 1");
    let leak = |b: &Builder| {
        let mut leaked = None;
        b.for_loop(1, (), |i, ()| leaked = Some(i));
        leaked.unwrap()
    };
    mistake(|b, _| leak(b) + 1, "outside the loop");
    fails(Builder::replicated("none", 0).build(&()), &["replicas"]);

    let builder = Builder::new("once");
    builder.build(&()).unwrap();
    fails(builder.build(&()), &["already been built"]);
}

#[test]
fn nesting_is_bounded() {
    fn nest(builder: &Builder, depth: usize) {
        if depth > 0 {
            builder.for_loop(1, (), |_, ()| nest(builder, depth - 1));
        }
    }
    let builder = Builder::new("deep");
    nest(&builder, 257);
    assert_eq!(fails(builder.build(&()), &["256"]).kind(), ErrorKind::LimitExceeded);
}

#[test]
fn gradients() {
    let scalar = [Shape::scalar(F32)];
    mistake(|_, x| x.grad(&x), "expected a floating-point scalar");
    mistake(|_, x| x.sum(..).grad(&x.astype(I32)), "not floating-point");
    mistake(|b, x| b.for_loop(2, x.exp(), |_, y| y).sum(..).grad(&x), "no rule for the while");
    mistake(|b, x| b.for_loop(2, b.zeros(F32, []), |_, _| x.sum(..)).grad(&x), "the while");
    mistake(|b, x| b.cond(&x.any(..), || x.sum(..), || x.max(..)).grad(&x), "the case");
    mistake(|b, x| b.custom_call("f", &x, &scalar)[0].grad(&x), "the custom_call");
    mistake(|_, x| x.sum(..).all_sum().grad(&x), "the all_reduce");
    mistake(|_, x| x.astype(C64).abs().sum(..).grad(&x), "complex");
}
