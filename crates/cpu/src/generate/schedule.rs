//! Chooses how a nest runs: which axis goes across the lanes, which loops are unrolled, and into
//! what blocks it is cut for the threads. The choice depends on neither the thread count nor the
//! addresses, so neither changes a result.

use std::sync::Arc;

use hlostream_compile::nest::{Access, Nest, Output, Role, TermId, TermKind};
use hlostream_ir::tensor::ElementType;
use hlostream_ir::{BinaryOp, Op};

use super::bytes::{BYTES_PER_LANE, packs_bytes};
use super::scalar::{kind_of, weight};
use crate::machine::CodeTarget;

/// A set of axes, as bits.
pub(super) type AxisSet = u128;

/// About so many instructions run in a nanosecond, and so many bytes come from the outer caches.
const WEIGHT_PER_NS: f64 = 6.0;
const BYTES_PER_NS: f64 = 40.0;
/// A block is at least this long, so that finding its place costs little.
const LEAST_BLOCK_NS: f64 = 700.0;
/// The most weight that unrolling makes: of inner loops, and of a whole nest. One without loops
/// passes its results on in registers.
const MOST_UNROLLED_WEIGHT: usize = 80;
const MOST_STRAIGHT_WEIGHT: usize = 240;
/// Beside a heavier body, it matters little how short rows are moved.
const MOST_ROW_WEIGHT: usize = 150;
/// The instructions for each vector of [short rows](super::rows).
const ROW_TRANSFER_WORK: usize = 4;

/// A nest, and how it is to run.
pub(crate) struct Scheduled {
    pub nest: Arc<Nest>,
    pub(super) schedule: Schedule,
}

impl Scheduled {
    pub(crate) fn new(nest: impl Into<Arc<Nest>>, target: CodeTarget) -> Self {
        let nest = nest.into();
        Self { schedule: Schedule::new(&nest, target), nest }
    }

    /// A schedule for [`super::function_of_rows`] whose turns never straddle a multiple of `width`
    /// columns or the end of a row, if the rows are the best axis for the lanes.
    pub(crate) fn by_rows(nest: Nest, width: usize, target: CodeTarget) -> Option<Self> {
        let mut schedule = Schedule::new(&nest, target);
        let last = nest.axes.len() - 1;
        let fits = |vectors: &usize| {
            let step = vectors * schedule.span(last);
            width.is_multiple_of(step) && nest.axes[last].size.is_multiple_of(step)
        };
        schedule.abreast[last] = (1..=schedule.abreast[last]).rfind(fits)?;
        let is_plain = schedule.lane_axis == Some(last)
            && schedule.reduced.is_empty()
            && schedule.row_axis.is_none();
        is_plain.then_some(Self { nest: Arc::new(nest), schedule })
    }

    /// The estimated time on one core.
    pub(crate) fn cost_ns(&self) -> usize {
        self.schedule.cost_ns
    }

    /// How many blocks [`super::function_of`] has. They may run at once.
    pub(crate) fn block_count(&self) -> usize {
        self.schedule.blocks(&self.nest).map_or(1, |blocks| blocks.count)
    }

    /// Whether it reads new memory at every point, as a sum does and a product does not.
    pub(super) fn streams_its_input(&self) -> bool {
        let points = self.nest.count(&[Role::Parallel, Role::Reduced]);
        self.schedule.bytes_moved(&self.nest) >= points as f64
    }
}

pub(super) struct Schedule {
    pub(super) lane_axis: Option<usize>,
    pub(super) lanes: usize,
    /// Whether each lane has [four bytes](super::bytes), but for the ragged end.
    pub(super) packs_bytes: bool,
    /// The axis along [short rows](super::rows). It is innermost, with all its indices side by side.
    pub(super) row_axis: Option<usize>,
    /// Whether those indices stand for runs of the rows, and not for their columns.
    pub(super) keeps_runs: bool,
    /// The axes outside the reduced ones, and the reduced ones, each outermost first.
    pub(super) outer: Vec<usize>,
    pub(super) reduced: Vec<usize>,
    /// For each axis, how many of its indices or vectors are worked on side by side.
    pub(super) abreast: Vec<usize>,
    pub(super) unrolled: AxisSet,
    /// For each term, the axes that it varies along.
    pub(super) varies: Vec<AxisSet>,
    pub(super) weights: Vec<usize>,
    /// The estimated time on one core.
    cost_ns: usize,
    /// Whether the target has AVX-512, with its masks and its 32 registers.
    has_masks: bool,
}

