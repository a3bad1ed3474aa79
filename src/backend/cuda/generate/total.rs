//! The running value of one op over many terms, in one thread.
//!
//! Narrow floats are combined as `f32`. A long sum hands what each addition rounds away on to the
//! next, and a long product is kept in double precision.

use super::scalar;
use super::writer::{Writer, emit};
use crate::ir::{BinaryOp, Op};
use crate::tensor::ElementType;

/// So few terms lose too little to be worth any care.
const MOST_PLAIN_TERMS: usize = 32;

pub(super) struct Total {
    /// The variable that holds it.
    pub name: String,
    /// That variable's type.
    pub wide: ElementType,
    op: BinaryOp,
    is_compensated: bool,
}

impl Total {
    /// For this many terms of a type.
    pub(super) fn new(name: &str, op: BinaryOp, element: ElementType, terms: usize) -> Self {
        let rounds = element.real().is_float() && matches!(op, BinaryOp::Add | BinaryOp::Multiply);
        let is_long = rounds && terms > MOST_PLAIN_TERMS;
        let wide = match element {
            _ if !rounds => element,
            _ if element.is_complex() => ElementType::C128,
            ElementType::F64 => element,
            _ if is_long && op == BinaryOp::Multiply => ElementType::F64,
            _ => ElementType::F32,
        };
        Self { name: name.to_owned(), wide, op, is_compensated: is_long && op == BinaryOp::Add }
    }

    /// Declares it, starting from an expression of any type.
    pub(super) fn begin(&self, w: &mut Writer, element: ElementType, initial: &str) {
        let name = &self.name;
        let storage = scalar::storage(self.wide);
        emit!(w, "{storage} {name} = {};", converted(element, self.wide, initial));
        if self.is_compensated {
            emit!(w, "{storage} {name}_excess = {{}};");
        }
    }

    /// Writes the one statement that takes in a term.
    pub(super) fn add(&self, w: &mut Writer, element: ElementType, term: &str) {
        let name = &self.name;
        let term = converted(element, self.wide, term);
        if self.is_compensated {
            return emit!(w, "add_compensated({name}, {name}_excess, {term});");
        }
        let next = scalar::apply(&Op::Binary(self.op), self.wide, &[name.clone(), term]);
        emit!(w, "{name} = {next};");
    }

    /// The expression for it, rounded to a type.
    pub(super) fn value(&self, element: ElementType) -> String {
        converted(self.wide, element, &self.name)
    }
}

fn converted(from: ElementType, to: ElementType, x: &str) -> String {
    if from == to { x.to_owned() } else { scalar::apply(&Op::Convert(to), from, &[x.to_owned()]) }
}
