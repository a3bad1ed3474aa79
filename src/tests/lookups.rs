//! Gathers of single elements, which are fused, against the evaluator.

use fastrand::Rng;

use super::{EXACT, check, clients, literal, module, small_integers};
use crate::ElementType::{self, Bf16, Bool, C128, F32, F64, I8, I32, I64, U8, U16, U32, U64};
use crate::ir::eval::Scalar;
use crate::ir::{BinaryOp, Direction, GraphBuilder, Indexing, Op};
use crate::tensor::Dims;
use crate::{Literal, Shape};

/// Mostly near a small table, and sometimes as far from it as the type allows.
fn indices(random: &mut Rng, element: ElementType, dims: &[usize]) -> Literal {
    let far = [i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into(), (1 << 32) + 1];
    literal(Shape::new(element, dims), || match random.u8(..8) {
        0 => Scalar::Int(random.choice(far).unwrap()),
        _ => Scalar::Int(random.i64(-2..9)),
    })
}

#[test]
fn any_index_type_and_any_arrangement_of_axes() {
    let clients = clients();
    let mut random = Rng::with_seed(1);
    for round in 0..70 {
        let index_type = [I32, U32, I64, U64, I8, U8, U16][round % 7];
        let element = [F32, F64, Bf16, Bool, C128][round % 5];
        let sizes: Dims = (0..random.usize(1..4)).map(|_| random.usize(1..8)).collect();
        let mut axes: Dims = (0..sizes.len()).collect();
        random.shuffle(&mut axes);
        let batched = (axes.len() > 1 && random.bool()).then(|| axes.remove(0));
        let indexed_axes: Dims = axes[..random.usize(1..=axes.len())].into();
        axes.sort_unstable();
        let collapsed_axes: Dims = axes.iter().copied().filter(|_| random.bool()).collect();

        let mut dims: Dims = [random.choice([1, 5, 700]).unwrap()][..].into();
        dims.extend(batched.map(|axis| sizes[axis]));
        let batch_rank = dims.len();
        let vector = random.usize(0..=dims.len());
        let mut window_axes: Dims = (0..batch_rank + axes.len() - collapsed_axes.len()).collect();
        (0..batch_rank).for_each(|_| _ = window_axes.remove(random.usize(..window_axes.len())));
        let is_joined = random.bool();
        let count = indexed_axes.len();
        dims.insert(vector, if is_joined { 1 } else { count });
        let indexing = Box::new(Indexing {
            window_axes,
            collapsed_axes,
            operand_batch_axes: batched.into_iter().collect(),
            index_batch_axes: batched.iter().map(|_| 1 + usize::from(vector <= 1)).collect(),
            indexed_axes,
            index_vector_axis: vector,
        });

        let mut arguments = vec![small_integers(&mut random, Shape::new(element, &sizes[..]))];
        let parts = 0..if is_joined { count } else { 1 };
        arguments.extend(parts.map(|_| indices(&mut random, index_type, &dims)));
        let mut builder = GraphBuilder::new();
        let given: Vec<_> =
            arguments.iter().map(|x| builder.parameter(x.shape().clone())).collect();
        let joined = builder.value(Op::Concatenate { axis: vector }, &given[1..]).unwrap();
        let gather = Op::Gather { indexing, slice_sizes: Dims::from_elem(1, sizes.len()) };
        let found = builder.value(gather, &[given[0], joined]).unwrap();
        check(&clients, "a look-up", &module(builder.finish(vec![found])), &arguments, EXACT);
    }
}

/// The short table's loop becomes machine code midway, and the long one's takes several tiles.
#[test]
fn a_loop_that_replaces_its_table_reads_the_old_one() {
    let clients = clients();
    let mut random = Rng::with_seed(2);
    for (length, turns) in [(7, 2300), (3000, 3)] {
        let order = (0..length).map(|_| random.i32(-1..=length as i32)).collect();
        let shape = Shape::new(I32, [length]);
        let arguments =
            [small_integers(&mut random, shape.clone()), Literal::new([length], order).unwrap()];
        let mut builder = GraphBuilder::new();
        let [table, order] = [(); 2].map(|()| builder.parameter(shape.clone()));
        let state = [builder.constant(0).unwrap(), table];
        let blocks = [false, true].map(|is_body| {
            builder.open_block();
            let [turn, table] = [Shape::scalar(I32), shape.clone()].map(|x| builder.parameter(x));
            let number = builder.constant(if is_body { 1 } else { turns }).unwrap();
            if !is_body {
                let less = Op::Compare { direction: Direction::Lt, total_order: false };
                let holds = builder.value(less, &[turn, number]).unwrap();
                return builder.close_block(vec![holds]);
            }
            let gather = Op::Gather {
                indexing: Box::new(Indexing::flat(1)),
                slice_sizes: Dims::from_elem(1, 1),
            };
            let found = builder.value(gather, &[table, order]).unwrap();
            let next = [[turn, number], [table, found]]
                .map(|pair| builder.value(Op::Binary(BinaryOp::Add), &pair).unwrap());
            builder.close_block(next.into())
        });
        let last = builder.push(Op::While, &state, blocks.into()).unwrap()[1];
        check(&clients, "a look-up loop", &module(builder.finish(vec![last])), &arguments, EXACT);
    }
}
