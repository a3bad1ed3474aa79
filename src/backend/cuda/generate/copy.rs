//! Copies between views. One that transposes goes through shared memory, so that both its loads
//! and its stores are adjacent.

use std::cmp::Reverse;

use smallvec::smallvec;

use super::fusion::load;
use super::writer::{Writer, emit, position};
use super::{BLOCK, Generator, scalar};
use crate::compile::kernel::{Expr, ExprKind, Fusion, Store};
use crate::compile::view::View;
use crate::ir::{Op, other_axes};
use crate::tensor::ElementType;

const TILE: usize = 32;

/// Appends the expressions that load `view` as `element`.
pub(super) fn push_load(exprs: &mut Vec<Expr>, view: View, element: ElementType) -> usize {
    let converts = view.element != element;
    exprs.push(load(view));
    if converts {
        let kind = ExprKind::Apply(Op::Convert(element), smallvec![exprs.len() - 1]);
        exprs.push(Expr { element, per_row: false, kind });
    }
    exprs.len() - 1
}

/// The view with its axes in another order.
pub(super) fn reordered(view: &View, order: &[usize]) -> View {
    View { layout: view.layout.select(order), ..view.clone() }
}

impl Generator {
    /// Copies the bits of elements of one size.
    pub(super) fn copy(&mut self, from: &View, to: &View) {
        self.convert(&View { element: to.element, ..from.clone() }, to);
    }

    /// Copies values to a view of the same dimensions and any type.
    pub(super) fn convert(&mut self, from: &View, to: &View) {
        let mut order: Vec<usize> = (0..to.layout.axes.len()).collect();
        order.sort_by_key(|&axis| Reverse(to.layout.axes[axis].stride.abs()));
        let from = reordered(from, &order);
        let to = reordered(to, &order);
        let grain = |view: &View| {
            view.layout.axes.iter().position(|axis| axis.stride == 1 && axis.size >= TILE / 2)
        };
        match (grain(&from), grain(&to)) {
            (Some(a), Some(b)) if a != b && from.element == to.element => {
                self.transpose(&from, &to, [a, b]);
            }
            _ => {
                let count = to.layout.count();
                let mut exprs = Vec::new();
                let expr = push_load(&mut exprs, from, to.element);
                let stores = vec![Store { expr, view: to }];
                self.fusion(&Fusion { count, columns: None, exprs, stores, fold: None });
            }
        }
    }

    /// `from` is adjacent along the axis `a`, and `to` along `b`.
    fn transpose(&mut self, from: &View, to: &View, [a, b]: [usize; 2]) {
        let rest = other_axes(to.layout.axes.len(), &[&[a, b]]);
        let [size_a, size_b] = [a, b].map(|axis| to.layout.axes[axis].size);
        let [tiles_a, tiles_b] = [size_a, size_b].map(|size| size.div_ceil(TILE));
        let planes = to.layout.select(&rest).count();
        let mut w = Writer::new(planes * tiles_a * tiles_b, to.layout.count());
        let [source, target] = [from, to].map(|view| {
            let axes = &view.layout.axes;
            let plane = position(&view.layout.select(&rest), "plane");
            let along_a = axes[a].stride;
            let along_b = axes[b].stride;
            format!("{}[{plane} + (i64)a * {along_a} + (i64)b * {along_b}]", w.start(view))
        });
        // The spare column puts the elements of a column in different banks.
        emit!(w, "__shared__ {} tile[{TILE}][{TILE} + 1];", scalar::storage(to.element));
        emit!(w, "const I plane = block / {}, x = thread % {TILE};", tiles_a * tiles_b);
        emit!(
            w,
            "const I a0 = block / {tiles_b} % {tiles_a} * {TILE}, b0 = block % {tiles_b} * {TILE};"
        );
        let open = format!("for (I y = thread / {TILE}; y < {TILE}; y += {})", BLOCK / TILE);
        let inside = format!("if (a < {size_a} && b < {size_b})");
        emit!(w, "{open} {{ const I a = a0 + x, b = b0 + y; {inside} tile[y][x] = {source}; }}");
        w.line("__syncthreads();");
        emit!(w, "{open} {{ const I a = a0 + y, b = b0 + x; {inside} {target} = tile[x][y]; }}");
        self.launch(w);
    }
}
