//! Products and convolutions at sizes and layouts that reach each kernel and its ragged edges.

use fastrand::Rng;

use super::{EXACT, check, clients, literal, module, run, small_integers};
use crate::compile::kernel::Kernel;
use crate::compile::plan::Step;
use crate::ir::eval::Scalar;
use crate::ir::{BinaryOp, ConvolutionSpec, DotAxes, GraphBuilder, Module, Op, ValueId, Window};
use crate::tensor::Dims;
use crate::{Client, ElementType, Literal, Platform, Shape};

#[test]
fn products_agree_with_the_evaluator() {
    use ElementType::{Bf16, C64, F16, F32, F64, I8, I32};
    let clients = clients();
    let mut random = Rng::with_seed(3);
    let sizes = [
        [1, 1, 1],
        [1, 300, 230],
        [7, 270, 259],
        [14, 70, 1100],
        [2, 17, 5],
        [37, 21, 70],
        [13, 800, 33],
        [50, 40, 128],
        [259, 260, 3],
        [100, 1, 17],
        [3, 9000, 5],
        [45, 350, 390],
    ];
    for [m, k, n] in sizes {
        for flips in 0..8 {
            let types = [
                (F32, F32),
                (Bf16, F32),
                (F32, F32),
                (F16, F32),
                (F64, F64),
                (I8, I32),
                (C64, C64),
            ];
            let (element, result) =
                types[if flips < 4 { flips % 2 } else { random.usize(..types.len()) }];
            let [left, right, out] = [1, 2, 4].map(|bit| (flips + m) & bit != 0);
            let stored = |dims: [usize; 2], flip| {
                Shape::new(element, if flip { [dims[1], dims[0]] } else { dims })
            };
            let arguments = [stored([m, k], left), stored([k, n], right)]
                .map(|shape| small_integers(&mut random, shape));
            let mut builder = GraphBuilder::new();
            let pair =
                arguments.each_ref().map(|argument| builder.parameter(argument.shape().clone()));
            let axis = |at: bool| Dims::from_elem(usize::from(at), 1);
            let axes = Box::new(DotAxes {
                lhs_contracting: axis(!left),
                rhs_contracting: axis(right),
                ..DotAxes::default()
            });
            let product =
                builder.value(Op::Dot { axes, result, highest_precision: false }, &pair).unwrap();
            let product = builder.transpose(product, if out { &[1, 0] } else { &[0, 1] }).unwrap();
            check(&clients, "a product", &module(builder.finish(vec![product])), &arguments, EXACT);
        }
    }
}

fn matrix_product(builder: &mut GraphBuilder, pair: [ValueId; 2], result: ElementType) -> ValueId {
    let axes = Box::new(DotAxes {
        lhs_contracting: Dims::from_elem(1, 1),
        rhs_contracting: Dims::from_elem(0, 1),
        ..DotAxes::default()
    });
    builder.value(Op::Dot { axes, result, highest_precision: false }, &pair).unwrap()
}

#[test]
fn products_of_short_integers_are_exact_over_their_whole_range() {
    let clients = clients();
    let mut random = Rng::with_seed(6);
    for element in [ElementType::I8, ElementType::U8, ElementType::I16] {
        for [m, k, n] in [[9, 1031, 17], [20, 33, 150]] {
            let arguments = [[m, k], [k, n]].map(|dims| {
                let shape = Shape::new(element, dims);
                let bytes: Vec<u8> = (0..shape.size_bytes()).map(|_| random.u8(..)).collect();
                Literal::from_bytes(shape, &bytes).unwrap()
            });
            let mut builder = GraphBuilder::new();
            let pair = arguments.each_ref().map(|each| builder.parameter(each.shape().clone()));
            let product = matrix_product(&mut builder, pair, ElementType::I32);
            check(&clients, "a product", &module(builder.finish(vec![product])), &arguments, EXACT);
        }
    }
}

