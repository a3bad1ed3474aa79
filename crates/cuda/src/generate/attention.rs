//! Attention for few queries, as in decoding.
//!
//! A block takes one query, and a part of the positions that its mask keeps. A team of threads
//! takes each position, with the features across its threads. Each team weighs its positions
//! relative to its greatest score so far; the teams, and then the parts, are brought to one scale.

use hlostream_compile::kernel::Attending;
use hlostream_compile::view::{Layout, View};
use hlostream_ir::tensor::ElementType::F32;
use hlostream_ir::{Attention, BinaryOp};

use super::generator::KernelGenerator;
use super::limits::{BLOCK, WARP};
use super::scalar;
use super::tile::ENOUGH_THREADS;
use super::writer::{PhaseWriter, emit, position, vector_length};

const MOST_PARTS: usize = 32;
/// A part has at least this many positions for each team, if the mask keeps all.
const LEAST_TURNS: usize = 8;

/// What the weights are relative to. While no score is above minus infinity, they are all zero.
const SHIFT: &str =
    "const auto shift = [](float most) { return most == -(float)infinity() ? 0.0f : most; };";

/// How a team's threads hold the features of a key or a value.
#[derive(Clone, Copy)]
struct Features {
    count: usize,
    /// The neighbours that a thread takes at once.
    lanes: usize,
    team: usize,
}

impl Features {
    /// The features that one thread holds.
    fn each(self) -> usize {
        self.count.div_ceil(self.team * self.lanes) * self.lanes
    }

    /// Opens a block for each run of the thread's, which is at `feature`, and at `held` in arrays.
    /// After `once`, the next statement is done for each `at` of the run.
    fn open(self, w: &mut PhaseWriter, once: &str) {
        let Self { count, lanes, team } = self;
        emit!(w, "#pragma unroll\nfor (int held = 0; held < {}; held += {lanes})", self.each());
        emit!(w, "if (const i64 feature = held * {team} + lane * {lanes}; feature < {count}) {{");
        emit!(w, "{once}\n#pragma unroll\nfor (int at = 0; at < {lanes}; at++)");
    }
}

/// The stride of a view's last axis, or of one that is so many before it.
fn stride(view: &View, before_last: usize) -> isize {
    view.layout.axes[view.layout.axes.len() - 1 - before_last].stride
}

/// How many of the features of a view one instruction can load.
fn lanes_of(view: &View) -> usize {
    let (features, others) = view.layout.axes.split_last().expect("it has features");
    let strides = others.iter().filter(|axis| axis.size > 1).map(|axis| axis.stride);
    let length =
        vector_length(view.first_place(), view.element, strides.chain([features.size as isize]));
    if features.stride == 1 { length } else { 1 }
}

/// Declares a pointer to where one of the views begins for the `row`.
fn declare_row(w: &mut PhaseWriter, attending: &Attending, view: usize, name: &str) {
    let rank = attending.views[Attention::FIRST].layout.axes.len();
    let view = &attending.views[view];
    let rows = Layout { start: 0, axes: view.layout.axes[..rank].into() };
    let start = w.start(view);
    emit!(w, "const auto {name} = {start} + {};", position(&rows, "row"));
}

/// Declares an array of the thread's features at the `position`, from the pointer `{name}s`.
fn load_features(w: &mut PhaseWriter, view: &View, features: Features, name: &str) {
    let lanes = features.lanes;
    let [along, across] = [1, 0].map(|before_last| stride(view, before_last));
    let pack = format!("load<{lanes}>({name}s + position * {along} + feature * {across})");
    emit!(w, "float {name}[{}] = {{}};", features.each());
    features.open(w, &format!("const auto pack = {pack};"));
    let element = scalar::widen(view.element, "pack.at[at]");
    emit!(w, "{name}[held + at] = {element}; }}");
}

