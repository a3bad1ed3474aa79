//! Whether a scatter's stores can be indivisible updates, so that all its points can go at once.

use hlostream_compile::nest::{Nest, Output, TermId, TermKind};
use hlostream_ir::tensor::ElementType;
use hlostream_ir::{BinaryOp, Op};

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
    // A sum of 16-bit floats is one of `f32`s between conversions, which rounds in the same way.
    let through_conversion = |term: TermId| match &nest.terms[term].kind {
        TermKind::Apply(Op::Convert(_), operands) if element.is_half() => operands[0],
        _ => term,
    };
    let sum = &nest.terms[through_conversion(store.term)].kind;
    if let TermKind::Apply(Op::Binary(BinaryOp::Add), operands) = sum
        && let operands = [operands[0], operands[1]].map(through_conversion)
        && let Some(side) = operands.iter().position(|&operand| operand == old)
        && nest.terms[operands[1 - side]].element == element
        && load_within(operands[1 - side]).is_none()
        && adding_function(element).is_some()
    {
        return Some(Update::Add(operands[1 - side]));
    }
    (is_one_word && size >= 2).then_some(Update::Swap(old))
}

/// The function of the prelude that adds elements of a type indivisibly.
pub(super) fn adding_function(element: ElementType) -> Option<&'static str> {
    match element {
        ElementType::F16 => Some("add_f16_atomically"),
        ElementType::Bf16 => Some("add_bf16_atomically"),
        _ => (element.bits() >= 32).then_some("add_atomically"),
    }
}
