//! What the steps of a plan compute. No kernel is empty, and unless its comment says otherwise none
//! writes memory that it reads.

use hlostream_ir::tensor::{Blocks, ElementType, Literal, Shape};
use hlostream_ir::{Attention, BinaryOp, ConvolutionSpec, Graph, Op, Window};
use smallvec::SmallVec;

use super::place::{Place, PlanSlot};
use super::view::{Layout, View};

#[derive(Debug)]
pub enum Kernel {
    Fusion(Fusion),
    /// The views have the same dimensions and element size.
    Copy {
        from: View,
        to: View,
    },
    Product(Box<Product>),
    Convolution(Box<Convolution>),
    Looped(Box<Looped>),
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
    /// A generous guess at the time on one core, which decides what may run on the caller's thread.
    pub fn cost_ns(&self) -> u64 {
        const START_NS: usize = 30;
        let work = match self {
            Self::Fusion(fusion) => (fusion.count + 8).saturating_mul(fusion.exprs.len()),
            Self::Copy { from, .. } => from.layout.count(),
            Self::Product(product) => {
                let [count, m, k, n] = product.sizes();
                (100 + m.saturating_mul(k * n) / 2).saturating_mul(count)
            }
            Self::Convolution(convolution) => {
                convolution.result.shape.element_count().saturating_mul(convolution.depth())
            }
            Self::Looped(looped) => looped.work(),
            Self::Attention(attending) => {
                let [rows, positions, depth, width] = attending.sizes();
                rows.saturating_mul(positions).saturating_mul(depth + width) / 2
            }
            Self::Quantised(quantised) => {
                let count = quantised.result.shape.element_count();
                match quantised.work {
                    QuantisedWork::Product => {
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

/// A reduction, window, gather, scatter, convolution or special function, as a loop nest.
///
/// The results of a scatter start out as its inputs, which are not among the operands. That of a
/// select-and-scatter starts out as its initial value.
#[derive(Debug)]
pub struct Looped {
    pub op: Op,
    pub operands: Vec<KernelOperand>,
    pub results: Vec<PlanSlot>,
}

impl Looped {
    fn work(&self) -> usize {
        let count = |at: usize| self.operands[at].shape.element_count();
        let results = self.results[0].shape.element_count();
        let taps = |window: &[Window]| window.iter().map(|w| w.size).fold(1, usize::saturating_mul);
        let points = match &self.op {
            Op::Reduce { .. } => count(0),
            Op::ReduceWindow { window, .. } => {
                match Window::cumulative(window, self.operands[0].shape.dims()) {
                    Some(_) => results,
                    None => results.saturating_mul(taps(window)),
                }
            }
            Op::SelectAndScatter { window, .. } => count(1).saturating_mul(taps(window)),
            Op::Scatter { .. } => count(1),
            Op::Convolution(_) => results.saturating_mul(count(1)),
            Op::Special(_) => results.saturating_mul(100),
            _ => results,
        };
        let bodies: usize = self.op.computations().iter().map(|body| body.node_count()).sum();
        points.saturating_mul(4 + bodies)
    }
}

/// A tensor that need not be dense, nor in memory at all.
#[derive(Debug)]
pub struct KernelOperand {
    /// The values are converted to its element type.
    pub shape: Shape,
    pub values: Values,
}

#[derive(Debug)]
pub enum Values {
    Memory(View),
    /// The same everywhere.
    Scalar(Literal),
    /// The layout's positions themselves.
    Positions(Layout),
}

/// Elementwise ops and reductions that share one pass over the indices `0..count`.
///
/// Each view is walked in its own row-major order, so views need not agree on dimensions. A store
/// may overwrite memory that is loaded at the same index, and no other that is read.
#[derive(Debug)]
pub struct Fusion {
    pub count: usize,
    /// With reductions among `exprs`, the length of the runs of consecutive indices that they
    /// reduce: at most [`Fusion::MOST_COLUMNS`].
    pub columns: Option<usize>,
    /// Each refers to earlier ones by their positions.
    pub exprs: Vec<Expr>,
    pub stores: Vec<Store>,
    /// Never together with `columns`.
    pub fold: Option<Fold>,
}

impl Fusion {
    /// A few rows of this length stay in a CPU's inner caches, or in one GPU thread block.
    pub const MOST_COLUMNS: usize = 8192;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr {
    pub element: ElementType,
    /// Whether it has one value for each row, rather than for each index.
    pub per_row: bool,
    pub kind: ExprKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ExprKind {
    Load(View),
    /// A scalar.
    Constant(Literal),
    /// The layout's position itself, as an `i32` or `i64`.
    Position(Layout),
    /// An elementwise op.
    Apply(Op, SmallVec<[usize; 3]>),
    /// Combines each row of an expression, in any order, starting from the op's identity.
    Reduce(BinaryOp, usize),
    /// Repeats a per-row expression along its row.
    Spread(usize),
    /// The element of a dense table at an `i32` expression, clamped to `0..=last`.
    Lookup {
        table: Place,
        last: i32,
        index: usize,
    },
}

impl ExprKind {
    pub(crate) fn operands_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Apply(_, operands) => operands,
            Self::Reduce(_, operand)
            | Self::Spread(operand)
            | Self::Lookup { index: operand, .. } => std::slice::from_mut(operand),
            Self::Load(_) | Self::Constant(_) | Self::Position(_) => &mut [],
        }
    }
}

#[derive(Debug)]
pub struct Store {
    pub expr: usize,
    pub view: View,
}

/// A reduction that ends a fusion. The indices form an `outer × reduced × inner` array, whose
/// middle axis is combined in any order, starting from the op's identity.
///
/// Here and in [`ExprKind::Reduce`] the op is add, multiply, maximum, minimum, and, or or xor, and
/// the element is `f32`, `f64`, an integer of 32 or 64 bits, or (with and, or, xor) a boolean.
#[derive(Debug)]
pub struct Fold {
    pub op: BinaryOp,
    pub expr: usize,
    pub outer: usize,
    pub reduced: usize,
    pub inner: usize,
    /// Dense, `outer × inner`.
    pub result: Place,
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
    pub batch_rank: usize,
    pub views: [View; 8],
}

impl Attending {
    /// The number of rows and of positions, and the features of a key and of a value.
    pub fn sizes(&self) -> [usize; 4] {
        let last = |view: usize| self.views[view].layout.axes.last().map_or(0, |axis| axis.size);
        let rows = self.views[Attention::FIRST].layout.count();
        [rows, last(Attention::BIAS), last(Attention::KEY), last(Attention::VALUE)]
    }
}

/// Work on a weight that is held in blocks. The result is a matrix of `f32`.
#[derive(Clone, Debug)]
pub struct Quantised {
    pub work: QuantisedWork,
    pub blocks: Blocks,
    pub weights: PlanSlot,
    pub operand: PlanSlot,
    pub result: PlanSlot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QuantisedWork {
    /// Each row of the operand, which is `f32`, times each row of the weight.
    Product,
    /// The weight's row for each integer of the operand, which is clamped.
    LookUp,
}