#[test]
fn a_bias_and_an_activation_follow_each_part_of_a_product_once() {
    use ElementType::{Bf16, F32, I8, I32};
    let clients = clients();
    let mut random = Rng::with_seed(7);
    for ([m, k, n], operands, sums) in [
        ([101, 9, 176], F32, F32),
        ([35, 12, 480], F32, F32),
        ([130, 10, 131], F32, F32),
        ([101, 35, 176], Bf16, F32),
        ([130, 10, 131], I8, I32),
    ] {
        let arguments = [(&[m, k][..], operands), (&[k, n], operands), (&[n], sums), (&[m], sums)]
            .map(|(dims, element)| small_integers(&mut random, Shape::new(element, dims)));
        let mut builder = GraphBuilder::new();
        let [a, b, bias, floor] =
            arguments.each_ref().map(|each| builder.parameter(each.shape().clone()));
        let mut result = matrix_product(&mut builder, [a, b], sums);
        for (op, vector, axis) in [(BinaryOp::Add, bias, 1), (BinaryOp::Maximum, floor, 0)] {
            let spread = Op::Broadcast { dims: [m, n][..].into(), axes: Dims::from_elem(axis, 1) };
            let spread = builder.value(spread, &[vector]).unwrap();
            result = builder.value(Op::Binary(op), &[result, spread]).unwrap();
        }
        check(&clients, "a layer", &module(builder.finish(vec![result])), &arguments, EXACT);
    }
}

#[test]
fn a_normalisation_and_a_shortcut_follow_each_part_of_a_convolution_once() {
    use ElementType::{Bf16, F32};
    let clients = clients();
    let mut random = Rng::with_seed(8);
    for (element, groups, inputs, features) in [(F32, 1, 2, 80), (Bf16, 1, 3, 96), (F32, 2, 1, 128)]
    {
        let dims = [1, 15, 14, features];
        let arguments = [
            (&[1, 16, 15, groups * inputs][..], element),
            (&[2, 2, inputs, features], element),
            (&[features], F32),
            (&dims, F32),
        ]
        .map(|(dims, element)| small_integers(&mut random, Shape::new(element, dims)));
        let mut builder = GraphBuilder::new();
        let [input, weights, gain, shortcut] =
            arguments.each_ref().map(|each| builder.parameter(each.shape().clone()));
        let window = vec![Window::of_size(2); 2];
        let spec = ConvolutionSpec {
            window,
            feature_groups: groups,
            highest_precision: false,
            result: F32,
        };
        let sums = builder.value(Op::Convolution(Box::new(spec)), &[input, weights]).unwrap();
        let scale = builder.value(Op::Binary(BinaryOp::Multiply), &[gain, gain]).unwrap();
        let scale = builder.broadcast(scale, &dims, &[3]).unwrap();
        let scaled = builder.value(Op::Binary(BinaryOp::Multiply), &[sums, scale]).unwrap();
        let result = builder.value(Op::Binary(BinaryOp::Add), &[scaled, shortcut]).unwrap();
        let module = module(builder.finish(vec![result]));
        let steps = super::cpu_plan(&module).steps;
        assert!(matches!(steps[..], [.., Step::Kernel(Kernel::Convolution(_)), _]), "{steps:?}");
        check(&clients, "a layer", &module, &arguments, EXACT);
    }
}

/// Channels first, as PyTorch has them, with a second op that the transposes can move past.
fn convolution(arguments: &[Literal; 2], window: Vec<Window>, feature_groups: usize) -> Module {
    let spec = ConvolutionSpec {
        window,
        feature_groups,
        highest_precision: false,
        result: ElementType::F32,
    };
    convolution_of(arguments, spec)
}

fn convolution_of(arguments: &[Literal; 2], spec: ConvolutionSpec) -> Module {
    let rank = spec.window.len() + 2;
    let mut builder = GraphBuilder::new();
    let [input, weights] =
        arguments.each_ref().map(|argument| builder.parameter(argument.shape().clone()));
    let order =
        |first: &[usize], last: &[usize]| [first, &(2..rank).collect::<Vec<_>>(), last].concat();
    let input = builder.transpose(input, &order(&[0], &[1])).unwrap();
    let weights = builder.transpose(weights, &order(&[], &[1, 0])).unwrap();
    let result = builder.value(Op::Convolution(Box::new(spec)), &[input, weights]).unwrap();
    let result = builder
        .transpose(result, &[&[0, rank - 1], &(1..rank - 1).collect::<Vec<_>>()[..]].concat())
        .unwrap();
    let result = builder.value(Op::Unary(crate::ir::UnaryOp::Negate), &[result]).unwrap();
    module(builder.finish(vec![result]))
}