/// How a nest is cut: each block has a chunk of one axis, and one index of the parallel ones
/// outside that.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    /// Among [`Schedule::outer`].
    pub position: usize,
    pub chunk: usize,
    pub chunks: usize,
    pub count: usize,
}

fn axes_of(strides: &[isize]) -> AxisSet {
    strides.iter().enumerate().map(|(axis, &stride)| AxisSet::from(stride != 0) << axis).sum()
}

fn variations(nest: &Nest, reduced: AxisSet) -> Vec<AxisSet> {
    let mut varies: Vec<AxisSet> = Vec::with_capacity(nest.terms.len());
    for term in &nest.terms {
        let of_operands =
            || term.kind.operands().iter().fold(0, |all, &operand| all | varies[operand]);
        varies.push(match &term.kind {
            TermKind::Carried { .. } => AxisSet::MAX,
            TermKind::Load(access) => axes_of(&access.position.strides) | of_operands(),
            TermKind::Position(position) => axes_of(&position.strides),
            total if total.is_total() => of_operands() & !reduced,
            _ => of_operands(),
        });
    }
    varies
}

fn weight_of(nest: &Nest, term: TermId) -> usize {
    let element = nest.terms[term].element;
    match &nest.terms[term].kind {
        TermKind::Apply(op, operands) => {
            weight(op, nest.terms[operands[operands.len() - 1]].element)
        }
        &TermKind::Reduce(op, _) => weight(&Op::Binary(op), element),
        TermKind::SumOfProducts(_) => weight(&Op::Binary(BinaryOp::Add), element),
        TermKind::Load(_) | TermKind::Position(_) => 1,
        TermKind::Constant(_) | TermKind::Carried { .. } | TermKind::Last(_) => 0,
    }
}

impl Schedule {
    fn new(nest: &Nest, target: CodeTarget) -> Self {
        let (reduced, outer): (Vec<_>, Vec<_>) =
            (0..nest.axes.len()).partition(|&axis| nest.axes[axis].role == Role::Reduced);
        let mut schedule = Self {
            lane_axis: None,
            lanes: 2,
            packs_bytes: false,
            row_axis: None,
            keeps_runs: false,
            abreast: vec![1; nest.axes.len()],
            unrolled: 0,
            varies: variations(nest, reduced.iter().map(|axis| 1 << axis).sum()),
            weights: (0..nest.terms.len()).map(|term| weight_of(nest, term)).collect(),
            outer,
            reduced,
            cost_ns: 0,
            has_masks: target.vector_bytes >= 64,
        };
        let mut work = schedule.choose_lanes(nest, target);
        if let Some(axis) = schedule.lane_axis
            && nest.axes[axis].size >= BYTES_PER_LANE * schedule.lanes
            && packs_bytes(nest, axis)
        {
            schedule.packs_bytes = true;
            work /= BYTES_PER_LANE as f64;
        }
        schedule.cost_ns =
            (work / WEIGHT_PER_NS + schedule.bytes_moved(nest) / BYTES_PER_NS) as usize + 2;
        schedule.choose_loops(nest);
        schedule.keeps_runs = schedule.suits_runs(nest, target.vector_bytes);
        schedule
    }

    pub(super) fn reduced_axes(&self) -> AxisSet {
        self.reduced.iter().map(|axis| 1 << axis).sum()
    }

    /// Whether the lanes are steps of the reductions, and not separate ones.
    pub(super) fn reduces_across_lanes(&self) -> bool {
        self.lane_axis.is_some_and(|axis| self.reduced.contains(&axis))
    }

