//! The values of a nest's terms at one point, or at one vector of points.

use hlostream_compile::nest::{Affine, Nest, Output, TermId, TermKind};
use hlostream_ir::tensor::ElementType;
use smallvec::SmallVec;

use super::bases::Bases;
use super::scalar::{self, Number, kind_of};
use super::schedule::Schedule;
use crate::machine::{FunctionBuilder, Lanes, MachineValue, Width};

/// Generates the code of one nest.
#[derive(Clone, Copy)]
pub(super) struct NestGenerator<'a> {
    pub builder: &'a FunctionBuilder,
    pub bases: Bases,
    pub nest: &'a Nest,
    pub schedule: &'a Schedule,
}

/// The index along one axis: a loop's counter, if there is one, plus a number.
#[derive(Clone, Copy, Default)]
pub(super) struct Coordinate {
    pub counter: Option<MachineValue>,
    pub offset: usize,
}

#[derive(Clone)]
pub(super) struct Point<'a> {
    /// Of its first lane.
    pub at: SmallVec<[Coordinate; 6]>,
    /// How many lanes are points of the nest.
    pub active: usize,
    /// Whether each lane has [four points](super::bytes).
    pub is_packed: bool,
    /// The terms that are known there.
    pub values: Vec<Option<Number<'a>>>,
}

impl<'a> Point<'a> {
    pub(super) fn value(&self, term: TermId) -> Number<'a> {
        self.values[term].expect("a term is evaluated before it is used")
    }
}

/// A number that is partly known only at run time: a constant, and addresses with their factors.
pub(super) struct Sum {
    pub constant: i64,
    pub parts: SmallVec<[(MachineValue, i64); 6]>,
}

impl<'a> NestGenerator<'a> {
    pub(super) fn origin(&self) -> Point<'a> {
        Point {
            at: SmallVec::from_elem(Coordinate::default(), self.nest.axes.len()),
            active: 1,
            is_packed: false,
            values: vec![None; self.nest.terms.len()],
        }
    }

    /// Makes what is built next be for a point's lanes.
    pub(super) fn focus(&self, point: &Point) {
        self.builder.set_width(Width { lanes: self.schedule.lanes, active: point.active });
    }

    pub(super) fn varies_across_lanes(&self, term: TermId) -> bool {
        self.schedule.lane_axis.is_some_and(|axis| self.schedule.varies[term] >> axis & 1 == 1)
    }

    /// The step of a position from one lane to the next.
    pub(super) fn lane_stride(&self, position: &Affine) -> i64 {
        self.schedule.lane_axis.map_or(0, |axis| position.stride(axis) as i64)
    }

    /// A position at a point's first lane.
    pub(super) fn locate(&self, position: &Affine, point: &Point) -> Sum {
        let mut sum = Sum { constant: position.start as i64, parts: SmallVec::new() };
        for (coordinate, &stride) in point.at.iter().zip(&position.strides) {
            sum.constant += coordinate.offset as i64 * stride as i64;
            sum.parts.extend(coordinate.counter.filter(|_| stride != 0).zip(Some(stride as i64)));
        }
        sum
    }

    /// Adds up parts, the slowest to change first, so that their sum leaves the inner loops.
    pub(super) fn add_up(
        &self,
        start: MachineValue,
        parts: &mut [(MachineValue, i64)],
    ) -> MachineValue {
        let builder = self.builder;
        parts.sort_by_key(|&(value, _)| builder.depth_of(value));
        parts
            .iter()
            .fold(start, |sum, &(value, factor)| builder.sum(sum, builder.scale(value, factor)))
    }

    fn position(&self, position: &Affine, element: ElementType, point: &Point) -> Lanes<'a> {
        let builder = self.builder;
        let kind = kind_of(element);
        let Sum { constant, mut parts } = self.locate(position, point);
        let mut fixed = builder.constant(kind, constant as u64);
        if let stride @ (..=-1 | 1..) = self.lane_stride(position) {
            fixed = fixed + builder.ramp(kind, stride);
        }
        builder.splat(kind, self.add_up(builder.number(0), &mut parts)) + fixed
    }

    /// Evaluates some terms, and those that they need. Totals and carried terms must be known.
    pub(super) fn evaluate(&self, point: &mut Point<'a>, roots: impl Iterator<Item = TermId>) {
        self.focus(point);
        let is_needed = self.nest.needed(roots, |term| point.values[term].is_some());
        for (id, term) in self.nest.terms.iter().enumerate() {
            if !is_needed[id] || point.values[id].is_some() {
                continue;
            }
            point.values[id] = Some(match &term.kind {
                _ if point.is_packed => self.packed_term(term, point).into(),
                TermKind::Load(access) => self.load(access, point),
                TermKind::Constant(literal) => scalar::constant(self.builder, literal),
                TermKind::Position(position) => self.position(position, term.element, point).into(),
                TermKind::Apply(op, operands) => {
                    let element = self.nest.terms[operands[operands.len() - 1]].element;
                    let operands: SmallVec<[_; 3]> =
                        operands.iter().map(|&id| point.value(id)).collect();
                    scalar::apply(op, element, &operands)
                }
                other => unreachable!("{other:?} is set by the loops over the reduced axes"),
            });
        }
    }

    /// Evaluates what the stores of each step need, or the others.
    pub(super) fn evaluate_stored(&self, point: &mut Point<'a>, each_step: bool) {
        let stores = self.nest.stores.iter().filter(|store| store.each_step == each_step);
        self.evaluate(point, stores.flat_map(Output::operands));
    }

    /// Does the stores of each step, or the others.
    pub(super) fn store_all(&self, point: &mut Point<'a>, each_step: bool) {
        self.evaluate_stored(point, each_step);
        let stores = self.nest.stores.iter().filter(|store| store.each_step == each_step);
        stores.for_each(|store| self.store(store, point));
    }
}