impl KernelGenerator<'_> {
    pub(super) fn attention(&mut self, attending: &Attending) {
        let [rows, positions, depth, width] = attending.sizes();
        let key_lanes = lanes_of(&attending.views[Attention::KEY]);
        let value_lanes = lanes_of(&attending.views[Attention::VALUE]);
        let team = (depth / key_lanes).max(width / value_lanes).next_power_of_two().min(WARP);
        let keys = Features { count: depth, lanes: key_lanes, team };
        let values = Features { count: width, lanes: value_lanes, team };
        let longest = positions / (LEAST_TURNS * BLOCK / team);
        let parts = (ENOUGH_THREADS / BLOCK / rows).min(longest).clamp(1, MOST_PARTS);

        let mut w = PhaseWriter::new(rows * parts, rows * parts);
        w.trips = positions.div_ceil(parts * BLOCK / team);
        emit!(w, "const I row = block / {parts}, part = block % {parts};");
        weigh(&mut w, attending, [keys, values], parts);
        let total = format!("sums[{}]", values.each());
        w.line("if (team > 0) return;");
        if parts == 1 {
            declare_row(&mut w, attending, Attention::RESULT, "result");
            let across = stride(&attending.views[Attention::RESULT], 0);
            values.open(&mut w, "");
            emit!(w, "result[(feature + at) * {across}] = sums[held + at] / {total}; }}");
            return self.add(w);
        }

        // Each part has its weighted values, the total of its weights, and its greatest score.
        let partials = self.scratch(F32, &[rows, parts, width + 2]);
        let start = w.start(&partials);
        emit!(w, "float* const partial = {start} + (i64)block * {};", width + 2);
        values.open(&mut w, "");
        w.line("partial[feature + at] = sums[held + at]; }");
        emit!(w, "if (lane == 0) partial[{width}] = {total}, partial[{width} + 1] = most[0];");
        self.add(w);
        self.join_parts(attending, &partials, parts);
    }

    fn join_parts(&mut self, attending: &Attending, partials: &View, parts: usize) {
        let [rows, _, _, width] = attending.sizes();
        let each = 1 << width.trailing_zeros().min(2);
        let length = width + 2;
        let across = stride(&attending.views[Attention::RESULT], 0);

        let mut w = PhaseWriter::for_each(rows * width / each);
        w.trips = 2;
        emit!(w, "const I row = id / {0}, feature = id % {0} * {each};", width / each);
        declare_row(&mut w, attending, Attention::RESULT, "result");
        let start = w.start(partials);
        emit!(
            w,
            "{SHIFT}
const float* const partials = {start} + (i64)row * {parts} * {length};
float most = -infinity(), total = 0, sums[{each}] = {{}};
for (int part = 0; part < {parts}; part++) most = fmaxf(most, partials[part * {length} + {width} + 1]);
for (int part = 0; part < {parts}; part++) {{
const float* const partial = partials + part * {length};
const float factor = expf(partial[{width} + 1] - shift(most));
total = fmaf(partial[{width}], factor, total);
for (int at = 0; at < {each}; at++) sums[at] = fmaf(partial[feature + at], factor, sums[at]);
}}
for (int at = 0; at < {each}; at++) result[(i64)(feature + at) * {across}] = sums[at] / total;"
        );
        self.add(w);
    }
}

/// Leaves in `sums` the thread's features of the part's weighted values, and after them the total
/// of the weights. These are relative to `most[0]`.
fn weigh(w: &mut PhaseWriter, attending: &Attending, [keys, values]: [Features; 2], parts: usize) {
    let views = &attending.views;
    let positions = attending.sizes()[1];
    let team = keys.team;
    let teams = BLOCK / team;
    let names = ["queries", "keys", "values", "biases", "keeps", "firsts", "ends"];
    for (view, name) in names.into_iter().enumerate() {
        declare_row(w, attending, view, name);
    }
    emit!(w, "{SHIFT}\nconst I team = thread / {team}, lane = thread % {team};");

    let query = &views[Attention::QUERY];
    let feature = format!("queries[(feature + at) * {}]", stride(query, 0));
    emit!(w, "float query[{}] = {{}};", keys.each());
    keys.open(w, "");
    emit!(w, "query[held + at] = {}; }}", scalar::widen(query.element, &feature));

    let each = values.each();
    emit!(
        w,
        "const i64 end = clamp_index(*ends, {positions}), first = clamp_index(*firsts, end);
const i64 share = (end - first + {parts} - 1) / {parts}, from = first + part * share;
const i64 to = clamp_index(from + share, end);
float own_most = -infinity(), sums[{each} + 1] = {{}};
#pragma unroll 2
for (i64 turn = from; turn < to; turn += {teams}) {{
const i64 position = clamp_index(turn + team, to - 1);"
    );
    load_features(w, &views[Attention::KEY], keys, "key");
    load_features(w, &views[Attention::VALUE], values, "value");

    let add = scalar::combiner(BinaryOp::Add, F32);
    let scale = scalar::constant(&attending.scale.into());
    let [bias, keep] = [Attention::BIAS, Attention::KEEP].map(|view| stride(&views[view], 0));
    emit!(
        w,
        "const float bias = biases[position * {bias}];
const bool keep = keeps[position * {keep}];
float product[1] = {{}};
for (int at = 0; at < {depth}; at++) product[0] = fmaf(query[at], key[at], product[0]);
combine<1, {team}>(product, {add});
if (turn + team < to) {{
const float score = bias + (keep ? product[0] * {scale} : 0.0f), next = fmaxf(own_most, score);
const float shrinking = expf(own_most - shift(next)), weight = expf(score - shift(next));
for (int at = 0; at < {each}; at++) sums[at] = fmaf(weight, value[at], sums[at] * shrinking);
sums[{each}] = fmaf(sums[{each}], shrinking, weight);
own_most = next;
}}
}}
float most[1] = {{own_most}};
combine<{team}, {teams}>(most, [](float x, float y) {{ return fmaxf(x, y); }});
for (float& sum : sums) sum *= expf(own_most - shift(most[0]));
combine<{team}, {teams}>(sums, {add});",
        depth = keys.each()
    );
}
