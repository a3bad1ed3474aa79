//! What the writers of all kernels of one plan share.

use hlostream_compile::plan::{Base, Place, Plan};
use hlostream_compile::view::{Layout, View};
use hlostream_ir::tensor::ElementType;

use super::gemm::{Gemm, ProductKind};
use super::limits::ALIGNMENT;
use super::source::{ModuleSource, Work};
use super::writer::PhaseWriter;

pub(super) struct KernelGenerator<'p> {
    pub plan: &'p Plan,
    pub refused: Vec<ProductKind>,
    pub source: ModuleSource,
    pub gemms: Vec<Gemm>,
    /// That of the step in hand.
    pub work: Vec<Work>,
    /// Offsets in the arena. Each step uses the scratch memory afresh.
    pub scratch_next: usize,
    pub scratch_end: usize,
}

impl KernelGenerator<'_> {
    /// A dense tensor in memory that lasts for the step in hand.
    pub(super) fn scratch(&mut self, element: ElementType, dims: &[usize]) -> View {
        // No device has this much, so a run of such a program fails for lack of memory.
        const MOST_BYTES: usize = 1 << 56;
        let place = Place { base: Base::Arena, offset_bytes: self.scratch_next };
        let bytes = dims.iter().copied().fold(element.size_bytes(), usize::saturating_mul);
        self.scratch_next += bytes.min(MOST_BYTES).next_multiple_of(ALIGNMENT);
        self.scratch_end = self.scratch_end.max(self.scratch_next);
        View { place, element, layout: Layout::dense(dims), shifts: Vec::new() }
    }

    /// Adds a phase to the step in hand.
    pub(super) fn add(&mut self, writer: PhaseWriter) {
        let phase = self.source.phase(writer);
        self.work.push(Work::Phase(phase));
    }
}
