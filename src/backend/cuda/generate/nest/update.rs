//! A scatter's stores as indivisible updates, so that all its points can go at once.

use super::point::{NestWriter, Spot};
use crate::backend::cuda::generate::scalar;
use crate::backend::cuda::generate::writer::emit;
use crate::compile::nest::{Nest, Output, TermId, TermKind};
use crate::ir::{BinaryOp, Op};
use crate::tensor::ElementType;

/// What a store does with the element that was there.
#[derive(Debug, PartialEq)]
pub(super) enum Update {
    Overwrite,
    /// Adds this term, as the hardware can.
    Add(TermId),
    /// Anything else, with the term that loads the element. It is tried until no other comes between.
    Swap(TermId),
}

/// For each store, if all can be indivisible. Several results would have to change together.
pub(super) fn updates(nest: &Nest) -> Option<Vec<Update>> {
    let place = nest.stores[0].access.place;
    let of_one_result =
        |store: &Output| (store.access.place == place).then(|| update(nest, store))?;
    nest.stores.iter().map(of_one_result).collect()
}

fn update(nest: &Nest, store: &Output) -> Option<Update> {
    let element = store.access.element;
    let size = element.size_bytes();
    let is_one_word = size <= 8 && store.access.place.offset_bytes.is_multiple_of(size);
    let load_within = |term: TermId| {
        let is_needed = nest.needed([term].into_iter(), |_| false);
        (0..nest.terms.len()).find(|&at| match &nest.terms[at].kind {
            TermKind::Load(access) => is_needed[at] && access.place == store.access.place,
            _ => false,
        })
    };
    let Some(old) = load_within(store.term) else {
        return is_one_word.then_some(Update::Overwrite);
    };
    if let TermKind::Apply(Op::Binary(BinaryOp::Add), operands) = &nest.terms[store.term].kind
        && let Some(side) = operands.iter().position(|&operand| operand == old)
        && load_within(operands[1 - side]).is_none()
        && adding_function(element).is_some()
    {
        return Some(Update::Add(operands[1 - side]));
    }
    (is_one_word && size >= 2).then_some(Update::Swap(old))
}

fn adding_function(element: ElementType) -> Option<&'static str> {
    match element {
        ElementType::F16 => Some("add_f16_atomically"),
        ElementType::Bf16 => Some("add_bf16_atomically"),
        _ => (element.bits() >= 32).then_some("add_atomically"),
    }
}

impl NestWriter<'_> {
    /// Such a nest has neither rows nor lanes.
    pub(super) fn update_atomically(&mut self, updates: &[Update]) {
        let only = Spot::default();
        for (index, (store, update)) in self.nest.stores.iter().zip(updates).enumerate() {
            self.evaluate(&self.needed(store.guard.into_iter()), &[only]);
            let guard = store.guard.map_or("true".to_owned(), |guard| self.value(guard, only));
            self.open(&format!("if ({guard})"));
            let offset = store.access.offset.map(|offset| offset.term);
            self.evaluate(&self.needed(offset.into_iter()), &[only]);
            let address = self.address(&self.store_pointers[index], &store.access, only);

            let element = store.access.element;
            match *update {
                Update::Overwrite => {
                    let value = self.evaluated(store.term);
                    let word = scalar::word(element);
                    emit!(self.w, "*({word}*)({address}) = bits_as<{word}>({value});");
                }
                Update::Add(term) => {
                    let function = adding_function(element).expect("it was checked");
                    let value = self.evaluated(term);
                    emit!(self.w, "{function}({address}, {value});");
                }
                Update::Swap(old) => {
                    let word = scalar::word(element);
                    let storage = scalar::storage(element);
                    self.open(&format!("update_atomically<{word}>({address}, [&]({storage} old)"));
                    self.define(old, only, "old".to_owned());
                    let value = self.evaluated(store.term);
                    emit!(self.w, "return {value};");
                    self.close();
                    self.w.line(");");
                }
            }
            self.close();
        }
    }

    fn evaluated(&mut self, term: TermId) -> String {
        self.evaluate(&self.needed([term].into_iter()), &[Spot::default()]);
        self.value(term, Spot::default())
    }
}
