//! The spellings that get a kernel or an expansion of their own, against the evaluator.

use fastrand::Rng;
use num_complex::Complex;

use super::{EXACT, check, clients, literal, module, run, small_integers};
use crate::ir::eval::Scalar;
use crate::ir::lower::combiner;
use crate::ir::{
    BinaryOp, Computation, Direction, DotAxes, FftKind, GraphBuilder, Indexing, Module, Op, Window,
};
use crate::tensor::Dims;
use crate::{ElementType, Literal, Shape};

fn only(op: Op, arguments: &[Literal]) -> Module {
    let mut builder = GraphBuilder::new();
    let operands: Vec<_> = arguments.iter().map(|x| builder.parameter(x.shape().clone())).collect();
    let results = builder.push(op, &operands, Vec::new()).unwrap();
    module(builder.finish(results.to_vec()))
}

fn comparator(direction: Direction, element: ElementType) -> Computation {
    let mut body = GraphBuilder::new();
    let pair = [(); 2].map(|()| body.parameter(Shape::scalar(element)));
    let result = body.value(Op::Compare { direction, total_order: false }, &pair).unwrap();
    body.finish(vec![result]).into()
}

/// Few distinct values, so that there are ties, with both zeros, infinities and NaN.
fn awkward(random: &mut Rng, shape: Shape) -> Literal {
    literal(shape, || match random.usize(..400) {
        rare @ 0..4 => Scalar::Float([-0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN][rare]),
        _ => Scalar::Float(random.i8(-60..60).into()),
    })
}

#[test]
fn running_reductions_go_either_way_along_any_axis() {
    use ElementType::{F32, F64, I32, I64};
    let clients = clients();
    let mut random = Rng::with_seed(1);
    let dims = [3, 70, 67];
    for (element, op) in [
        (F32, BinaryOp::Add),
        (I64, BinaryOp::Add),
        (F64, BinaryOp::Minimum),
        (I32, BinaryOp::Maximum),
    ] {
        for (axis, reversed) in [(1, false), (1, true), (2, false), (2, true)] {
            let mut window = vec![Window::of_size(1); 3];
            let edge = dims[axis] as i64 - 1;
            let (pad_low, pad_high) = if reversed { (0, edge) } else { (edge, 0) };
            window[axis] = Window { pad_low, pad_high, ..Window::of_size(dims[axis]) };
            let arguments = [Shape::new(element, dims), Shape::scalar(element)]
                .map(|shape| small_integers(&mut random, shape));
            let op = Op::ReduceWindow { window, body: combiner(op, element).unwrap() };
            check(&clients, "a running reduction", &only(op, &arguments), &arguments, EXACT);
        }
    }
}

#[test]
fn the_gradient_of_pooling_picks_what_the_evaluator_picks() {
    let clients = clients();
    let mut random = Rng::with_seed(2);
    let element = ElementType::F32;
    for (size, stride, direction) in
        [(2, 2, Direction::Ge), (3, 2, Direction::Le), (2, 3, Direction::Gt), (3, 1, Direction::Ge)]
    {
        let still = Window::of_size(1);
        let moving = Window { stride, ..Window::of_size(size) };
        let [height, width] = [9, 12].map(|length| (length - size) / stride + 1);
        let arguments = [
            awkward(&mut random, Shape::new(element, [2, 9, 12, 5])),
            small_integers(&mut random, Shape::new(element, [2, height, width, 5])),
            Literal::from(1f32),
        ];
        let op = Op::SelectAndScatter {
            window: vec![still, moving, moving, still],
            select: comparator(direction, element),
            scatter: combiner(BinaryOp::Add, element).unwrap(),
        };
        check(&clients, "select_and_scatter", &only(op, &arguments), &arguments, EXACT);
    }
}

#[test]
fn top_k_keeps_the_first_of_equals() {
    let clients = clients();
    let mut random = Rng::with_seed(3);
    for element in [ElementType::F32, ElementType::Bf16, ElementType::F64] {
        for (length, k) in [(1000, 1), (1001, 40), (50, 30), (2500, 2500)] {
            let arguments = [awkward(&mut random, Shape::new(element, [2, length]))];
            check(&clients, "top_k", &only(Op::TopK { k }, &arguments), &arguments, EXACT);
        }
    }
}