#[test]
fn convolutions_agree_with_the_evaluator() {
    let clients = clients();
    let mut random = Rng::with_seed(4);
    for _ in 0..60 {
        let window: Vec<_> = (0..random.usize(0..4))
            .map(|_| Window {
                size: random.usize(1..4),
                stride: 1 + random.usize(..3) / 2,
                pad_low: random.i64(-1..3),
                pad_high: random.i64(0..2),
                base_dilation: random.choice([1, 1, 1, 2, 2, 3]).unwrap(),
                dilation: 1 + random.usize(0..5) / 4,
            })
            .collect();
        let wide = if window.len() < 3 { 100 } else { 4 };
        let [groups, inputs, features] = [[1, 1, 3], [1, 3, wide], [1, 5, wide / 3 * 2]]
            .map(|sizes| random.choice(sizes).unwrap());
        let input: Dims = [2, groups * inputs]
            .into_iter()
            .chain(window.iter().map(|_| random.usize(2..6)))
            .collect();
        let weights: Dims = [groups * features, inputs]
            .into_iter()
            .chain(window.iter().map(|window| window.size))
            .collect();
        let element =
            random.choice([ElementType::F32, ElementType::F32, ElementType::Bf16]).unwrap();
        let arguments =
            [input, weights].map(|dims| small_integers(&mut random, Shape::new(element, dims)));
        check(
            &clients,
            "a convolution",
            &convolution(&arguments, window, groups),
            &arguments,
            EXACT,
        );
    }
}

#[test]
fn convolutions_of_16_bits_and_fewer_agree_with_the_evaluator() {
    use ElementType::{Bf16, F32, I8, I16, I32, U8};
    let clients = clients();
    let mut random = Rng::with_seed(9);
    for (element, result) in [(Bf16, F32), (Bf16, Bf16), (I8, I32), (U8, I32), (I16, I32), (I8, I8)]
    {
        for [groups, inputs, features] in
            [[1, 2, 16], [1, 3, 20], [2, 6, 7], [2, 5, 7], [1, 70, 70], [16, 2, 6]]
        {
            let padded = Window { pad_low: 1, pad_high: 2, ..Window::of_size(3) };
            let window = vec![Window { stride: random.usize(1..3), ..padded }, padded];
            let dims = [[2, groups * inputs, 4, 3], [groups * features, inputs, 3, 3]];
            let arguments = dims.map(|dims| match Shape::new(element, dims) {
                shape if element == Bf16 => small_integers(&mut random, shape),
                shape => {
                    let bytes = Vec::from_iter((0..shape.size_bytes()).map(|_| random.u8(..)));
                    Literal::from_bytes(shape, &bytes).unwrap()
                }
            });
            let spec = ConvolutionSpec {
                window,
                feature_groups: groups,
                highest_precision: false,
                result,
            };
            check(&clients, "a convolution", &convolution_of(&arguments, spec), &arguments, EXACT);
        }
    }
}

/// The gradients of convolutions with large strides, whose windows may not be whole steps.
#[test]
fn convolutions_of_many_phases_agree_with_the_evaluator() {
    let clients = clients();
    let mut random = Rng::with_seed(8);
    for case in 0..16 {
        let steps = if case % 2 == 0 { vec![random.usize(17..22)] } else { vec![5, 4 + case % 3] };
        let window = Vec::from_iter(steps.iter().map(|&step| {
            let size = step * random.usize(1..3) + random.usize(0..2) * random.usize(1..step);
            let [pad_low, pad_high] = [(); 2].map(|()| random.i64(0..(size + step) as i64));
            Window { pad_low, pad_high, base_dilation: step, ..Window::of_size(size) }
        }));
        let input: Dims = [2, 3].into_iter().chain(steps.iter().map(|_| 4)).collect();
        let weights: Dims = [2, 3].into_iter().chain(window.iter().map(|axis| axis.size)).collect();
        let arguments = [input, weights]
            .map(|dims| small_integers(&mut random, Shape::new(ElementType::F32, dims)));
        check(&clients, "a convolution", &convolution(&arguments, window, 1), &arguments, EXACT);
    }
}

