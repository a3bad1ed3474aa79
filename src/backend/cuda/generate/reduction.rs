//! Reductions with any body: those that fusions do not take, windows, and running totals.

use super::copy::{push_load, reordered};
use super::total::Total;
use super::writer::{Writer, coordinate, emit, position};
use super::{BLOCK, Generator, scalar};
use crate::compile::kernel::Fold;
use crate::compile::patterns::combiner;
use crate::compile::plan::Slot;
use crate::compile::view::{Layout, View};
use crate::ir::{BinaryOp, Graph, Window, other_axes};
use crate::tensor::ElementType;

/// Statements that take `at` one axis further into an input, to the element under a window's
/// `tap` when the window is at `place`. They clear `inside` if that is padding or a hole.
pub(super) fn window_position(window: &Window, size: usize, place: &str, tap: &str) -> String {
    let Window { stride, dilation, pad_low, base_dilation, .. } = *window;
    format!(
        "{{ const i64 x = {place} * {stride} + {tap} * {dilation} - ({pad_low});\n\
         inside = inside && x >= 0 && x % {base_dilation} == 0 && x / {base_dilation} < {size};\n\
         at = inside ? at * {size} + x / {base_dilation} : 0; }}"
    )
}

/// Opens a loop over what the window covers at the place `id`, with `at` the element's position.
fn open_window(w: &mut Writer, windows: &[Window], dims: &[usize], places: &[usize]) {
    for (axis, window) in windows.iter().enumerate() {
        emit!(w, "for (i64 tap{axis} = 0; tap{axis} < {}; tap{axis}++)", window.size);
    }
    w.line("do { i64 at = 0; bool inside = true;");
    for (axis, window) in windows.iter().enumerate() {
        let place = coordinate(places, axis, "id");
        w.line(&window_position(window, dims[axis], &place, &format!("tap{axis}")));
    }
    w.line("if (!inside) continue;");
}

const CLOSE_WINDOW: &str = "} while (false);";

/// The running values `t0`, `t1`, … of a reduction.
struct Totals {
    inputs: Vec<String>,
    results: Vec<String>,
    /// For a body that only applies one op: its total, and the type of the input and the result.
    plain: Option<(Total, ElementType)>,
}

impl Totals {
    /// Each will take in at most `terms` elements.
    fn begin(
        w: &mut Writer,
        body: &Graph,
        [operands, results]: [&[Slot]; 2],
        terms: usize,
    ) -> Option<Self> {
        let (inputs, initials) = operands.split_at(results.len());
        let initials = w.slots(initials);
        let element = results[0].shape.element_type();
        let plain = combiner(body).map(|op| (Total::new("t0", op, element, terms), element));
        if let Some((total, _)) = &plain {
            total.begin(w, element, &format!("{}[0]", initials[0]));
        } else {
            emit!(w, "const auto body = {};", scalar::body(body)?);
            for (at, initial) in initials.iter().enumerate() {
                emit!(w, "auto t{at} = *{initial};");
            }
        }
        Some(Self { inputs: w.slots(inputs), results: w.slots(results), plain })
    }

    fn add(&self, w: &mut Writer, position: &str) {
        let inputs: Vec<_> = self.inputs.iter().map(|p| format!("{p}[{position}]")).collect();
        if let Some((total, element)) = &self.plain {
            return total.add(w, *element, &inputs[0]);
        }
        let totals: Vec<_> = (0..self.inputs.len()).map(|at| format!("t{at}")).collect();
        emit!(w, "body({0}, {1}, {0});", totals.join(", "), inputs.join(", "));
    }

    fn store(&self, w: &mut Writer, position: &str) {
        if let Some((total, element)) = &self.plain {
            return emit!(w, "{}[{position}] = {};", self.results[0], total.value(*element));
        }
        for (at, result) in self.results.iter().enumerate() {
            emit!(w, "{result}[{position}] = t{at};");
        }
    }
}

fn taps(windows: &[Window]) -> usize {
    windows.iter().map(|window| window.size).fold(1, usize::saturating_mul)
}