#[test]
fn a_scatter_of_rows_shared_among_threads_skips_what_falls_outside() {
    let clients = clients();
    let mut random = Rng::with_seed(4);
    let one = |axis| Dims::from_elem(axis, 1);
    let indexing = Box::new(Indexing {
        window_axes: one(1),
        collapsed_axes: one(0),
        operand_batch_axes: Dims::new(),
        index_batch_axes: Dims::new(),
        indexed_axes: one(0),
        index_vector_axis: 1,
    });
    let arguments = [
        small_integers(&mut random, Shape::new(ElementType::F32, [11, 40])),
        Literal::new([1000], (0..1000).map(|_| random.i32(-2..13)).collect()).unwrap(),
        small_integers(&mut random, Shape::new(ElementType::F32, [1000, 40])),
    ];
    let op = Op::Scatter { indexing, combine: combiner(BinaryOp::Add, ElementType::F32).unwrap() };
    check(&clients, "scatter", &only(op, &arguments), &arguments, EXACT);
}

#[test]
fn scattered_windows_that_overhang_are_dropped_and_the_later_one_counts() {
    let clients = clients();
    let mut random = Rng::with_seed(5);
    let mut builder = GraphBuilder::new();
    let [_, update] = [(); 2].map(|()| builder.parameter(Shape::scalar(ElementType::F32)));
    let overwrite = Computation::from(builder.finish(vec![update]));
    let add = combiner(BinaryOp::Add, ElementType::F32).unwrap();
    for (count, columns) in [(1, 70), (1, 3), (9, 37), (40, 64), (300, 2)] {
        for combine in [overwrite.clone(), add.clone()] {
            let indexing = Box::new(Indexing {
                window_axes: [1, 2][..].into(),
                collapsed_axes: Dims::new(),
                operand_batch_axes: Dims::new(),
                index_batch_axes: Dims::new(),
                indexed_axes: [0, 1][..].into(),
                index_vector_axis: 1,
            });
            let starts = (0..2 * count).map(|_| random.i32(-3..22)).collect();
            let arguments = [
                small_integers(&mut random, Shape::new(ElementType::F32, [20, 80])),
                Literal::new([count, 2], starts).unwrap(),
                small_integers(&mut random, Shape::new(ElementType::F32, [count, 3, columns])),
            ];
            let op = Op::Scatter { indexing, combine };
            check(&clients, "scatter", &only(op, &arguments), &arguments, EXACT);
        }
    }
}

#[test]
fn counts_shared_among_threads_add_to_what_was_there() {
    let clients = clients();
    let mut random = Rng::with_seed(8);
    let tallies =
        [(ElementType::I32, 30_001), (ElementType::U64, 30_003), (ElementType::F32, 70_000)];
    for (element, count) in tallies {
        let arguments = [
            small_integers(&mut random, Shape::new(element, [37])),
            Literal::new([count], (0..count).map(|_| random.i32(-2..40)).collect()).unwrap(),
            small_integers(&mut random, Shape::new(element, [count])),
        ];
        let combine = combiner(BinaryOp::Add, element).unwrap();
        let op = Op::Scatter { indexing: Box::new(Indexing::flat(1)), combine };
        check(&clients, "counting", &only(op, &arguments), &arguments, EXACT);
    }
}

#[test]
fn extremes_of_rows_order_the_zeros_and_keep_either_nan() {
    let clients = clients();
    let mut random = Rng::with_seed(5);
    let element = ElementType::F32;
    let values = [0.0, -0.0, 1.0, -1.0, -2.0, f32::INFINITY, -f32::INFINITY, f32::NAN, -f32::NAN];
    for (op, start) in [(BinaryOp::Maximum, -f32::INFINITY), (BinaryOp::Minimum, f32::INFINITY)] {
        // For each pair of values, a row of the first with one of the second.
        let mut rows = Vec::new();
        for (usual, odd) in values.into_iter().flat_map(|usual| values.map(|odd| (usual, odd))) {
            let mut row = [usual; 43];
            row[random.usize(..43)] = odd;
            rows.extend(row);
        }
        let arguments = [Literal::new([81, 43], rows).unwrap(), start.into()];
        let reduce = Op::Reduce { axes: [1][..].into(), body: combiner(op, element).unwrap() };
        let module = only(reduce, &arguments);
        let expected = format!(
            "{:?}",
            hlostream_linalg::evaluate(&module.graph, &arguments).unwrap()[0]
                .as_slice::<f32>()
                .unwrap()
        );
        for client in &clients {
            assert_eq!(
                format!("{:?}", run(client, &module, &arguments)[0].as_slice::<f32>().unwrap()),
                expected
            );
        }
    }
}

