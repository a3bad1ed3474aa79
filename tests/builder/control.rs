//! Loops, branches and collectives.

use hlostream::ElementType::{F32, I32};

use crate::support::Case;

#[test]
fn loops_and_branches_nest_and_capture() {
    let mut case = Case::new(1);
    let start = case.input(&[], [27]);
    let builder = case.builder.clone();
    let [_, collatz] = builder.while_loop(
        [start.clone(), builder.constant(0)],
        |[n, _]| n.ne(1),
        |[n, steps]| [builder.cond(&(&n % 2).eq(0), || &n / 2, || 3 * &n + 1), steps + 1],
    );
    case.expect(collatz, &[], [111]);

    let squares = builder.for_loop(4, builder.zeros(I32, [4]), |i, table| {
        let square = builder.for_loop(&i, builder.constant(0), |_, sum| sum + &i);
        table.set(&i, square + &start)
    });
    case.expect(squares, &[4], [27, 28, 31, 36]);

    let pair = builder.tuple([start.clone(), builder.token(), -&start]);
    let swapped = builder.for_loop(3, pair, |_, p| builder.tuple([p.get(2), p.get(1), p.get(0)]));
    case.expect(swapped.get(-1), &[], [27]);
    case.expect(builder.for_loop(0, start, |_, n| n + 1), &[], [27]);
    case.check();
}

#[test]
fn a_loop_body_takes_gradients() {
    let mut case = Case::new(1);
    let target = case.input(&[2], [3.0f32, -1.0]);
    let builder = case.builder.clone();
    let fitted = builder.for_loop(40, builder.zeros(F32, [2]), |_, w| {
        &w - 0.25 * (&w - &target).square().sum(..).grad(&w)
    });
    case.expect(fitted, &[2], [3, -1]);
    case.check();
}

#[test]
fn replicas_meet_in_collectives() {
    let mut case = Case::new(2);
    let x = case.input(&[2], [1.0f32, 2.0]) + case.builder.replica_id().astype(F32) * 10;
    case.expect(x.all_sum(), &[2], [12, 14, 12, 14]);
    case.expect(x.all_mean(), &[2], [6, 7, 6, 7]);
    case.expect(x.all_max() - x.all_min(), &[2], [10; 4]);
    case.expect(x.all_gather(0), &[4], [1, 2, 11, 12, 1, 2, 11, 12]);
    case.expect(x.reduce_scatter(0), &[1], [12, 14]);
    case.expect(x.all_to_all(0, 0), &[2], [1, 11, 2, 12]);
    case.expect(x.collective_permute([(0, 1)]), &[2], [0, 0, 1, 2]);
    case.check();
}
