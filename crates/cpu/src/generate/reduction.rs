//! The loops over a nest's reduced axes.
//!
//! Totals that need other totals, as a softmax's do, take a pass each. A float sum starts afresh
//! in every loop, and no loop is long, so its error grows with the logarithm of its length.

use hlostream_compile::nest::{Affine, Output, TermId, TermKind};
use hlostream_compile::patterns::identity;
use hlostream_ir::tensor::ElementType;
use hlostream_ir::{BinaryOp, Op};

use super::point::{Coordinate, NestGenerator, Point, Sum};
use super::scalar::{self, Number, kind_of};
use crate::machine::{LaneKind, Lanes, MachineValue, Memory, Storage, StoreExtent};

/// The most turns of a loop that adds floats.
const MOST_TURNS: usize = 32;
/// A term that later passes need is kept in a buffer if it takes more instructions than this.
const MOST_REPEATED_WEIGHT: usize = 8;
const MOST_BUFFERS: usize = 8;

/// One walk over the reduced axes.
struct Pass {
    /// The reductions and carried terms that it works out.
    folds: Vec<TermId>,
    /// The terms that it puts in buffers, and that it finds in them, with the buffers' offsets.
    kept: Vec<(TermId, usize)>,
    recalled: Vec<(TermId, usize)>,
    stores: bool,
}

/// The running value of each fold, in each of the ways that go side by side, of each point.
/// `None` stands for a reduction's identity.
type FoldTotals<'a> = Vec<Vec<Vec<Option<Number<'a>>>>>;

impl<'a> NestGenerator<'a> {
    /// Makes the totals known at some points, and does the stores of each step.
    pub(super) fn reduce(&self, points: &mut [Point<'a>]) {
        let ways: usize =
            self.schedule.reduced.iter().map(|&axis| self.schedule.abreast[axis]).product();
        for pass in self.passes() {
            self.focus(&points[0]);
            let initial = |point: &mut Point<'a>| {
                let of_fold = |&fold: &TermId| match self.nest.terms[fold].kind {
                    TermKind::Carried { initial, .. } => {
                        self.evaluate(point, std::iter::once(initial));
                        Some(point.value(initial))
                    }
                    _ => None,
                };
                vec![pass.folds.iter().map(of_fold).collect(); ways]
            };
            let mut totals: FoldTotals = points.iter_mut().map(initial).collect();
            self.steps(&pass, &self.schedule.reduced, points, &mut totals);
            for (point, ways) in points.iter_mut().zip(totals) {
                self.focus(point);
                for (at, &fold) in pass.folds.iter().enumerate() {
                    self.finish(point, fold, ways.iter().filter_map(|way| way[at]).collect());
                }
            }
        }
    }

    fn passes(&self) -> Vec<Pass> {
        let terms = &self.nest.terms;
        // The passes that must be over before each term is known, and its weight with its operands.
        let mut stages = vec![0; terms.len()];
        let mut weights = vec![0; terms.len()];
        let mut passes: Vec<Pass> = Vec::new();
        let empty =
            || Pass { folds: Vec::new(), kept: Vec::new(), recalled: Vec::new(), stores: false };
        let is_inner =
            |term: TermId| self.schedule.varies[term] & self.schedule.reduced_axes() != 0;
        for (id, term) in terms.iter().enumerate() {
            let operands = term.kind.operands();
            let stage = operands.iter().map(|&operand| stages[operand]).max().unwrap_or(0);
            stages[id] = stage + usize::from(term.kind.is_total());
            let inner = operands.iter().filter(|&&operand| is_inner(operand));
            weights[id] = inner.fold(self.schedule.weights[id], |sum, &operand| {
                sum.saturating_add(weights[operand])
            });
            if matches!(
                term.kind,
                TermKind::Reduce(..) | TermKind::SumOfProducts(_) | TermKind::Carried { .. }
            ) {
                passes.resize_with(passes.len().max(stage + 1), empty);
                passes[stage].folds.push(id);
            }
        }
        // Stores come last, since they may overwrite what the passes load.
        let stored =
            self.nest.stores.iter().filter(|store| store.each_step).flat_map(Output::operands);
        if let Some(stage) = stored.clone().map(|term| stages[term]).max() {
            passes.resize_with(passes.len().max(stage + 1), empty);
            passes.last_mut().into_iter().for_each(|last| last.stores = true);
        }
        if passes.len() < 2 || !self.schedule.reduces_across_lanes() {
            return passes;
        }

        let mut first_pass: Vec<Option<usize>> = vec![None; terms.len()];
        let mut buffers: Vec<(TermId, usize)> = Vec::new();
        for at in 0..passes.len() {
            let is_kept = |term: TermId| {
                let element = terms[term].element;
                let is_plain = element != ElementType::Bool && !element.is_complex();
                let has_room =
                    buffers.len() < MOST_BUFFERS || buffers.iter().any(|kept| kept.0 == term);
                first_pass[term].is_some()
                    && is_inner(term)
                    && is_plain
                    && has_room
                    && weights[term] > MOST_REPEATED_WEIGHT
            };
            let folded = passes[at].folds.iter().flat_map(|&fold| terms[fold].kind.operands());
            let roots = folded.chain(stored.clone().filter(|_| passes[at].stores));
            let is_needed =
                self.nest.needed(roots, |term| terms[term].kind.is_total() || is_kept(term));
            let needed = (0..terms.len()).filter(|&term| is_needed[term]);
            for term in needed.clone().filter(|&term| is_kept(term)).collect::<Vec<_>>() {
                if !buffers.iter().any(|kept| kept.0 == term) {
                    let steps = self.nest.count(&[hlostream_compile::nest::Role::Reduced]);
                    buffers.push((term, self.builder.buffer(steps * 8)));
                    passes[first_pass[term].unwrap_or(0)].kept.extend(buffers.last());
                }
                passes[at].recalled.extend(buffers.iter().find(|kept| kept.0 == term));
            }
            needed.for_each(|term| _ = first_pass[term].get_or_insert(at));
        }
        passes
    }