    /// The estimated time of one index of an axis, while the axes outside it stand still.
    pub(super) fn index_ns(&self, nest: &Nest, axis: usize) -> f64 {
        let outside = self.outer.iter().chain(&self.reduced).take_while(|&&other| other != axis);
        let runs: f64 =
            outside.map(|&other| nest.axes[other].size.div_ceil(self.span(other)) as f64).product();
        self.cost_ns as f64 / runs / nest.axes[axis].size as f64
    }

    /// How many indices of an axis one vector has.
    pub(super) fn span(&self, axis: usize) -> usize {
        let per_lane = if self.packs_bytes { BYTES_PER_LANE } else { 1 };
        if self.lane_axis == Some(axis) { self.lanes * per_lane } else { 1 }
    }

    /// Takes the axis that needs the fewest instructions, and gives their number.
    fn choose_lanes(&mut self, nest: &Nest, target: CodeTarget) -> f64 {
        // Vectors of two registers are worth their pressure only if much of the work is narrow.
        let mut by_width = [0, 0];
        for (term, weight) in nest.terms.iter().zip(&self.weights) {
            if term.element != ElementType::Bool {
                by_width[usize::from(kind_of(term.element).is_wide())] += weight;
            }
        }
        let most_lanes = target.vector_bytes / if by_width[1] > 2 * by_width[0] { 8 } else { 4 };
        let goes_in_order = nest.carries();

        let mut least = self.work(nest, None, 2).unwrap_or(f64::MAX);
        // A few scalars stay in registers from kernel to kernel, and a part of a vector does not.
        let mut bar = match nest.point_count() {
            ..=9 if least <= 64.0 => 0.0,
            ..=27 if least <= 128.0 && nest.axes.iter().all(|axis| axis.size <= 3) => 0.0,
            ..=16 => 0.6 * least,
            _ => least,
        };
        for (axis, own) in nest.axes.iter().enumerate().rev() {
            if own.role == Role::Ordered || own.role == Role::Reduced && goes_in_order {
                continue;
            }
            let lanes = own.size.min(most_lanes).next_power_of_two();
            if let Some(work) = self.work(nest, Some(axis), lanes).filter(|&work| work < bar) {
                self.lane_axis = Some(axis);
                self.lanes = lanes;
                least = work;
                bar = 0.95 * work;
            }
        }
        least
    }

    /// The instructions that a choice of lanes takes, if it is possible.
    fn work(&self, nest: &Nest, lane_axis: Option<usize>, lanes: usize) -> Option<f64> {
        let turns = |axes: &[usize]| -> f64 {
            let span = |axis| if lane_axis == Some(axis) { lanes } else { 1 };
            axes.iter().map(|&axis| nest.axes[axis].size.div_ceil(span(axis)) as f64).product()
        };
        let outer_turns = turns(&self.outer);
        let all_turns = outer_turns * turns(&self.reduced);

        let transfer = |access: &Access, store: Option<&Output>| match lane_axis {
            Some(axis) => self.transfer_work(nest, access, axis, lanes, store),
            None => Some(1),
        };
        let reduced = self.reduced_axes();

        let mut work = 0.0;
        for (id, term) in nest.terms.iter().enumerate() {
            let each = match &term.kind {
                TermKind::Load(access) => transfer(access, None)?,
                _ => self.weights[id],
            };
            let is_inner = self.varies[id] & reduced != 0 || term.kind.is_total();
            work += each as f64 * if is_inner { all_turns } else { outer_turns };
            if term.kind.is_total() && lane_axis.is_some_and(|axis| reduced >> axis & 1 == 1) {
                work += f64::from(lanes.ilog2()) * (each + 1) as f64 * outer_turns;
            }
        }
        for store in &nest.stores {
            let each = transfer(&store.access, Some(store))?;
            work += each as f64 * if store.each_step { all_turns } else { outer_turns };
        }
        Some(work)
    }

