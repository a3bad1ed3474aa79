//! Factorisations whose batch, or whose one large matrix, is shared among threads.

use fastrand::Rng;

use super::{check, clients, literal, module};
use crate::ir::eval::Scalar;
use crate::ir::{GraphBuilder, Linalg, Op, Transposition};
use crate::{ElementType, Shape};

#[test]
fn shared_factorisations_agree_with_the_evaluator() {
    let clients = clients();
    let mut random = Rng::with_seed(8);
    for [members, n] in [[700, 3], [9, 24], [1, 260], [0, 4], [2, 0]] {
        // A heavy diagonal makes the lower triangle that of a definite matrix.
        let shape = Shape::new(ElementType::F64, [members, n, n]);
        let mut cells = (0..n * n).cycle();
        let matrix = literal(shape.clone(), || {
            let on_diagonal = cells.next().is_some_and(|cell| cell % (n + 1) == 0);
            Scalar::Float(random.f64() + if on_diagonal { n as f64 } else { -0.5 })
        });

        let mut builder = GraphBuilder::new();
        let a = builder.parameter(shape);
        let mut push =
            |op, operands: &[_]| builder.push(Op::Linalg(op), operands, Vec::new()).unwrap();
        let solve = Linalg::TriangularSolve {
            left: false,
            lower: false,
            unit_diagonal: false,
            transposition: Transposition::None,
        };
        let mut results = push(Linalg::Qr, &[a]);
        results.extend(push(Linalg::HouseholderProduct, &results.clone()));
        results.extend(push(Linalg::Lu, &[a]));
        results.extend(push(Linalg::Cholesky { lower: true }, &[a]));
        results.extend(push(solve, &[a, a]));
        let program = module(builder.finish(results.into_vec()));
        check(&clients, "factorisations", &program, &[matrix], (1e-11, 1.0));
    }
}
