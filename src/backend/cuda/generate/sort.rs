//! Sorting and top-k, as a bitonic network over each line's indices.
//!
//! Ties go to the lower index, which makes the sort stable. The network only ever swaps, so even a
//! comparator that is no order gives a permutation. Every exchange puts the lesser first, so a line
//! is padded to a power of two by skipping the exchanges that reach past its end.

use super::writer::{Writer, emit, position};
use super::{Argument, Command, Generator, scalar};
use crate::compile::plan::Slot;
use crate::compile::view::{Layout, View};
use crate::ir::{Direction, Graph, Op, other_axes};
use crate::tensor::ElementType;

/// The indices that one block takes. Rounds that stay within them share a launch.
const TILE: usize = 2048;

/// The lines of an array along one axis.
struct Lines {
    starts: Layout,
    size: usize,
    stride: isize,
}

impl Lines {
    fn new(slot: &Slot, axis: usize) -> Self {
        let layout = Layout::dense(slot.shape.dims());
        let starts = layout.select(&other_axes(layout.axes.len(), &[&[axis]]));
        Self { starts, size: layout.axes[axis].size, stride: layout.axes[axis].stride }
    }

    /// The position of the element `index` of `line`.
    fn at(&self, index: &str) -> String {
        format!("{} + (i64){index} * {}", position(&self.starts, "line"), self.stride)
    }
}

impl Generator {
    pub(super) fn sort(
        &mut self,
        axis: usize,
        less: &Graph,
        operands: &[Slot],
        results: &[Slot],
    ) -> Option<()> {
        let lines = Lines::new(&operands[0], axis);
        let order = self.order(&lines, &scalar::body(less)?, operands)?;
        let mut w = Writer::for_each(order.layout.count());
        let order = w.start(&order);
        emit!(w, "const I line = id / {0}, rank = id % {0}, from = {order}[id];", lines.size);
        for (operand, result) in w.slots(operands).iter().zip(w.slots(results)) {
            emit!(w, "{result}[{}] = {operand}[{}];", lines.at("rank"), lines.at("from"));
        }
        self.launch(w);
        Some(())
    }

    pub(super) fn top_k(&mut self, operand: &Slot, results: &[Slot]) -> Option<()> {
        let element = operand.shape.element_type();
        let axis = operand.shape.rank() - 1;
        let greater = Op::Compare { direction: Direction::Gt, total_order: true };
        let greater = scalar::apply(&greater, element, &["x".into(), "y".into()]);
        let less =
            format!("[]({0} x, {0} y, u8& r) {{ r = {greater}; }}", scalar::storage(element));
        let lines = Lines::new(operand, axis);
        let k = results[0].shape.dims()[axis];
        let order = self.order(&lines, &less, std::slice::from_ref(operand))?;
        let mut w = Writer::for_each(results[0].shape.element_count());
        let order = w.start(&order);
        let operand = w.pointer(operand.place, element);
        let results = w.slots(results);
        emit!(w, "const I line = id / {k}, from = {order}[(i64)line * {} + id % {k}];", lines.size);
        emit!(
            w,
            "{}[id] = {operand}[{}];\n{}[id] = from;",
            results[0],
            lines.at("from"),
            results[1]
        );
        self.launch(w);
        Some(())
    }

    /// For each line, its indices in sorted order.
    fn order(&mut self, lines: &Lines, less: &str, keys: &[Slot]) -> Option<View> {
        let count = lines.starts.count();
        let size = u32::try_from(lines.size).ok()? as usize;
        let order = self.scratch(ElementType::U32, &[count, size]);
        let mut w = Writer::for_each(count * size);
        let indices = w.start(&order);
        emit!(w, "{indices}[id] = id % {size};");
        self.launch(w);

        let padded = size.next_power_of_two();
        let mut w = Writer::new((count * padded).div_ceil(TILE), count * padded);
        let [run, span, rounds] = [0; 3].map(|_| w.argument(Argument::Number(0)));
        let indices = w.start(&order);
        let keys = w.slots(keys);
        let pair = |key| format!("{key}[{}], {key}[{}]", lines.at("a"), lines.at("b"));
        let pairs = keys.iter().map(pair).collect::<Vec<_>>().join(", ");
        // A round compares within spans. The first of each merge mirrors the span's second half.
        emit!(
            w,
            "const auto less = {less};
I run = {run}, span = {span};
for (u64 round = 0; round < {rounds}; round++) {{
for (I pair = block * {half} + thread; pair < (block + 1) * {half}; pair += BLOCK) {{
const I within = pair & (span / 2 - 1), low = 2 * pair - within;
const I high = low ^ (span == run ? span - 1 : span / 2), line = low / {padded};
if (line >= {count} || high % {padded} >= {size}) continue;
const auto before = [&](u32 a, u32 b) {{ u8 r; less({pairs}, r); return r != 0; }};
u32& first = {indices}[line * {size} + low % {padded}];
u32& second = {indices}[line * {size} + high % {padded}];
const u32 x = first, y = second;
if (x < y ? before(y, x) : !before(x, y)) {{ first = y; second = x; }}
}}
__syncthreads();
if (span > 2) span /= 2; else span = run *= 2;
}}",
            half = TILE / 2
        );
        let network = self.define(w);
        let merges = (1..=padded.ilog2()).map(|level| (level, 1usize << level));
        let rounds = merges.flat_map(|(level, run)| (0..level).map(move |at| (run, run >> at)));
        let rounds: Vec<_> = rounds.collect();
        for together in rounds.chunk_by(|a, b| a.1 <= TILE && b.1 <= TILE) {
            let mut launch = network.clone();
            let numbers = [together[0].0, together[0].1, together.len()];
            launch.arguments[..3].copy_from_slice(&numbers.map(|n| Argument::Number(n as u64)));
            self.commands.push(Command::Launch(launch));
        }
        Some(order)
    }
}