/// Windows of several blocks, as in a gradient; many pixels; and each channel on its own.
#[test]
fn large_and_depthwise_windows_agree_with_the_evaluator() {
    let clients = clients();
    let mut random = Rng::with_seed(6);
    let padded = |size, pad| Window { pad_low: pad, pad_high: pad, ..Window::of_size(size) };
    let cases: [(&[usize], usize, usize, Vec<Window>); 7] = [
        (&[3, 5, 19, 19], 1, 18, vec![padded(19, 1); 2]),
        (&[2, 4, 13, 13], 2, 6, vec![Window { dilation: 2, ..padded(7, 1) }; 2]),
        (&[1, 300, 4, 3], 1, 33, vec![padded(2, 2); 2]),
        (&[1, 1, 700], 1, 1, vec![padded(301, 300)]),
        (
            &[1, 2, 90],
            1,
            3,
            vec![Window { base_dilation: 6, dilation: 4, stride: 5, ..padded(160, 70) }],
        ),
        (&[2, 3, 37, 41], 1, 20, vec![Window { stride: 2, ..padded(3, 1) }, padded(3, 1)]),
        (&[1, 48, 7, 8], 48, 48, vec![padded(9, 4); 2]),
    ];
    for (input, groups, features, window) in cases {
        let mut weights = vec![features, input[1] / groups];
        weights.extend(window.iter().map(|axis| axis.size));
        let arguments = [input, &weights]
            .map(|dims| small_integers(&mut random, Shape::new(ElementType::F32, dims)));
        check(
            &clients,
            "a convolution",
            &convolution(&arguments, window, groups),
            &arguments,
            EXACT,
        );
    }
}

fn clients_with_winograd() -> Vec<Client> {
    let allow = |client: Client| {
        let mut config = client.config().clone();
        config.cpu.winograd = true;
        Client::new(config).unwrap()
    };
    clients().into_iter().map(allow).collect()
}

#[test]
fn minimal_filtering_needs_its_setting_and_a_precision_below_highest() {
    let mut random = Rng::with_seed(7);
    let arguments = [[1, 32, 13, 10], [32, 32, 3, 3]]
        .map(|dims| small_integers(&mut random, Shape::new(ElementType::F32, dims)));
    let program = |highest_precision| {
        let window = vec![Window { pad_low: 1, pad_high: 1, ..Window::of_size(3) }; 2];
        let spec = ConvolutionSpec {
            window,
            feature_groups: 1,
            highest_precision,
            result: ElementType::F32,
        };
        convolution_of(&arguments, spec)
    };
    check(&clients(), "the default", &program(false), &arguments, EXACT);
    let allowing = clients_with_winograd();
    check(&allowing, "the highest precision", &program(true), &arguments, EXACT);
    for client in allowing.iter().filter(|client| client.config().backend == Platform::Cpu) {
        assert_ne!(
            run(client, &program(false), &arguments),
            run(client, &program(true), &arguments)
        );
    }
}

#[test]
fn minimal_filtering_is_accurate_and_keeps_an_infinity_to_its_own_windows() {
    let clients = clients_with_winograd();
    let mut random = Rng::with_seed(5);
    let window =
        Window { size: 3, stride: 1, pad_low: 1, pad_high: 1, base_dilation: 1, dilation: 1 };
    for (input, poisoned) in
        [([1, 32, 13, 10], false), ([19, 32, 5, 5], false), ([1, 32, 13, 10], true)]
    {
        let mut index = 0;
        let arguments = [input, [32, 32, 3, 3]].map(|dims| {
            literal(Shape::new(ElementType::F32, dims), || {
                index += 1;
                Scalar::Float(if poisoned && index == 55 {
                    f64::INFINITY
                } else {
                    random.f64() - 0.5
                })
            })
        });
        check(
            &clients,
            "a 3 x 3 convolution",
            &convolution(&arguments, vec![window; 2], 1),
            &arguments,
            (2e-5, 1.0),
        );
    }
}