    /// The op that joins two totals of a fold. A carried term has none.
    fn joiner(&self, fold: TermId) -> Option<BinaryOp> {
        match self.nest.terms[fold].kind {
            TermKind::Reduce(op, _) => Some(op),
            TermKind::SumOfProducts(_) => Some(BinaryOp::Add),
            _ => None,
        }
    }

    fn is_float_sum(&self, fold: TermId) -> bool {
        self.joiner(fold) == Some(BinaryOp::Add) && self.nest.terms[fold].element.real().is_float()
    }

    fn or_identity(&self, fold: TermId, total: Option<Number<'a>>) -> Number<'a> {
        total.unwrap_or_else(|| {
            let op = self.joiner(fold).expect("a carried term always has a value");
            scalar::constant(self.builder, &identity(op, self.nest.terms[fold].element))
        })
    }

    fn join(&self, fold: TermId, a: Option<Number<'a>>, b: Number<'a>) -> Number<'a> {
        match (a, self.joiner(fold)) {
            (Some(a), Some(op)) => {
                scalar::apply(&Op::Binary(op), self.nest.terms[fold].element, &[a, b])
            }
            _ => b,
        }
    }

    /// Joins a fold's ways and lanes, and makes the outcome known at the point.
    fn finish(&self, point: &mut Point<'a>, fold: TermId, mut ways: Vec<Number<'a>>) {
        while ways.len() > 1 {
            let pair = |pair: &[Number<'a>]| self.join(fold, pair.get(1).copied(), pair[0]);
            ways = ways.chunks(2).map(pair).collect();
        }
        let mut total = self.or_identity(fold, ways.pop());
        if self.schedule.reduces_across_lanes() {
            for distance in (0..self.schedule.lanes.ilog2()).rev().map(|step| 1 << step) {
                total = self.join(fold, Some(total), total.map(|part| part.swap(distance)));
            }
            total = total.map(Lanes::assume_uniform);
        }
        let is_last = |term: &hlostream_compile::nest::Term| matches!(term.kind, TermKind::Last(of) if of == fold);
        match self.joiner(fold) {
            Some(_) => point.values[fold] = Some(total),
            None => {
                let last = self.nest.terms.iter().position(is_last);
                last.into_iter().for_each(|last| point.values[last] = Some(total));
            }
        }
    }

    /// `points` has as many for each of `totals`: one for each way that is in use.
    fn steps(
        &self,
        pass: &Pass,
        axes: &[usize],
        points: &[Point<'a>],
        totals: &mut FoldTotals<'a>,
    ) {
        let Some((&axis, inner)) = axes.split_first() else {
            let ways = points.len() / totals.len();
            return self.builder.side_by_side(points.len(), |at| {
                self.step_at(pass, points[at].clone(), &mut totals[at / ways][at % ways]);
            });
        };
        let size = self.nest.axes[axis].size;
        let step = self.step(axis);

        let turn = |counter: Option<MachineValue>, offset: usize, totals: &mut FoldTotals<'a>| {
            let first = Coordinate { counter, offset };
            self.steps(
                pass,
                inner,
                &self.spread(points, axis, first, step.min(size - offset)),
                totals,
            );
        };

        let mut looped = 0;
        if !self.is_unrolled(axis) {
            looped = self.even_end(axis);
            let mut stride = step;
            let has_sums = pass.folds.iter().any(|&fold| self.is_float_sum(fold));
            while has_sums && looped / stride > MOST_TURNS + MOST_TURNS / 2 {
                stride *= MOST_TURNS;
            }
            let range = [0, looped].map(|bound| self.builder.number(bound as i64));
            self.cascade(
                pass,
                (axis, looped),
                range,
                [stride, step],
                totals,
                &|counter, totals| turn(Some(counter), 0, totals),
            );
        }
        (looped..size).step_by(step).for_each(|offset| turn(None, offset, totals));
    }

    /// A loop over at most `length` indices of an axis in steps of `stride`,
    /// with loops inside it until their steps are `step`.
    fn cascade(
        &self,
        pass: &Pass,
        (axis, length): (usize, usize),
        range: [MachineValue; 2],
        [stride, step]: [usize; 2],
        totals: &mut FoldTotals<'a>,
        turn: &dyn Fn(MachineValue, &mut FoldTotals<'a>),
    ) {
        let builder = self.builder;
        let stays_uniform = self.schedule.lane_axis.is_none();
        let map =
            |totals: &FoldTotals<'a>,
             function: &dyn Fn(TermId, Option<Number<'a>>) -> Option<Number<'a>>| {
                let of_way = |way: &Vec<_>| {
                    pass.folds
                        .iter()
                        .zip(way)
                        .map(|(&fold, &total)| function(fold, total))
                        .collect()
                };
                totals.iter().map(|ways| ways.iter().map(of_way).collect()).collect::<FoldTotals>()
            };

        let variables = map(totals, &|fold, total| {
            let start = self.or_identity(fold, total.filter(|_| !self.is_float_sum(fold)));
            Some(start.map(|part| part.variable(stays_uniform)))
        });
        let read =
            || map(&variables, &|_, variable| variable.map(|variable| variable.map(Lanes::get)));

        self.repeat((axis, length), range, stride, |counter| {
            let mut inside = read();
            if stride == step {
                turn(counter, &mut inside);
            } else {
                let end =
                    builder.least(builder.sum(counter, builder.number(stride as i64)), range[1]);
                let steps = [stride / MOST_TURNS, step];
                self.cascade(pass, (axis, stride), [counter, end], steps, &mut inside, turn);
            }
            let values = inside.iter().flatten().flatten().flatten();
            for (variable, &value) in variables.iter().flatten().flatten().flatten().zip(values) {
                variable.zip(value, |variable, value| {
                    variable.set(value.mask_for(variable.kind));
                    variable
                });
            }
        });

        for (way, after) in totals.iter_mut().flatten().zip(read().into_iter().flatten()) {
            for ((total, after), &fold) in way.iter_mut().zip(after).zip(&pass.folds) {
                let before = total.filter(|_| self.is_float_sum(fold));
                *total = after.map(|after| self.join(fold, before, after));
            }
        }
    }

    /// Where a point's value of a term is kept between passes.
    fn buffer(&self, term: TermId, offset: usize, point: &Point<'a>) -> (LaneKind, Memory) {
        let kind = kind_of(self.nest.terms[term].element);
        let storage = if kind.is_wide() { Storage::Bits64 } else { Storage::Bits32 };
        let mut position =
            Affine { start: offset as isize, strides: vec![0; point.at.len()].into() };
        let mut stride = storage.size_bytes();
        for &axis in self.schedule.reduced.iter().rev() {
            position.strides[axis] = stride as isize;
            stride *= self.nest.axes[axis].size;
        }
        let Sum { constant, mut parts } = self.locate(&position, point);
        let index = parts.pop();
        let base = self.add_up(self.builder.workspace(), &mut parts);
        let stride = self.lane_stride(&position);
        (kind, Memory { base, index, offset: constant, stride, storage, is_changing: true })
    }

    /// One step of each fold.
    fn step_at(&self, pass: &Pass, mut point: Point<'a>, totals: &mut [Option<Number<'a>>]) {
        let builder = self.builder;
        let terms = &self.nest.terms;
        self.focus(&point);
        for &(term, offset) in &pass.recalled {
            let (kind, memory) = self.buffer(term, offset, &point);
            point.values[term] = Some(builder.load(kind, memory).into());
        }

        for (&fold, &total) in pass.folds.iter().zip(&*totals) {
            point.values[fold] = total.filter(|_| self.joiner(fold).is_none());
        }
        self.evaluate(&mut point, pass.folds.iter().flat_map(|&fold| terms[fold].kind.operands()));

        let is_ragged = self.schedule.reduces_across_lanes() && point.active < self.schedule.lanes;
        for (&fold, total) in pass.folds.iter().zip(totals) {
            let element = terms[fold].element;
            let mut next = match terms[fold].kind {
                TermKind::Carried { next, .. } => point.value(next),
                TermKind::SumOfProducts(factors) => {
                    let factors = factors.map(|factor| point.value(factor));
                    scalar::add_product(self.or_identity(fold, *total), factors, element)
                }
                // A sum of -0 alone is +0.
                TermKind::Reduce(_, operand) if self.is_float_sum(fold) => {
                    self.join(fold, Some(self.or_identity(fold, *total)), point.value(operand))
                }
                ref other => self.join(fold, *total, point.value(other.operands()[0])),
            };
            if is_ragged {
                let counts = builder.ramp(next.real.kind.int(), 1).lt(point.active as i64);
                next = scalar::select(counts, next, self.or_identity(fold, *total));
            }
            *total = Some(next);
        }

        for &(term, offset) in &pass.kept {
            let workspace = StoreExtent { base: u32::MAX, bytes: 0..0 };
            point.value(term).real.store(self.buffer(term, offset, &point).1, None, &workspace);
        }
        if pass.stores {
            self.store_all(&mut point, true);
        }
    }
}
