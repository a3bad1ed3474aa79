//! Fusions: plain elementwise passes, passes that reduce rows, and folds.
//!
//! Neighbouring threads always take neighbouring indices. A thread past the end repeats the last
//! index and discards what it gets, so that loads need no branch and every thread meets the barriers.

use super::total::Total;
use super::writer::{Writer, emit, position};
use super::{BLOCK, Generator, scalar};
use crate::compile::kernel::{Expr, ExprKind, Fold, Fusion};
use crate::compile::patterns::identity;
use crate::compile::view::View;
use crate::ir::BinaryOp;
use crate::tensor::ElementType;

const WARP: usize = 32;
/// Enough blocks to occupy the largest GPUs.
const FULL_GRID: usize = 1024;

/// The expression that loads a view.
pub(super) fn load(view: View) -> Expr {
    Expr { element: view.element, per_row: false, kind: ExprKind::Load(view) }
}

impl Generator {
    pub(super) fn fusion(&mut self, fusion: &Fusion) {
        match (fusion.columns, &fusion.fold) {
            (Some(columns), _) => self.rows(fusion, columns),
            (_, Some(fold)) => self.fold(fusion, fold),
            _ => self.elementwise(fusion),
        }
    }

    /// In a large pass each thread loads for several indices before it stores any, which keeps
    /// more loads in flight.
    fn elementwise(&mut self, fusion: &Fusion) {
        let count = fusion.count;
        let loads = fusion.exprs.iter().filter(|expr| matches!(expr.kind, ExprKind::Load(_)));
        let each = match loads.map(|expr| expr.element.size_bytes()).max() {
            _ if count < FULL_GRID * BLOCK || fusion.exprs.len() > 64 => 1,
            Some(..4) => 8,
            _ => 4,
        };
        let mut w = Writer::new(count.div_ceil(each * BLOCK), count);
        for (at, store) in fusion.stores.iter().enumerate() {
            emit!(w, "{} r{at}[{each}];", scalar::storage(store.view.element));
        }
        let open = format!(
            "#pragma unroll\nfor (I k = 0; k < {each}; k++) {{\n\
             const I at = (block * {each} + k) * BLOCK + thread, i = at < {count} ? at : {};",
            count - 1
        );
        w.line(&open);
        evaluate(&mut w, fusion);
        for (at, store) in fusion.stores.iter().enumerate() {
            emit!(w, "r{at}[k] = v{};", store.expr);
        }
        emit!(w, "}}\n{open}\nif (at >= {count}) return;");
        for (at, store) in fusion.stores.iter().enumerate() {
            let to = w.view(&store.view).at("i");
            emit!(w, "{to} = r{at}[k];");
        }
        w.line("}");
        self.launch(w);
    }

    /// A warp, a part of one or a block takes each row, and keeps it in registers.
    fn rows(&mut self, fusion: &Fusion, columns: usize) {
        const MOST_UNROLLED: usize = 2048;
        let rows = fusion.count / columns;
        let lanes = if columns > 8 * WARP { BLOCK } else { columns.next_power_of_two().min(WARP) };
        let each = columns.div_ceil(lanes);
        let mut w = Writer::new(rows.div_ceil(BLOCK / lanes), fusion.count);
        let unroll = if each * fusion.exprs.len() <= MOST_UNROLLED { each } else { 1 };
        let open = format!(
            "#pragma unroll {unroll}\nfor (I k = 0; k < {each}; k++) {{ \
             const I at = k * {lanes} + lane; const bool inside = at < {columns}; \
             const I i = row * {columns} + (inside ? at : {});",
            columns - 1
        );
        emit!(w, "const I lane = id % {lanes}; const bool live = id / {lanes} < {rows};");
        emit!(w, "const I row = live ? id / {lanes} : {};", rows - 1);
        let name =
            |at: usize| format!("v{at}{}", if fusion.exprs[at].per_row { "" } else { "[k]" });
        for (at, expr) in fusion.exprs.iter().enumerate() {
            let storage = scalar::storage(expr.element);
            if let ExprKind::Reduce(op, operand) = expr.kind {
                begin_total(&mut w, at, op, expr.element);
                emit!(w, "{open} if (inside) v{at} = op{at}(v{at}, {}); }}", name(operand));
                emit!(w, "v{at} = combine<1, {lanes}>(v{at}, op{at});");
            } else if expr.per_row {
                let value = value(&mut w, fusion, expr, "row", name);
                emit!(w, "const {storage} v{at} = {value};");
            } else {
                let value = value(&mut w, fusion, expr, "i", name);
                emit!(w, "{storage} v{at}[{each}];\n{open} v{at}[k] = {value}; }}");
            }
        }
        // One lane may store a row's value where the others load it.
        w.line("__syncthreads();\nif (!live) return;");
        for store in &fusion.stores {
            let to = w.view(&store.view);
            let value = name(store.expr);
            match fusion.exprs[store.expr].per_row {
                true => emit!(w, "if (lane == 0) {} = {value};", to.at("row")),
                false => emit!(w, "{open} if (inside) {} = {value}; }}", to.at("i")),
            }
        }
        self.launch(w);
    }