    fn transfer_work(
        &self,
        nest: &Nest,
        access: &Access,
        axis: usize,
        lanes: usize,
        store: Option<&Output>,
    ) -> Option<usize> {
        // Instructions have displacements and indices of 32 bits.
        const FARTHEST_BYTES: usize = 1 << 29;
        let bytes = access.element.size_bytes();
        let stride = access.position.stride(axis).unsigned_abs();
        let active = lanes.min(nest.axes[axis].size);
        let scattered = access.offset.filter(|offset| self.varies[offset.term] >> axis & 1 == 1);
        if stride.saturating_mul(lanes * bytes) > FARTHEST_BYTES
            || scattered.is_some_and(|offset| offset.most > FARTHEST_BYTES)
        {
            return None;
        }
        // The longest vectors have masks, with which a part costs little more than the whole.
        let vector_bytes = lanes * bytes.clamp(4, 8);
        let has_masks = self.has_masks && vector_bytes >= 64;
        let is_whole = has_masks || active == lanes && vector_bytes >= 16;
        let is_store = store.is_some();
        let row_axis = match store {
            Some(store) => self.stored_row_axis(nest, store, axis),
            None => self.row_axis_of(nest, access, axis),
        };
        let has_rows = row_axis.is_some() && nest.axes[axis].size >= 4 * lanes;
        Some(match stride {
            _ if has_rows && self.outer.contains(&axis) => ROW_TRANSFER_WORK,
            _ if scattered.is_some() => 2 * lanes + if is_store { 8 * active } else { 0 },
            0 => 1,
            1 if is_whole && access.position.stride(axis) == 1 => 1,
            ..=4 if is_whole && !is_store && (has_masks || bytes >= 4) => 2 * stride + 1,
            // Each lane is then in a cache line of its own.
            _ if stride * bytes >= 64 => 2 * active,
            _ => active + active / 2,
        })
    }

    fn bytes_moved(&self, nest: &Nest) -> f64 {
        let bytes = |access: &Access| {
            let scattered = access.offset.map_or(0, |offset| self.varies[offset.term]);
            let axes = axes_of(&access.position.strides) | scattered;
            let sizes = nest.axes.iter().enumerate().filter(|(axis, _)| axes >> axis & 1 == 1);
            let count: f64 = sizes.map(|(_, axis)| axis.size as f64).product();
            let [first, last] = nest.reach(access);
            count.min((last - first + 1) as f64) * access.element.size_bytes() as f64
        };
        nest.accesses().map(bytes).sum()
    }

    /// That of a store, or else of a load, if it can be moved innermost.
    fn choose_row_axis(&self, nest: &Nest) -> Option<usize> {
        let lane_axis = self.lane_axis.filter(|axis| self.outer.contains(axis))?;
        let is_free = self.outer.iter().all(|&axis| nest.axes[axis].role == Role::Parallel);
        if !is_free || nest.axes[lane_axis].size < 4 * self.lanes {
            return None;
        }
        let stored = nest.stores.iter().map(|store| self.stored_row_axis(nest, store, lane_axis));
        let loaded = nest.loads().map(|access| self.row_axis_of(nest, access, lane_axis));
        stored.chain(loaded).flatten().find(|axis| self.outer.contains(axis))
    }

