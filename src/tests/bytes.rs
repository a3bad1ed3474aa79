//! Bytes that share their lanes, and rows of a few elements.

use fastrand::Rng;

use super::{EXACT, check, clients, literal, module, small_integers};
use crate::ir::eval::Scalar;
use crate::ir::lower::combiner;
use crate::ir::{BinaryOp, Direction, GraphBuilder, Op, UnaryOp, ValueId};
use crate::tensor::Dims;
use crate::{ElementType, Literal, Shape};

fn any_bytes(random: &mut Rng, shape: Shape) -> Literal {
    let most = if shape.element_type() == ElementType::Bool { 1 } else { 255 };
    literal(shape, || match random.bool() {
        true => Scalar::Int(random.i64(0..=most)),
        false => Scalar::Int(random.choice([0, 1, 127, 128, 255]).unwrap().min(most)),
    })
}

#[test]
fn every_op_on_bytes_takes_arrays_constants_and_single_numbers() {
    use ElementType::{Bool, I8, U8};
    let clients = clients();
    let mut random = Rng::with_seed(1);
    let binary = BinaryOp::ALL.iter().copied().map(Op::Binary);
    let comparisons =
        Direction::ALL.iter().map(|&direction| Op::Compare { direction, total_order: false });
    let ops = Vec::from_iter(binary.chain(comparisons));
    let casts = [Bool, I8, U8].into_iter().flat_map(|to| [Op::Convert(to), Op::Bitcast(to)]);
    let unary = Vec::from_iter(UnaryOp::ALL.iter().copied().map(Op::Unary).chain(casts));
    for element in [Bool, I8, U8] {
        let dims = [2, 341];
        let arguments =
            [&dims[..], &dims, &[2]].map(|dims| any_bytes(&mut random, Shape::new(element, dims)));
        let mut builder = GraphBuilder::new();
        let [a, b, each_row] = arguments.each_ref().map(|x| builder.parameter(x.shape().clone()));
        let mut seconds = vec![b, builder.broadcast(each_row, &dims, &[0]).unwrap()];
        for number in [0, 1, 4, 7, 8, 128, 201] {
            seconds.push(builder.splat(Scalar::Int(number), arguments[0].shape()).unwrap());
        }
        let mut results =
            Vec::from_iter(unary.iter().flat_map(|op| builder.value(op.clone(), &[a])));
        for second in seconds {
            results.extend(ops.iter().flat_map(|op| builder.value(op.clone(), &[a, second])));
            let is_less = Op::Compare { direction: Direction::Lt, total_order: false };
            let mask = builder.value(is_less, &[b, a]).unwrap();
            results.push(builder.value(Op::Select, &[mask, a, second]).unwrap());
        }
        check(&clients, element.name(), &module(builder.finish(results)), &arguments, EXACT);
    }
}

#[test]
fn short_rows_are_turned_mixed_and_summed_in_every_type() {
    use ElementType::{Bf16, Bool, F16, F32, F64, I8, I16, I64, U8};
    let clients = clients();
    let mut random = Rng::with_seed(2);
    for element in [Bool, U8, I8, I16, F16, Bf16, F32, F64, I64] {
        for length in 2..=4 {
            let dims = [2, 277, length];
            let arguments = [&dims[..], &dims, &dims[..2], &[length, 2, 277], &[length]]
                .map(|dims| small_integers(&mut random, Shape::new(element, dims)));
            let mut builder = GraphBuilder::new();
            let out = &mut builder;
            let [a, b, each_row, planes, each_column] =
                arguments.each_ref().map(|x| out.parameter(x.shape().clone()));
            let reversed = |out: &mut GraphBuilder, axes: &[usize]| {
                out.value(Op::Reverse { axes: axes.into() }, &[a]).unwrap()
            };
            let mut others = vec![reversed(out, &[1]), reversed(out, &[2]), reversed(out, &[1, 2])];
            others.push(out.broadcast(each_row, &dims, &[0, 1]).unwrap());
            others.push(out.broadcast(each_column, &dims, &[2]).unwrap());
            others.push(out.transpose(planes, &[1, 2, 0]).unwrap());
            let add = |out: &mut GraphBuilder, pair: [ValueId; 2]| {
                out.value(Op::Binary(BinaryOp::Add), &pair).unwrap()
            };

            let mut results = others.clone();
            for &other in &others {
                let sum = add(out, [b, other]);
                results.push(out.convert(sum, F32).unwrap());
            }
            let doubled = add(out, [a, a]);
            results.push(out.transpose(doubled, &[2, 0, 1]).unwrap());
            let zero = out.zeros(&Shape::scalar(element)).unwrap();
            let body = combiner(BinaryOp::Add, element).unwrap();
            let sum = Op::Reduce { axes: Dims::from_elem(2, 1), body };
            results.push(out.value(sum, &[others[2], zero]).unwrap());
            let what = format!("rows of {length} {element}");
            check(&clients, &what, &module(builder.finish(results)), &arguments, EXACT);
        }
    }
}
