//! How generated code finds an execution's memory.

use std::sync::Arc;

use hlostream_backend::Frame;
use hlostream_backend::memory::Allocation;
use hlostream_compile::plan::{Base, Place, Plan};
use hlostream_ir::tensor::ElementType;

use super::scalar::kind_of;
use crate::machine::{FunctionBuilder, Lanes, Memory, Storage};

/// The order of the table of addresses that generated code is run with: the arena, the results,
/// the arguments and the constants.
#[derive(Clone, Copy)]
pub(crate) struct Bases {
    pub results: usize,
    pub arguments: usize,
}

impl Bases {
    pub(crate) fn of(plan: &Plan) -> Self {
        Self { results: plan.results.len(), arguments: plan.arguments.len() }
    }

    pub(super) fn index(self, base: Base) -> u32 {
        (match base {
            Base::Arena | Base::Draft(_) => 0,
            Base::Result(index) => 1 + index,
            Base::Argument(index) => 1 + self.results + index,
            Base::Constant(index) => 1 + self.results + self.arguments + index,
        }) as u32
    }

    pub(crate) fn table(self, frame: &Frame) -> impl Iterator<Item = usize> {
        let address = |allocation: &Arc<Allocation>| allocation.address();
        let arguments =
            (0..self.arguments).map(move |at| frame.arguments.get(at).map_or(0, address));
        std::iter::once(frame.arena.address())
            .chain(frame.results[..self.results].iter().map(address))
            .chain(arguments)
            .chain(frame.constants.iter().map(address))
    }

    /// The same element in every lane.
    pub(super) fn memory(
        self,
        builder: &FunctionBuilder,
        place: Place,
        element: ElementType,
    ) -> Memory {
        Memory {
            base: builder.base(self.index(place.base)),
            index: None,
            offset: place.offset_bytes as i64,
            stride: 0,
            storage: storage_of(element),
            is_changing: false,
        }
    }

    /// The integer or boolean at a place, as it is stored.
    pub(super) fn load_integer(
        self,
        builder: &FunctionBuilder,
        place: Place,
        element: ElementType,
    ) -> Lanes<'_> {
        builder.load(kind_of(element), self.memory(builder, place, element))
    }
}

/// How an element, or each of its parts, is stored.
pub(super) fn storage_of(element: ElementType) -> Storage {
    match (element.real().size_bytes(), element.is_signed()) {
        (1, true) => Storage::I8,
        (1, false) => Storage::U8,
        (2, true) => Storage::I16,
        (2, false) => Storage::U16,
        (4, _) => Storage::Bits32,
        _ => Storage::Bits64,
    }
}