    /// A tile of threads takes `width` results and walks their reduced axis `height` at a time. If
    /// that leaves the device idle, the axis is cut into parts, and a second fold joins them.
    fn fold(&mut self, fusion: &Fusion, fold: &Fold) {
        let &Fold { op, expr, outer, reduced, inner, .. } = fold;
        let results = outer * inner;
        let element = fusion.exprs[expr].element;
        let width = inner.next_power_of_two().min(WARP);
        let height = match reduced.div_ceil(4).next_power_of_two() {
            wanted if wanted >= BLOCK / width => BLOCK / width,
            wanted => wanted.min(WARP / width),
        };
        let per_block = BLOCK / height;
        let blocks = results.div_ceil(per_block);
        let parts = (FULL_GRID / blocks).min(reduced / (16 * height)).max(1);
        let partial = (parts > 1).then(|| self.scratch(element, &[parts, results]));

        let mut w = Writer::new(blocks * parts, fusion.count);
        let tile = width * height;
        let result = w.pointer(partial.as_ref().map_or(fold.result, |view| view.place), element);
        emit!(w, "const I part = block / {blocks}, y = thread % {tile} / {width};");
        let in_block = format!("thread / {tile} * {width} + thread % {width}");
        emit!(w, "const I o = block % {blocks} * {per_block} + {in_block};");
        let step = parts * height;
        let total = Total::new("total", op, element, reduced.div_ceil(step));
        total.begin(&mut w, element, &scalar::constant(&identity(op, element)));
        emit!(
            w,
            "if (o < {results}) for (I r = part * {height} + y; r < {reduced}; r += {step}) {{"
        );
        emit!(w, "const I i = (o / {inner} * {reduced} + r) * {inner} + o % {inner};");
        evaluate(&mut w, fusion);
        for store in &fusion.stores {
            let to = w.view(&store.view).at("i");
            emit!(w, "{to} = v{};", store.expr);
        }
        total.add(&mut w, element, &format!("v{expr}"));
        emit!(w, "}}\nconst auto op = {};", scalar::combiner(op, element));
        emit!(w, "const auto all = combine<{width}, {height}>({}, op);", total.value(element));
        emit!(w, "if (o < {results} && y == 0) {result}[part * {results} + o] = all;");
        self.launch(w);

        if let Some(partial) = partial {
            let fold = Fold { expr: 0, outer: 1, reduced: parts, inner: results, ..*fold };
            self.fold_of(vec![load(partial)], fold);
        }
    }

    /// A fusion that only folds.
    pub(super) fn fold_of(&mut self, exprs: Vec<Expr>, fold: Fold) {
        let count = (fold.outer * fold.inner).saturating_mul(fold.reduced);
        self.fusion(&Fusion { count, columns: None, exprs, stores: Vec::new(), fold: Some(fold) });
    }
}

/// Declares `op{at}`, and `v{at}` as its identity.
fn begin_total(w: &mut Writer, at: usize, op: BinaryOp, element: ElementType) {
    emit!(w, "const auto op{at} = {};", scalar::combiner(op, element));
    emit!(w, "{} v{at} = {};", scalar::storage(element), scalar::constant(&identity(op, element)));
}

/// Declares every expression's value at the index `i`.
fn evaluate(w: &mut Writer, fusion: &Fusion) {
    for (at, expr) in fusion.exprs.iter().enumerate() {
        let value = value(w, fusion, expr, "i", |operand| format!("v{operand}"));
        emit!(w, "const {} v{at} = {value};", scalar::storage(expr.element));
    }
}

fn value(
    w: &mut Writer,
    fusion: &Fusion,
    expr: &Expr,
    index: &str,
    name: impl Fn(usize) -> String,
) -> String {
    match &expr.kind {
        ExprKind::Load(view) => w.view(view).at(index),
        ExprKind::Constant(literal) => scalar::constant(literal),
        ExprKind::Position(layout) => format!("{} + {}", layout.start, position(layout, index)),
        ExprKind::Apply(op, operands) => {
            let element = fusion.exprs[operands[operands.len() - 1]].element;
            scalar::apply(op, element, &operands.iter().map(|&at| name(at)).collect::<Vec<_>>())
        }
        &ExprKind::Spread(operand) => name(operand),
        &ExprKind::Lookup { table, last, index } => {
            let index = scalar::index(ElementType::I32, &name(index));
            format!("{}[clamp_index({index}, {last})]", w.pointer(table, expr.element))
        }
        ExprKind::Reduce(..) => unreachable!("only a pass over rows reduces"),
    }
}
