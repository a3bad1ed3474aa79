//! The passes over a nest's reduced axes, for totals that may be combined in any order.
//!
//! Totals that need other totals, as a softmax's do, take a pass each. A thread adds floats in
//! short runs, and hands what each run's addition rounds away on to the next. A tree then joins the
//! threads. So a sum's error does not grow with its length.

use hlostream_compile::nest::{Nest, Output, TermId, TermKind};
use hlostream_compile::patterns::identity;
use hlostream_ir::BinaryOp;
use hlostream_ir::tensor::ElementType;

use super::point::{NestWriter, Spot};
use crate::generate::scalar;
use crate::generate::writer::emit;

/// So few terms lose too little to be worth any care.
const MOST_PLAIN_TERMS: usize = 32;

/// A total's values in one thread, as a C++ array.
struct Accumulator {
    term: TermId,
    op: BinaryOp,
    element: ElementType,
    name: String,
    /// One for each entry.
    spots: Vec<Spot>,
}

impl Accumulator {
    fn rounds(&self) -> bool {
        self.op == BinaryOp::Add && self.element.real().is_float()
    }

    /// The declaration of an array like it, which holds the identity.
    fn declaration(&self, suffix: &str) -> String {
        let start = vec![scalar::constant(&identity(self.op, self.element)); self.spots.len()];
        format!(
            "{} {}{suffix}[] = {{{}}};",
            scalar::storage(self.element),
            self.name,
            start.join(", ")
        )
    }
}

/// For each term, how many passes come before it is known.
fn levels(nest: &Nest) -> Vec<usize> {
    let mut levels: Vec<usize> = Vec::with_capacity(nest.terms.len());
    for term in &nest.terms {
        let of_operands = term.kind.operands().iter().map(|&at| levels[at]).max().unwrap_or(0);
        levels.push(of_operands + usize::from(term.kind.is_total()));
    }
    levels
}