impl Generator {
    /// One thread for each result, unless it is a long sum.
    pub(super) fn reduce(
        &mut self,
        axes: &[usize],
        body: &Graph,
        operands: &[Slot],
        results: &[Slot],
    ) -> Option<()> {
        let layout = Layout::dense(operands[0].shape.dims());
        let kept = layout.select(&other_axes(layout.axes.len(), &[axes]));
        let reduced = layout.select(axes);
        let mut w = Writer::for_each(kept.count());
        let totals = Totals::begin(&mut w, body, [operands, results], reduced.count())?;
        let is_long_sum = combiner(body) == Some(BinaryOp::Add) && reduced.count() >= 4 * BLOCK;
        if let Some((total, _)) = totals.plain.as_ref().filter(|_| is_long_sum) {
            let sums = self.sums(&(&operands[0]).into(), axes, total.wide);
            let sum = w.view(&sums).at("id");
            total.add(&mut w, total.wide, &sum);
        } else {
            emit!(w, "for (u64 r = 0; r < {}; r++)", reduced.count());
            let at = format!("{} + {}", position(&kept, "id"), position(&reduced, "r"));
            totals.add(&mut w, &at);
        }
        totals.store(&mut w, "id");
        self.launch(w);
        Some(())
    }

    /// Folds some axes of a view into scratch memory of a wider type.
    fn sums(&mut self, view: &View, axes: &[usize], wide: ElementType) -> View {
        let kept = other_axes(view.layout.axes.len(), &[axes]);
        let sums = self.scratch(wide, &view.layout.select(&kept).dims());
        let results = sums.layout.count();
        // Neighbouring threads run along the last axis.
        let (order, outer, inner) = match axes.last() > kept.last() {
            true => ([&kept[..], axes].concat(), results, 1),
            false => ([axes, &kept[..]].concat(), 1, results),
        };
        let mut exprs = Vec::new();
        let expr = push_load(&mut exprs, reordered(view, &order), wide);
        let reduced = view.layout.count() / results;
        let fold = Fold { op: BinaryOp::Add, expr, outer, reduced, inner, result: sums.place };
        self.fold_of(exprs, fold);
        sums
    }

    pub(super) fn reduce_window(
        &mut self,
        windows: &[Window],
        body: &Graph,
        operands: &[Slot],
        results: &[Slot],
    ) -> Option<()> {
        let dims = operands[0].shape.dims();
        if let Some(direction) = Window::cumulative(windows, dims) {
            return self.scan(direction, body, operands, results);
        }
        let mut w = Writer::for_each(results[0].shape.element_count());
        let totals = Totals::begin(&mut w, body, [operands, results], taps(windows))?;
        open_window(&mut w, windows, dims, results[0].shape.dims());
        totals.add(&mut w, "at");
        w.line(CLOSE_WINDOW);
        totals.store(&mut w, "id");
        self.launch(w);
        Some(())
    }

