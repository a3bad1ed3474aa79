//! What lowering gathers for a fusion, before its nest has any axes.

use std::fmt;

use hlostream_ir::error::{Result, ensure};
use hlostream_ir::tensor::{ElementType, Literal};
use hlostream_ir::{BinaryOp, Op};
use smallvec::SmallVec;

use crate::place::Place;
use crate::view::{Layout, View};

/// Elementwise ops and reductions that share one pass over the indices `0..count`.
///
/// Each view is walked in its own row-major order, so views need not agree on dimensions. A store
/// may overwrite memory that is loaded at the same index, and no other that is read.
#[derive(Debug)]
pub(crate) struct Fusion {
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
    pub(crate) const MOST_COLUMNS: usize = 8192;

    /// The flat indices from one value of an expression to the next.
    pub(super) fn unit_of(&self, expr: usize) -> usize {
        self.columns.filter(|_| self.exprs[expr].per_row).unwrap_or(1)
    }

    /// Fails unless each view has its expression's size and type, and each store its own memory.
    pub(super) fn check(&self) -> Result<()> {
        let loads = self.exprs.iter().enumerate().filter_map(|(id, expr)| match &expr.kind {
            ExprKind::Load(view) => Some((id, view)),
            _ => None,
        });
        for (id, view) in loads.chain(self.stores.iter().map(|store| (store.expr, &store.view))) {
            let agrees = view.layout.count() == self.count / self.unit_of(id)
                && view.element == self.exprs[id].element;
            ensure!(agrees, Internal, "{self}: the view of {} is not its expression's", view.place);
        }
        let are_distinct =
            self.stores.iter().all(|store| store.view.layout.has_distinct_positions());
        ensure!(are_distinct, Internal, "{self}: it writes an element twice");
        let folded = self.fold.as_ref().map(|fold| fold.outer * fold.reduced * fold.inner);
        let fits = folded.is_none_or(|count| count == self.count);
        ensure!(fits, Internal, "{self}: its fold is of another size");
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Expr {
    pub element: ElementType,
    /// Whether it has one value for each row, rather than for each index.
    pub per_row: bool,
    pub kind: ExprKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ExprKind {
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
pub(crate) struct Store {
    pub expr: usize,
    pub view: View,
}

/// A reduction that ends a fusion. The indices form an `outer × reduced × inner` array, whose
/// middle axis is combined in any order, starting from the op's identity.
///
/// Here and in [`ExprKind::Reduce`] the op is add, multiply, maximum, minimum, and, or or xor, and
/// the element is `f32`, `f64`, an integer of 32 or 64 bits, or (with and, or, xor) a boolean.
#[derive(Debug)]
pub(crate) struct Fold {
    pub op: BinaryOp,
    pub expr: usize,
    pub outer: usize,
    pub reduced: usize,
    pub inner: usize,
    /// Dense, `outer × inner`.
    pub result: Place,
}

impl fmt::Display for Fusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 12;
        match (self.columns, &self.fold) {
            (Some(columns), _) => write!(f, "fusion {} x {columns}:", self.count / columns)?,
            (_, Some(fold)) => {
                write!(f, "fold {} x {} x {}:", fold.outer, fold.reduced, fold.inner)?;
            }
            _ => write!(f, "fusion {}:", self.count)?,
        }
        let mut names = self.exprs.iter().filter_map(|expr| match &expr.kind {
            ExprKind::Apply(op, _) => Some(op.name()),
            ExprKind::Reduce(..) => Some("reduce"),
            ExprKind::Position(_) => Some("iota"),
            ExprKind::Lookup { .. } => Some("gather"),
            ExprKind::Load(_) | ExprKind::Constant(_) | ExprKind::Spread(_) => None,
        });
        names.by_ref().take(MOST_SHOWN).try_for_each(|name| write!(f, " {name}"))?;
        match names.count() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
