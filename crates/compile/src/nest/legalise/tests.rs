//! Each formula against the evaluator's own meaning of its op, with no back end between them.

use hlostream_ir::Direction;
use hlostream_ir::eval::{self, Scalar};
use num_complex::Complex64;

use super::*;

fn ops() -> Vec<Op> {
    let mut ops = Vec::from_iter(UnaryOp::ALL.iter().copied().map(Op::Unary));
    ops.extend(BinaryOp::ALL.iter().copied().map(Op::Binary));
    ops.extend(Special::ALL.iter().copied().map(Op::Special));
    ops.extend(
        Direction::ALL.iter().map(|&direction| Op::Compare { direction, total_order: false }),
    );
    ops.extend(ElementType::ALL.iter().flat_map(|&to| [Op::Convert(to), Op::Bitcast(to)]));
    for (exponent_bits, mantissa_bits) in [(1, 0), (3, 1), (4, 2), (5, 10), (8, 7), (11, 52)] {
        ops.push(Op::ReducePrecision { exponent_bits, mantissa_bits });
    }
    ops
}

fn sample(random: &mut fastrand::Rng, element: ElementType) -> Literal {
    let edges =
        [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 25.0, f64::INFINITY, -f64::INFINITY, f64::NAN];
    let mut real = || match random.u8(..3) {
        0 => random.choice(edges).unwrap(),
        _ => random.f64() * 12.0 - 6.0,
    };
    let scalar = match element {
        _ if element.is_complex() => Scalar::Complex(Complex64::new(real(), real())),
        _ if element.is_float() && element.bits() > 8 => Scalar::Float(real()),
        _ => Scalar::from_bits(element, random.u64(..) >> random.u32(..64)),
    };
    scalar.to_literal(element)
}

fn is_close(found: &Literal, expected: &Literal) -> bool {
    let element = expected.shape().element_type().real();
    let parts = |literal: &Literal| {
        let count = literal.as_bytes().len() / element.size_bytes();
        Vec::from_iter((0..count).map(|at| Scalar::load(element, literal.as_bytes(), at).float()))
    };
    let tolerance = match element {
        ElementType::F64 => 1e-12,
        ElementType::F32 => 1e-6,
        _ => 0.0,
    };
    let finite = parts(expected).into_iter().filter(|part| part.is_finite());
    let scale = finite.map(f64::abs).fold(f64::MIN_POSITIVE, f64::max);
    let agree = |(a, b): (f64, f64)| {
        a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * scale
    };
    found == expected
        || element.is_float() && parts(found).into_iter().zip(parts(expected)).all(agree)
}

#[test]
fn formulas_mean_what_their_ops_do() {
    let mut random = fastrand::Rng::with_seed(1);
    for &element in ElementType::ALL {
        for op in ops().into_iter().filter(|op| !is_instruction(op, element, &Target::BARE)) {
            let count = operand_count(&op);
            let scalar = Shape::scalar(element);
            let Ok(shapes) = hlostream_ir::result_shapes(&op, &[&scalar; 2][..count]) else {
                continue;
            };
            let graph = formula_graph(&op, element).unwrap();
            for _ in 0..100 {
                let first = sample(&mut random, element);
                let second = if count == 2 { sample(&mut random, element) } else { first.clone() };
                let operands = [first, second];
                let expected = &eval::apply(&op, &operands[..count], &shapes).unwrap()[0];
                let found = &eval::evaluate(&graph, &operands).unwrap()[0];
                assert!(
                    is_close(found, expected),
                    "{op:?} of {operands:?} is {found:?}, not {expected:?}"
                );
            }
        }
    }
}
