//! Convolutions of `f32`, of `bf16` and of short integers.
//!
//! The weights are packed once, and kept with their buffer when that cannot change. The input is
//! read where it lies, so no expanded copy of it ever exists.

mod coverage;
mod direct;
mod pairs;
mod tile;
mod weights;
mod winograd;

use direct::Direct;
use hlostream_compile::kernel::Convolution;
use hlostream_compile::plan::Place;
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;
use pairs::OddInput;
use weights::{FilterWeights, Packing};
use winograd::Winograd;

use super::context::{KernelContext, Routine, Scratch};
use super::epilogue::{Epilogue, InBlocks};
use super::isa::Level;
use crate::config::CpuConfig;

pub(super) struct Convolving {
    input: Place,
    odd_input: Option<OddInput>,
    weights: FilterWeights,
    result: Place,
    direct: Direct,
    winograd: Option<Winograd>,
}

impl Convolving {
    pub(super) fn new(convolution: &Convolution, level: Level, config: &CpuConfig) -> Self {
        let Convolution { spec, input, weights, result } = convolution;
        let is_paired = input.shape.element_type() != ElementType::F32;
        let may_lose_accuracy = config.winograd && !spec.highest_precision && !is_paired;
        let features = input.shape.dims()[input.shape.rank() - 1] / spec.feature_groups;
        let is_odd = is_paired && features % 2 == 1;
        Self {
            input: input.place,
            odd_input: is_odd
                .then(|| OddInput { groups: input.shape.element_count() / features, features }),
            weights: FilterWeights::new(weights.clone(), is_paired, level),
            result: result.place,
            direct: Direct::new(spec, &input.shape, result.shape.dims(), level),
            winograd: may_lose_accuracy.then(|| Winograd::new(convolution, level)).flatten(),
        }
    }

    /// # Safety
    /// As for [`Routine::run`].
    unsafe fn run_directly(
        &self,
        context: &KernelContext,
        epilogue: Option<Epilogue>,
    ) -> Result<()> {
        let [input, result] = [self.input, self.result].map(|place| context.address(place));
        // SAFETY: the frame is this kernel's, and both operands are as `direct` reads them.
        unsafe {
            let packed = self.weights.packed(context, Packing::Strips(&self.direct))?;
            let mut evened =
                self.odd_input.map(|odd| odd.evened(context.pool, input)).transpose()?;
            let input = evened.as_mut().map_or(input, Scratch::address);
            self.direct.run(context.pool, [input, packed.address, result], epilogue);
        }
        Ok(())
    }
}

impl InBlocks for Convolving {
    fn columns(&self) -> [usize; 2] {
        [self.direct.feature_count(), self.direct.width()]
    }

    unsafe fn run_then(&self, context: &KernelContext, epilogue: Epilogue) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.run_directly(context, Some(epilogue)) }
    }
}

impl Routine for Convolving {
    unsafe fn run(&self, context: &KernelContext) -> Result<()> {
        let pool = context.pool;
        let input = context.address(self.input);
        let result = context.address(self.result);
        if let Some(winograd) = &self.winograd {
            // SAFETY: the frame is this kernel's, and the weights are packed as Winograd reads them.
            let is_right = unsafe {
                let packed = self.weights.packed(context, Packing::Winograd(winograd))?;
                winograd.run(pool, [input, packed.address, result])
            };
            if is_right {
                return Ok(());
            }
        }
        // SAFETY: the contract is the same.
        unsafe { self.run_directly(context, None) }
    }

    fn in_blocks(&self) -> Option<&dyn InBlocks> {
        (self.winograd.is_none() && self.direct.has_even_strips()).then_some(self)
    }

    fn scratch_bytes(&self, _threads: usize) -> usize {
        let transformed = self.winograd.as_ref().map_or(0, Winograd::packed_bytes);
        let packed =
            if self.weights.are_fixed() { 0 } else { self.direct.packed_bytes().max(transformed) };
        let evened = self.odd_input.map_or(0, OddInput::evened_bytes);
        Scratch::counted_bytes(packed).saturating_add(Scratch::counted_bytes(evened))
    }
}
