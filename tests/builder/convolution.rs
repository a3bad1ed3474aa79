//! Convolutions.

use hlostream::ElementType::F32;
use hlostream::builder::{Builder, Value};

use crate::support::*;

#[test]
fn strides_padding_dilations_and_groups() {
    let mut case = Case::new(1);
    let line = case.input(&[1, 4, 1], [1.0f32, 2.0, 3.0, 4.0]);
    let taps = case.input(&[2, 1, 1], [10.0f32, 1.0]);
    case.expect(line.conv(&taps, [], []), &[1, 3, 1], [12, 23, 34]);
    case.expect(line.conv(&taps, [2], [(1, 1)]), &[1, 3, 1], [1, 23, 40]);
    case.expect(line.conv_general(&taps, [], [], [], [2], 1), &[1, 2, 1], [13, 24]);
    let transposed = line.conv_general(&taps, [], [(0, -2)], [2], [], 1);
    case.expect(transposed, &[1, 4, 1], [10, 2, 20, 3]);
    let depthwise = line.reshape([1, 2, 2]).conv_general(taps.t(), [], [], [], [], 2);
    case.expect(depthwise, &[1, 2, 2], [10, 2, 30, 4]);

    let image = case.input(&[1, 2, 3, 1], [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let kernel = case.input(&[2, 2, 1, 2], [1.0f32, 1.0, 1.0, 0.0, 1.0, 0.0, 1.0, -1.0]);
    case.expect(image.conv(&kernel, [], []), &[1, 1, 2, 2], [12, -4, 16, -4]);
    case.check();
}

#[test]
fn mistakes_say_what_does_not_fit() {
    let mistake = |write: fn(&Value, &Value) -> Value| {
        let builder = Builder::new("mistake");
        let image = builder.parameter("image", F32, [1, 5, 5, 4]);
        let kernel = builder.parameter("kernel", F32, [3, 3, 4, 8]);
        builder.build(&write(&image, &kernel))
    };
    fails(mistake(|x, k| x.conv(k.at(0), [], [])), &[file!(), "rank", "3x4x8"]);
    fails(mistake(|x, k| x.conv(k, [2], [])), &["`strides` has 1 entries for 2"]);
    fails(mistake(|x, k| x.conv(k, [0, 1], [])), &["positive"]);
    fails(mistake(|x, k| x.conv_general(k, [], [], [], [], 2)), &["2 groups"]);
    fails(mistake(|x, k| x.conv_general(k, [], [], [], [], 0)), &["0 groups"]);
    let far_apart = |x: &Value, k: &Value| {
        x.conv(k, [usize::MAX, 1], [(i64::MIN, i64::MAX), (0, 0)]).sum(..).grad(x)
    };
    fails(mistake(far_apart), &["too large"]);
}
