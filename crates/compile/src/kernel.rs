//! What the steps of a plan compute. No kernel is empty, and unless its comment says otherwise none
//! writes memory that it reads.

use std::sync::Arc;

use hlostream_ir::tensor::{Blocks, ElementType};
use hlostream_ir::{Attention, Computation, ConvolutionSpec, Graph, Op};

use super::nest::Nest;
use super::place::PlanSlot;
use super::view::View;

#[derive(Debug)]
pub enum Kernel {
    Nest(Box<NestKernel>),
    /// The views have the same dimensions and element size.
    Copy {
        from: View,
        to: View,
    },
    Product(Box<Product>),
    Convolution(Box<Convolution>),
    Attention(Box<Attending>),
    Quantised(Box<Quantised>),
    /// Any other op, on dense tensors, of which some may be empty: sorts, transforms and
    /// factorisations, and the few that no nest can spell. A scatter's results are the very slots
    /// of its inputs.
    Op {
        op: Op,
        operands: Vec<PlanSlot>,
        results: Vec<PlanSlot>,
    },
}

impl Kernel {
    pub(crate) fn nest(nest: Nest, label: String, work: usize) -> Self {
        Self::Nest(Box::new(NestKernel { nest: Arc::new(nest), label, work }))
    }

    /// A generous guess at the time on one core, which decides what may run on the caller's thread.
    pub fn cost_ns(&self) -> u64 {
        const START_NS: usize = 30;
        let work = match self {
            Self::Nest(kernel) => kernel.work,
            Self::Copy { from, .. } => from.layout.count(),
            Self::Product(product) => {
                let [count, m, k, n] = product.sizes();
                (100 + m.saturating_mul(k * n) / 2).saturating_mul(count)
            }
            Self::Convolution(convolution) => {
                convolution.result.shape.element_count().saturating_mul(convolution.depth())
            }
            Self::Attention(attending) => {
                let [rows, positions, depth, width] = attending.sizes();
                rows.saturating_mul(positions).saturating_mul(depth + width) / 2
            }
            Self::Quantised(quantised) => {
                let count = quantised.result.shape.element_count();
                match quantised.work {
                    QuantisedWork::Product | QuantisedWork::Convolution(_) => {
                        count.saturating_mul(quantised.blocks.matrix.depth) / 8
                    }
                    QuantisedWork::LookUp => count,
                }
            }
            // A body that has a loop may never end.
            Self::Op { op, .. } if op.computations().into_iter().any(has_loop) => usize::MAX,
            // The work of a general op can be quadratic in its sizes.
            Self::Op { operands, results, .. } => {
                let counts = operands.iter().chain(results).map(|slot| slot.shape.element_count());
                counts.fold(32, usize::saturating_add).saturating_pow(2)
            }
        };
        work.saturating_add(START_NS) as u64
    }
}

fn has_loop(body: &Graph) -> bool {
    body.nodes()
        .any(|node| node.op == Op::While || node.op.computations().into_iter().any(has_loop))
}

/// Elementwise work, a reduction, a window, a gather, a scatter or a small convolution. A store may
/// overwrite what is loaded from the same address at the same point.
#[derive(Debug)]
pub struct NestKernel {
    pub nest: Arc<Nest>,
    /// The ops that it came from.
    pub(crate) label: String,
    /// Roughly its time on one core, in nanoseconds.
    pub(crate) work: usize,
}

/// Matrix products. Each view has the same batch axes first; then `lhs` is `m × k`, `rhs` is
/// `k × n` and `result` is `m × n`. Any stride may be zero or negative, except the result's.
///
/// An `f32` result has operands of `f32`, `f16` or `bf16`, which may differ. An `i32` result may
/// have operands of one of [`Product::SHORT_INTEGERS`]. Otherwise all three have one type: `f64`,
/// complex, `i32`, `i64`, or on a GPU a 16-bit float, which is summed as `f32`.
#[derive(Debug)]
pub struct Product {
    pub lhs: View,
    pub rhs: View,
    pub result: View,
}

impl Product {
    /// With so few rows or columns, a GPU takes no longer over a product than over reading it.
    pub const THIN: usize = 4;

    /// The types whose values all fit in an `i16`.
    pub const SHORT_INTEGERS: [ElementType; 5] =
        [ElementType::I4, ElementType::U4, ElementType::I8, ElementType::U8, ElementType::I16];

    /// The number of products, `m`, `k` and `n`.
    pub fn sizes(&self) -> [usize; 4] {
        let rank = self.lhs.layout.axes.len();
        let (batch, matrix) = self.lhs.layout.axes.split_at(rank - 2);
        let n = self.rhs.layout.axes[rank - 1].size;
        [batch.iter().map(|axis| axis.size).product(), matrix[0].size, matrix[1].size, n]
    }
}

/// A convolution whose input and result are `f32`, with weights of `f32`, `f16` or `bf16`. On a GPU
/// all three may be of one 16-bit type instead.
///
/// A [target](crate::Target::convolves_pairs) may also take an even number of features in each group
/// as `bf16`, with such weights, or as `i16`, with short integers for weights and a result of `i32`.
#[derive(Debug)]
pub struct Convolution {
    pub spec: ConvolutionSpec,
    pub input: PlanSlot,
    pub weights: View,
    pub result: PlanSlot,
}

impl Convolution {
    /// How many products make up one element of the result.
    pub fn depth(&self) -> usize {
        self.weights.layout.axes.iter().rev().skip(1).map(|axis| axis.size).product()
    }
}

/// See [`Attention`]. The rows' first `batch_rank` axes are those along which the keys or the
/// values change.
#[derive(Debug)]
pub struct Attending {
    pub scale: f32,
    pub shaping: Option<Computation>,
    pub is_in_bf16: bool,
    pub batch_rank: usize,
    pub views: [View; Attention::VIEWS],
}

impl Attending {
    /// The number of rows and of positions, and the features of a key and of a value.
    pub fn sizes(&self) -> [usize; 4] {
        let last = |view: usize| self.views[view].layout.axes.last().map_or(0, |axis| axis.size);
        let rows = self.views[Attention::FIRST].layout.count();
        [rows, last(Attention::BIAS), last(Attention::KEY), last(Attention::VALUE)]
    }
}

/// Work on a weight that is held in blocks. The result is a matrix of `f32`, except a convolution's.
#[derive(Clone, Debug)]
pub struct Quantised {
    pub work: QuantisedWork,
    pub blocks: Blocks,
    /// The bytes of one layer.
    pub weights: View,
    pub operand: PlanSlot,
    pub result: PlanSlot,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QuantisedWork {
    /// Each row of the operand, which is `f32`, times each row of the weight.
    Product,
    /// The weight's row for each integer of the operand, which is clamped.
    LookUp,
    /// Of an operand of `f32` in one group. A row of the weight has whole blocks for each tap.
    Convolution(ConvolutionSpec),
}