impl NestWriter<'_> {
    /// Makes the totals known, and does the stores of each step.
    pub(super) fn reduce(&mut self) {
        let nest = self.nest;
        let levels = levels(nest);
        let totals = || (0..nest.terms.len()).filter(|&term| nest.terms[term].kind.is_total());
        let for_totals = totals().map(|total| levels[total]);
        let for_stores = self.stores(true).flat_map(Output::operands).map(|term| levels[term] + 1);
        let passes = for_totals.chain(for_stores).max().unwrap_or(0);
        if passes > 0 && self.schedule.is_resident {
            self.declare_steps();
        }
        for pass in 1..=passes {
            let due = totals().filter(|&total| levels[total] == pass);
            let accumulators: Vec<_> = due.map(|total| self.accumulator(total)).collect();
            // A store may be in place, so none comes before the last pass has loaded.
            self.pass(&accumulators, pass == passes);
            accumulators.iter().for_each(|accumulator| self.share(accumulator));
        }
    }

    /// Past the last step, a thread repeats that one, so that its loads need no branch.
    fn declare_steps(&mut self) {
        let schedule = self.schedule;
        for step in 0..schedule.steps_each() {
            let own = format!("y + {}", step * schedule.tile.height);
            let index = match self.is_inside(step) {
                Some(is_inside) => format!("({is_inside} ? {own} : {})", schedule.steps - 1),
                None => format!("({own})"),
            };
            self.declare_coordinates(&schedule.step_axes, &index, step);
        }
    }

    /// The condition that a written-out step is one of the nest's, unless it is in every thread.
    fn is_inside(&self, step: usize) -> Option<String> {
        let height = self.schedule.tile.height;
        let left = self.schedule.steps - step * height;
        (self.schedule.is_resident && left < height).then(|| format!("y < {left}"))
    }

    fn accumulator(&mut self, term: TermId) -> Accumulator {
        let op = match self.nest.terms[term].kind {
            TermKind::Reduce(op, _) => op,
            _ => BinaryOp::Add,
        };
        let mut spots = self.spots(true, 1);
        spots.retain(|&spot| self.varies[term].first_like(spot) == spot);
        let element = self.nest.terms[term].element;
        let accumulator = Accumulator { term, op, element, name: self.new_name(), spots };
        self.w.line(&accumulator.declaration(""));
        accumulator
    }

    fn pass(&mut self, accumulators: &[Accumulator], stores: bool) {
        let schedule = self.schedule;
        let operands =
            accumulators.iter().flat_map(|own| self.nest.terms[own.term].kind.operands());
        let stored = self.stores(true).filter(|_| stores).flat_map(Output::operands);
        let terms = self.needed(operands.chain(stored));
        if schedule.is_resident {
            return self.some_steps(accumulators, &terms, stores, schedule.steps_each(), "");
        }

        self.hoist(&terms);
        let lanes = schedule.lanes.filter(|_| schedule.has_reduced_lanes());
        let run = (MOST_PLAIN_TERMS / lanes.map_or(1, |lanes| lanes.count)).max(8);
        let sums: Vec<_> = accumulators.iter().filter(|own| own.rounds()).collect();
        if schedule.steps_each() <= run || sums.is_empty() {
            let end = schedule.steps.to_string();
            return self.step_loop(accumulators, &terms, stores, ["y", &end], "");
        }

        let steps = schedule.steps;
        let stride = run * schedule.tile.height;
        sums.iter().for_each(|sum| self.w.line(&sum.declaration("_excess")));
        self.open(&format!("for (I run = y; run < {steps}; run += {stride})"));
        emit!(self.w, "const I end = int_minimum<64, I>(run + {stride}, {steps});");
        sums.iter().for_each(|sum| self.w.line(&sum.declaration("_run")));
        self.step_loop(accumulators, &terms, stores, ["run", "end"], "_run");
        for Accumulator { name, spots, .. } in sums {
            for at in 0..spots.len() {
                emit!(
                    self.w,
                    "add_compensated({name}[{at}], {name}_excess[{at}], {name}_run[{at}]);"
                );
            }
        }
        self.close();
    }

    fn step_loop(
        &mut self,
        accumulators: &[Accumulator],
        terms: &[TermId],
        stores: bool,
        [first, end]: [&str; 2],
        sum_suffix: &str,
    ) {
        /// Unrolling keeps several loads in flight, which matters where there is little else to do.
        const MOST_UNROLLED_STATEMENTS: usize = 256;
        let schedule = self.schedule;
        let is_short = schedule.statements(self.nest) <= MOST_UNROLLED_STATEMENTS;
        let height = schedule.tile.height;
        emit!(self.w, "#pragma unroll {}", if is_short { 4 } else { 1 });
        self.open(&format!("for (I step = {first}; step < {end}; step += {height})"));
        self.declare_coordinates(&schedule.step_axes, "step", 0);
        self.some_steps(accumulators, terms, stores, 1, sum_suffix);
        self.close();
    }

    /// Does this many steps, whose coordinates are declared. Sums of floats go to the arrays whose
    /// names end in `sum_suffix`.
    fn some_steps(
        &mut self,
        accumulators: &[Accumulator],
        terms: &[TermId],
        stores: bool,
        count: usize,
        sum_suffix: &str,
    ) {
        let spots = self.spots(true, count);
        self.evaluate(terms, &spots);
        let has_reduced_lanes = self.schedule.has_reduced_lanes();
        for accumulator in accumulators {
            let suffix = if accumulator.rounds() { sum_suffix } else { "" };
            for &spot in &spots {
                let lane = if has_reduced_lanes { 0 } else { spot.lane };
                let point = Spot { lane, step: 0, ..spot };
                if let Some(at) = accumulator.spots.iter().position(|&own| own == point) {
                    let entry = format!("{}{suffix}[{at}]", accumulator.name);
                    self.take_in(accumulator, &entry, spot);
                }
            }
        }
        if stores {
            let inside: Vec<_> = (0..count).map(|step| self.is_inside(step)).collect();
            self.store_all(true, &spots, |spot| match &inside[spot.step] {
                Some(is_inside) => Some(format!("is_live && {is_inside}")),
                None => Some("is_live".to_owned()),
            });
        }
    }

    fn take_in(&mut self, accumulator: &Accumulator, entry: &str, spot: Spot) {
        let element = accumulator.element;
        let next = match self.nest.terms[accumulator.term].kind {
            TermKind::SumOfProducts(factors) => {
                let [a, b] = factors.map(|factor| self.value(factor, spot));
                scalar::multiply_add(element, &a, &b, entry)
            }
            ref reduce => {
                let term = self.value(reduce.operands()[0], spot);
                scalar::binary(accumulator.op, element, entry, &term)
            }
        };
        if let Some(is_inside) = self.is_inside(spot.step) {
            emit!(self.w, "if ({is_inside})");
        }
        emit!(self.w, "{entry} = {next};");
    }

    /// Joins the totals of a point's threads, and makes them the term's values.
    fn share(&mut self, Accumulator { term, op, element, name, spots }: &Accumulator) {
        self.schedule.tile.combine(&mut self.w, name, &scalar::combiner(*op, *element));
        for (at, &spot) in spots.iter().enumerate() {
            self.define(*term, spot, format!("{name}[{at}]"));
        }
    }
}
