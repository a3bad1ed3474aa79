//! Nests that carry values from one step to the next.
//!
//! A thread goes through a point's steps in order. If a running total may be cut, each row of a
//! tile takes a piece: it totals its piece, and then goes over it again, starting from those before.

use super::point::{NestWriter, Spot};
use crate::backend::cuda::generate::scalar;
use crate::backend::cuda::generate::tile::ThreadTile;
use crate::backend::cuda::generate::writer::emit;
use crate::compile::nest::{Output, TermId, TermKind};
use crate::compile::patterns::identity;
use crate::ir::BinaryOp;
use crate::tensor::ElementType;

/// Such a nest has neither rows nor lanes, and its steps are a loop.
const ONLY: Spot = Spot { row: 0, lane: 0, step: 0 };

/// A carried term, and the variable that holds it.
struct Carrier {
    term: TermId,
    next: TermId,
    element: ElementType,
    name: String,
}

impl NestWriter<'_> {
    /// Makes the last values known, and does the stores of each step.
    pub(super) fn carry(&mut self) {
        let nest = self.nest;
        let mut carriers = Vec::new();
        for (term, own) in nest.terms.iter().enumerate() {
            let TermKind::Carried { initial, next } = own.kind else { continue };
            self.evaluate(&self.needed([initial].into_iter()), &[ONLY]);
            let name = self.new_name();
            let storage = scalar::storage(own.element);
            emit!(self.w, "{storage} {name} = {};", self.value(initial, ONLY));
            carriers.push(Carrier { term, next, element: own.element, name });
        }

        let steps = self.schedule.steps;
        let piece = self.schedule.steps_each();
        self.w.trips = self.w.trips.max(piece);
        emit!(
            self.w,
            "const I first = y * {piece}, end = int_minimum<64, I>(first + {piece}, {steps});"
        );
        if let Some(op) = nest.joins_pieces.filter(|_| self.schedule.tile.height > 1) {
            self.start_from_earlier_pieces(&carriers, op);
        }
        self.go_through(&carriers, "", true);

        for (term, own) in nest.terms.iter().enumerate() {
            if let TermKind::Last(carried) = own.kind
                && let Some(carrier) = carriers.iter().find(|carrier| carrier.term == carried)
            {
                self.define(term, ONLY, carrier.name.clone());
            }
        }
    }

    fn start_from_earlier_pieces(&mut self, carriers: &[Carrier], op: BinaryOp) {
        for Carrier { element, name, .. } in carriers {
            let start = scalar::constant(&identity(op, *element));
            emit!(
                self.w,
                "{} {name}_own = {start}, {name}_excess = {{}};",
                scalar::storage(*element)
            );
        }
        self.go_through(carriers, "_own", false);

        let ThreadTile { width, height } = self.schedule.tile;
        for &Carrier { element, ref name, .. } in carriers {
            let take = match op == BinaryOp::Add && element.real().is_float() {
                true => format!("add_compensated({name}, {name}_excess, earlier)"),
                false => format!("{name} = {}", scalar::binary(op, element, name, "earlier")),
            };
            let take = format!("[&]({} earlier) {{ {take}; }}", scalar::storage(element));
            emit!(self.w, "for_each_above<{width}, {height}>({name}_own, {take});");
        }
    }

    /// The loop over the thread's steps, on the variables whose names end in `suffix`.
    fn go_through(&mut self, carriers: &[Carrier], suffix: &str, stores: bool) {
        let stored = self.stores(true).filter(|_| stores).flat_map(Output::operands);
        let terms = self.needed(carriers.iter().map(|carrier| carrier.next).chain(stored));
        self.hoist(&terms);

        self.open("for (I step = first; step < end; step++)");
        self.declare_coordinates(&self.schedule.step_axes, "step", 0);
        // One carried term may become what another was, so each is copied first.
        for Carrier { term, name, .. } in carriers {
            emit!(self.w, "const auto {name}_before = {name}{suffix};");
            self.define(*term, ONLY, format!("{name}_before"));
        }
        self.evaluate(&terms, &[ONLY]);
        if stores {
            self.store_all(true, &[ONLY], |_| Some("is_live".to_owned()));
        }
        for Carrier { next, name, .. } in carriers {
            emit!(self.w, "{name}{suffix} = {};", self.value(*next, ONLY));
        }
        self.close();
    }
}