#[test]
fn shifts_that_make_a_rotation_and_those_that_nearly_do() {
    let clients = clients();
    let mut random = Rng::with_seed(6);
    let shape = Shape::new(ElementType::U32, [70]);
    for distances in [[13u32, 19], [13, 18], [0, 32], [32, 0], [33, u32::MAX]] {
        let arguments =
            [(); 2].map(|()| literal(shape.clone(), || Scalar::Int(random.u32(..).into())));
        let mut builder = GraphBuilder::new();
        let [bits, key] = [(); 2].map(|()| builder.parameter(shape.clone()));
        let [left, right] = distances
            .map(|by| builder.constant(Literal::new([70], vec![by; 70]).unwrap()).unwrap());
        let mut binary = |op, a, b| builder.value(Op::Binary(op), &[a, b]).unwrap();
        let up = binary(BinaryOp::ShiftLeft, bits, left);
        let down = binary(BinaryOp::ShiftRightLogical, bits, right);
        let rotated = binary(BinaryOp::Or, up, down);
        let mixed = binary(BinaryOp::Xor, key, rotated);
        check(&clients, "a rotation", &module(builder.finish(vec![mixed])), &arguments, EXACT);
    }
}

#[test]
fn fourier_transforms_of_even_and_odd_lengths_in_up_to_three_dimensions() {
    use FftKind::{Forward, Inverse, RealForward, RealInverse};
    let clients = clients();
    let mut random = Rng::with_seed(7);
    for (complex, tolerance) in [(ElementType::C64, 1e-5), (ElementType::C128, 1e-13)] {
        for lengths in [&[1][..], &[16], &[21], &[6, 22], &[3, 1, 5]] {
            for kind in [Forward, Inverse, RealForward, RealInverse] {
                let mut dims = [&[3], lengths].concat();
                if kind == RealInverse {
                    dims[lengths.len()] = dims[lengths.len()] / 2 + 1;
                }
                let shape =
                    Shape::new(if kind == RealForward { complex.real() } else { complex }, dims);
                // The last lines are zeros, as padding makes them.
                let mut scales = (0..shape.element_count() * 3 / 5).map(|_| 1.0);
                let mut element =
                    || Complex::new(random.f64(), random.f64()) * scales.next().unwrap_or(0.0);
                let arguments = [literal(shape, || Scalar::Complex(element()))];
                let module = only(Op::Fft { kind, lengths: lengths.into() }, &arguments);
                check(&clients, "a Fourier transform", &module, &arguments, (tolerance, 10.0));
            }
        }
    }
}

#[test]
fn negative_zeros_are_not_taken_for_padding() {
    let arguments = [literal(Shape::new(ElementType::C64, [2]), || Scalar::Float(-0.0))];
    let module = only(Op::Fft { kind: FftKind::Forward, lengths: [2][..].into() }, &arguments);
    for client in clients().iter().filter(|client| client.config().backend == crate::Platform::Cpu)
    {
        let spectrum = &super::run(client, &module, &arguments)[0];
        let real_parts = [0, 2].map(|at| Scalar::load(ElementType::F32, spectrum.as_bytes(), at));
        assert_eq!(real_parts.map(|part| part.float().is_sign_negative()), [true, false]);
    }
}

#[test]
fn a_product_of_bytes_is_exact_and_wraps_at_any_depth() {
    let clients = clients();
    for depth in [257, 259, 33_025, 33_027] {
        let row = literal(Shape::new(ElementType::U8, [depth]), || Scalar::Int(255));
        let none = Dims::new();
        let first = Dims::from_elem(0, 1);
        let axes = DotAxes {
            lhs_batch: none.clone(),
            rhs_batch: none,
            lhs_contracting: first.clone(),
            rhs_contracting: first,
        };
        let op =
            Op::Dot { axes: Box::new(axes), result: ElementType::I32, highest_precision: false };
        let arguments = [row.clone(), row];
        check(&clients, "a product of bytes", &only(op, &arguments), &arguments, EXACT);
    }
}