    fn choose_loops(&mut self, nest: &Nest) {
        let turns =
            |schedule: &Self, axis: usize| nest.axes[axis].size.div_ceil(schedule.span(axis));
        let body = self.weights.iter().sum::<usize>() + nest.stores.len();
        let all =
            (0..nest.axes.len()).map(|axis| turns(self, axis)).fold(body, usize::saturating_mul);

        // The lanes' axis goes innermost, unless what is inside it is too little to matter.
        if let Some(at) = self.outer.iter().position(|&axis| Some(axis) == self.lane_axis) {
            let inside = self.outer[at + 1..].iter().map(|&axis| nest.axes[axis].size);
            if inside.fold(1, usize::saturating_mul) > 64 {
                self.outer[at..].rotate_left(1);
            }
        }

        self.row_axis = self.choose_row_axis(nest).filter(|_| body <= MOST_ROW_WEIGHT);
        if let Some(axis) = self.row_axis {
            self.outer.retain(|&other| other != axis);
            self.outer.push(axis);
            self.abreast[axis] = nest.axes[axis].size;
        }

        // Each total is a chain of dependent instructions, and several chains run side by side.
        let has_chains = !self.reduced.is_empty();
        let totals = nest.terms.iter().filter(|term| term.kind.is_total()).count().max(1);
        let mut wanted = match body {
            ..=16 => 4,
            17..=70 => 2,
            71..=400 if self.has_masks => 2,
            _ => 1,
        };
        if has_chains {
            wanted = wanted.min((8 / totals).max(1));
        } else if all < 2000 {
            wanted = 1;
        }
        if let Some(axis) = self.row_axis {
            wanted = (wanted / self.abreast[axis]).max(1);
        }
        if let Some(axis) = self.lane_axis {
            let whole_vectors = nest.axes[axis].size / self.span(axis);
            let is_short_row = self.reduces_across_lanes() && whole_vectors < 2 * wanted;
            self.abreast[axis] = if is_short_row { 1 } else { wanted.min(whole_vectors).max(1) };
            wanted /= self.abreast[axis];
        }
        let is_free = !nest.carries();
        if let Some(&axis) = self.reduced.last().filter(|_| is_free && !self.reduces_across_lanes())
            && nest.axes[axis].size >= 16
        {
            self.abreast[axis] = wanted.max(1);
        }

        let most = if all <= MOST_STRAIGHT_WEIGHT { all } else { MOST_UNROLLED_WEIGHT };
        let mut size = body * self.abreast.iter().product::<usize>();
        for &axis in self.outer.iter().chain(&self.reduced).rev() {
            size = (size / self.abreast[axis]).saturating_mul(turns(self, axis));
            if size > most {
                break;
            }
            self.unrolled |= 1 << axis;
        }
    }

    /// `None` if the nest has no axis to cut.
    pub(super) fn blocks(&self, nest: &Nest) -> Option<Blocking> {
        let is_parallel = |axis: usize| nest.axes[axis].role == Role::Parallel;
        let is_ordered = !self.outer.iter().all(|&axis| is_parallel(axis));
        // Every block of an ordered nest walks all its indices, and so should be wide.
        let least_lanes = if is_ordered { 128 } else { 1 };
        let mut found = None;
        let mut index_ns = self.cost_ns as f64 / nest.count(&[Role::Parallel]) as f64;
        let lane_position = self.outer.iter().position(|&axis| Some(axis) == self.lane_axis);
        for (position, &axis) in
            self.outer.iter().enumerate().rev().filter(|(_, axis)| is_parallel(**axis))
        {
            let size = nest.axes[axis].size;
            let step = self.span(axis) * self.abreast[axis];
            let wanted = (LEAST_BLOCK_NS / index_ns).ceil() as usize;
            let least = if Some(axis) == self.lane_axis { least_lanes } else { 1 };
            let chunk = wanted.max(least).min(size).next_multiple_of(step);
            index_ns *= size as f64;
            if size >= step && lane_position.is_none_or(|lanes| position <= lanes) {
                found = Some((position, chunk));
                if chunk < size {
                    break;
                }
            }
        }
        let blocks = found.map(|(position, chunk)| self.cut(nest, position, chunk));
        blocks.filter(|blocks| blocks.count > 1)
    }

    fn cut(&self, nest: &Nest, position: usize, chunk: usize) -> Blocking {
        let axis = self.outer[position];
        let step = self.span(axis) * self.abreast[axis];
        let chunks = (nest.axes[axis].size / step * step).div_ceil(chunk);
        let outside = self.outer[..position].iter().map(|&axis| nest.axes[axis]);
        let outside = outside.filter(|axis| axis.role == Role::Parallel).map(|axis| axis.size);
        Blocking { position, chunk, chunks, count: outside.product::<usize>() * chunks }
    }
}
