//! Collectives as exchanges of pieces, with local arithmetic around them.
//!
//! Every device combines the pieces in the order of its group, so all get the same bits.

use hlostream_ir::error::{Result, err};
use hlostream_ir::tensor::{Dims, Literal, Shape};
use hlostream_ir::{Collective, Graph, Node, Op};
use rustc_hash::FxHashMap;

use super::{Lowerer, Tensor};
use crate::plan::{Exchange, Piece, Step};
use crate::view::View;

/// An all-reduce whose members would gather more than this between them has each combine only its
/// share, at the price of a second exchange.
const MOST_GATHERED_BYTES: usize = 1 << 20;

impl Lowerer<'_> {
    pub(super) fn collective(
        &mut self,
        node: &Node,
        kind: &Collective,
        groups: &[Vec<usize>],
    ) -> Result<Tensor> {
        let tensor = self.tensor(node.operands[0]);
        let members = groups[0].len();
        let shape = self.graph.shape(node.results[0]);
        let (stacked, axis) = match kind {
            &Collective::AllGather { axis } | &Collective::JoinShards { axis } => {
                (self.gather_all(tensor, groups), axis)
            }
            &Collective::AllToAll { split_axis, concat_axis } => {
                (self.deal(tensor, split_axis, groups), concat_axis)
            }
            Collective::ReduceScatter { axis, body } => {
                let shares = self.deal(tensor, *axis, groups);
                return self.combine_stacked(&shares, body);
            }
            Collective::AllReduce { body } => {
                let count = shape.element_count();
                let gathered_bytes = shape.size_bytes().saturating_mul(members * members);
                if members <= 2 || count <= 2 || gathered_bytes <= MOST_GATHERED_BYTES {
                    let all = self.gather_all(tensor, groups);
                    return self.combine_stacked(&all, body);
                }
                let flat = self.reshape(tensor, &[count]);
                let padded = self.lengthen(flat, count.next_multiple_of(members))?;
                let shares = self.deal(padded, 0, groups);
                let share = self.combine_stacked(&shares, body)?;
                let all = self.gather_all(share, groups);
                let mut flat = self.reshape(all, &[count.next_multiple_of(members)]);
                flat.layout.narrow(0, 0, count, 1);
                return Ok(self.reshape(flat, shape.dims()));
            }
        };
        let mut order: Dims = (1..stacked.layout.axes.len()).collect();
        order.insert(axis, 0);
        Ok(self.reshape(stacked.transposed(&order), shape.dims()))
    }

    pub(super) fn permute(&mut self, node: &Node, sources: &[Option<usize>]) -> Tensor {
        let piece = |source: &Option<usize>| vec![source.map(|device| Piece { device, index: 0 })];
        let tensor = self.tensor(node.operands[0]);
        let shape = tensor.shape();
        self.exchange(tensor, shape, sources.iter().map(piece).collect())
    }

    /// A vector with zeros added, up to `length`.
    fn lengthen(&mut self, vector: Tensor, length: usize) -> Result<Tensor> {
        let count = vector.layout.count();
        if count == length {
            return Ok(vector);
        }
        let zero = Literal::build(Shape::scalar(vector.element), |_| Ok(()))?;
        let longer = self.draft.buffer(Shape::new(vector.element, [length]));
        for (part, first) in [(vector, 0), (Tensor::splat(zero, &[length - count]), count)] {
            let mut to = View::from(&longer);
            to.layout.narrow(0, first, part.layout.count(), 1);
            self.write(part, to);
        }
        Ok((&longer).into())
    }

    /// Every member's tensor, stacked on a new first axis.
    fn gather_all(&mut self, tensor: Tensor, groups: &[Vec<usize>]) -> Tensor {
        let mut dims = tensor.layout.dims();
        dims.insert(0, groups[0].len());
        let target = Shape::new(tensor.element, dims);
        self.exchange(tensor, target, pieces(groups, |_| 0))
    }

    /// Splits `axis` among the members; gives this device's share of each, stacked on a first axis.
    fn deal(&mut self, tensor: Tensor, axis: usize, groups: &[Vec<usize>]) -> Tensor {
        let mut dims = tensor.layout.dims();
        dims[axis] /= groups[0].len();
        dims.insert(axis, groups[0].len());
        let mut order: Dims = (0..dims.len()).collect();
        order[..=axis].rotate_right(1);
        let shares = self.reshape(tensor, &dims).transposed(&order);
        let target = shares.shape();
        self.exchange(shares, target, pieces(groups, |rank| rank))
    }

    fn exchange(
        &mut self,
        tensor: Tensor,
        target: Shape,
        pieces: Vec<Vec<Option<Piece>>>,
    ) -> Tensor {
        let source = self.dense(tensor);
        let target = self.draft.buffer(target);
        let result = Tensor::from(&target);
        let piece_bytes = target.shape.size_bytes() / pieces[0].len();
        self.draft.push(Step::Exchange(Exchange { source, target, piece_bytes, pieces }));
        result
    }

    /// Combines the slices along the first axis, in order.
    fn combine_stacked(&mut self, stacked: &Tensor, body: &Graph) -> Result<Tensor> {
        let slice = |index: usize| {
            let mut layout = stacked.layout.clone();
            layout.narrow(0, index, 1, 1);
            layout.axes.remove(0);
            stacked.clone().with_layout(layout)
        };
        (1..stacked.layout.axes[0].size)
            .try_fold(slice(0), |total, index| self.map(body, [total, slice(index)]))
    }

    /// Applies a function of scalars to each pair of elements.
    fn map(&mut self, body: &Graph, arguments: [Tensor; 2]) -> Result<Tensor> {
        let dims = arguments[0].layout.dims();
        let mut values: FxHashMap<_, _> =
            body.main().parameters.iter().copied().zip(arguments).collect();
        for node in body.main().nodes.iter().map(|&id| body.node(id)) {
            let operands: Vec<_> =
                node.operands.iter().map(|value| values[value].clone()).collect();
            let result = match (&node.op, node.results.first().map(|&result| body.shape(result))) {
                (Op::Constant(literal), Some(shape)) if shape.rank() == 0 => {
                    Tensor::splat(literal.clone(), &dims)
                }
                (Op::Broadcast { .. } | Op::Reshape { .. }, Some(shape)) if shape.rank() == 0 => {
                    operands[0].clone()
                }
                (op, Some(shape)) if op.is_elementwise() => {
                    self.apply(op.clone(), &operands, shape.element_type())
                }
                (op, _) => {
                    let name = op.name();
                    return Err(
                        err!(Unsupported, "{name} in the body of a collective").at(&node.origin)
                    );
                }
            };
            values.insert(node.results[0], result);
        }
        Ok(values[&body.main().results[0]].clone())
    }
}

/// For each device, one piece from each member of its group, chosen by the device's own rank.
fn pieces(groups: &[Vec<usize>], index: fn(usize) -> usize) -> Vec<Vec<Option<Piece>>> {
    let mut pieces = vec![Vec::new(); groups.iter().map(Vec::len).sum()];
    for group in groups {
        for (rank, &receiver) in group.iter().enumerate() {
            let piece = |&device| Some(Piece { device, index: index(rank) });
            pieces[receiver] = group.iter().map(piece).collect();
        }
    }
    pieces
}