    /// A thread takes a line. If lines are long and the body is associative, a block does: each
    /// thread totals a piece, and then goes over it again, starting from the pieces before.
    fn scan(
        &mut self,
        (axis, reversed): (usize, bool),
        body: &Graph,
        operands: &[Slot],
        results: &[Slot],
    ) -> Option<()> {
        let layout = Layout::dense(results[0].shape.dims());
        let element = results[0].shape.element_type();
        let lines = layout.select(&other_axes(layout.axes.len(), &[&[axis]]));
        let size = layout.axes[axis].size;
        let stride = layout.axes[axis].stride;
        let op_of_pieces = combiner(body).filter(|_| size >= 4 * BLOCK);
        let in_pieces = op_of_pieces.is_some();
        let mut w = match in_pieces {
            true => Writer::new(lines.count(), layout.count()),
            false => Writer::for_each(lines.count()),
        };
        let totals = Totals::begin(&mut w, body, [operands, results], size)?;
        let along = if reversed { format!("({} - r)", size - 1) } else { "r".to_owned() };
        let line = position(&lines, if in_pieces { "block" } else { "id" });
        emit!(w, "const auto at = [&](i64 r) {{ return {line} + {along} * {stride}; }};");
        if let (Some(op), Some((total, _))) = (op_of_pieces, &totals.plain) {
            let own = Total::new("own", op, element, size);
            let piece = size.div_ceil(BLOCK);
            let input = &totals.inputs[0];
            emit!(w, "const i64 first = (i64)thread * {piece};");
            emit!(w, "const i64 end = first + {piece} < {size} ? first + {piece} : {size};");
            emit!(w, "__shared__ {} pieces[BLOCK];", scalar::storage(own.wide));
            w.line("if (first < end) {");
            own.begin(&mut w, element, &format!("{input}[at(first)]"));
            w.line("for (i64 r = first + 1; r < end; r++)");
            own.add(&mut w, element, &format!("{input}[at(r)]"));
            w.line("pieces[thread] = own; }\n__syncthreads();");
            w.line("if (first < end) for (I p = 0; p < thread; p++)");
            total.add(&mut w, own.wide, "pieces[p]");
        } else {
            emit!(w, "const i64 first = 0, end = {size};");
        }
        w.line("for (i64 r = first; r < end; r++) {");
        totals.add(&mut w, "at(r)");
        totals.store(&mut w, "at(r)");
        w.line("}");
        self.launch(w);
        Some(())
    }

    /// First each window chooses an element. Then each element looks for the windows that chose
    /// it, in their order, so that no two threads write one place.
    pub(super) fn select_and_scatter(
        &mut self,
        windows: &[Window],
        [select, scatter]: [&Graph; 2],
        operands: &[Slot],
        result: &Slot,
    ) -> Option<()> {
        let element = result.shape.element_type();
        let plain = combiner(scatter).map(|op| Total::new("total", op, element, taps(windows)));
        let select = scalar::body(select)?;
        let scatter = scalar::body(scatter)?;
        let dims = operands[0].shape.dims();
        let places = operands[1].shape.dims();
        let choices = self.scratch(ElementType::I64, places);

        let mut w = Writer::for_each(choices.layout.count());
        let operand = w.slots(&operands[..1]).remove(0);
        let chosen = w.start(&choices);
        emit!(w, "const auto select = {select};\ni64 best = -1;");
        open_window(&mut w, windows, dims, places);
        emit!(w, "u8 keep = 0;\nif (best >= 0) select({operand}[best], {operand}[at], keep);");
        emit!(w, "if (!keep) best = at;\n{CLOSE_WINDOW}\n{chosen}[id] = best;");
        self.launch(w);

        let mut w = Writer::for_each(result.shape.element_count());
        let given = w.slots(&operands[1..]);
        let chosen = w.start(&choices);
        let result = w.pointer(result.place, element);
        match &plain {
            Some(total) => total.begin(&mut w, element, &format!("{}[0]", given[1])),
            None => emit!(w, "const auto scatter = {scatter};\nauto total = *{};", given[1]),
        }
        for (axis, window) in windows.iter().enumerate() {
            emit!(w, "for (i64 tap{axis} = {}; tap{axis}-- > 0;)", window.size);
        }
        w.line("{ i64 at = 0; bool inside = true;");
        for (axis, window) in windows.iter().enumerate() {
            // Seen from an element, the windows' places are an input with holes between them.
            let stride = window.base_dilation;
            let base_dilation = window.stride;
            let inverse = Window { stride, base_dilation, pad_low: -window.pad_low, ..*window };
            let place = coordinate(dims, axis, "id");
            w.line(&window_position(&inverse, places[axis], &place, &format!("-tap{axis}")));
        }
        emit!(w, "if (inside && {chosen}[at] == (i64)id)");
        let term = format!("{}[at]", given[0]);
        match &plain {
            Some(total) => total.add(&mut w, element, &term),
            None => emit!(w, "scatter(total, {term}, total);"),
        }
        let total = plain.map_or("total".to_owned(), |total| total.value(element));
        emit!(w, "}}\n{result}[id] = {total};");
        self.launch(w);
        Some(())
    }
}
