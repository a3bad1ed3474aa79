//! Gather and scatter.

use super::writer::{Writer, emit, position};
use super::{BLOCK, Generator, scalar};
use crate::compile::patterns::overwrites;
use crate::compile::plan::Slot;
use crate::compile::windows::{Component, Windows};
use crate::ir::{Graph, Indexing};

/// Up to this many windows are scattered one after another, as on the CPU. More go at once, and
/// then those that meet are combined in no fixed order.
const MOST_ORDERED: usize = 256;

/// Declares where the `element` of the window `site` is in the windows, and, before the indices
/// move it, in the operand. Gives the expression for each component of its index vector.
fn locate(w: &mut Writer, windows: &Windows) -> Vec<String> {
    let site = |side| position(&windows.batch.layout(side), "site");
    let element = |side| position(&windows.window.layout(side), "element");
    emit!(w, "const i64 within = {}, in_windows = {} + {};", element(0), site(1), element(1));
    emit!(w, "i64 in_operand = {} + within;", site(0));
    let indices = w.pointer(windows.places[2], windows.index_type);
    let index = |component: &Component| {
        let entry = format!("{indices}[{} + {}]", site(2), component.position);
        scalar::index(windows.index_type, &entry)
    };
    windows.components.iter().map(index).collect()
}

impl Generator {
    pub(super) fn gather(&mut self, indexing: &Indexing, operands: &[Slot], result: &Slot) {
        let windows = Windows::new(indexing, [&operands[0], result, &operands[1]]);
        let size = windows.window.count();
        let mut w = Writer::for_each(windows.batch.count() * size);
        emit!(w, "const I site = id / {size}, element = id % {size};");
        for (index, component) in locate(&mut w, &windows).iter().zip(&windows.components) {
            emit!(
                w,
                "in_operand += clamp_index({index}, {}) * {};",
                component.most,
                component.stride
            );
        }
        let element = result.shape.element_type();
        let from = w.pointer(operands[0].place, element);
        let to = w.pointer(result.place, element);
        emit!(w, "{to}[in_windows] = {from}[in_operand];");
        self.launch(w);
    }

    pub(super) fn scatter(
        &mut self,
        indexing: &Indexing,
        combine: &Graph,
        operands: &[Slot],
    ) -> Option<()> {
        let body = scalar::body(combine)?;
        let (targets, rest) = operands.split_at(operands.len() / 2);
        let windows = Windows::new(indexing, [&targets[0], &rest[1], &rest[0]]);
        let sites = windows.batch.count();
        let size = windows.window.count();
        let element = targets[0].shape.element_type();
        let is_indivisible = match element.size_bytes() {
            4 | 8 => !element.is_complex(),
            bytes => bytes < 4 && overwrites(combine),
        };
        let is_parallel = sites > MOST_ORDERED && targets.len() == 1 && is_indivisible;
        // Otherwise a thread keeps to one element of the window, and no two threads ever meet.
        let can_cross = sites > 1 && windows.components.iter().any(|component| component.size > 1);

        let (mut w, close) = if is_parallel {
            let mut w = Writer::for_each(sites * size);
            emit!(w, "const I site = id / {size}, element = id % {size};");
            (w, "")
        } else if can_cross {
            let mut w = Writer::new(1, sites * size);
            emit!(w, "for (I site = 0; site < {sites}; site++) {{");
            emit!(w, "for (I element = thread; element < {size}; element += BLOCK) {{");
            (w, "}\n__syncthreads();\n}")
        } else {
            let mut w = Writer::new(size.div_ceil(BLOCK), sites * size);
            emit!(w, "const I element = id;\nif (element >= {size}) return;");
            emit!(w, "for (I site = 0; site < {sites}; site++) {{");
            (w, "}")
        };
        emit!(w, "const auto body = {body};\nbool inside = true;");
        for (index, component) in locate(&mut w, &windows).iter().zip(&windows.components) {
            let stride = component.stride;
            let extent = component.most + component.size;
            emit!(w, "{{ const i64 start = {index}, offset = within / {stride} % {extent};");
            emit!(
                w,
                "if (start >= -offset && start < {extent} - offset) in_operand += start * {stride};"
            );
            w.line("else inside = false; }");
        }
        let olds = w.slots(targets).into_iter().map(|target| format!("{target}[in_operand]"));
        let olds = olds.collect::<Vec<_>>().join(", ");
        let news = w.slots(&rest[1..]).into_iter().map(|update| format!("{update}[in_windows]"));
        let news = news.collect::<Vec<_>>().join(", ");
        if is_parallel && !overwrites(combine) {
            let word = scalar::word(element);
            let storage = scalar::storage(element);
            let update = format!("[&]({storage} x) {{ body(x, {news}, x); return x; }}");
            emit!(w, "if (inside) update_atomically<{word}>(&{olds}, {update});");
        } else {
            emit!(w, "if (inside) body({olds}, {news}, {olds});");
        }
        w.line(close);
        self.launch(w);
        Some(())
    }
}
