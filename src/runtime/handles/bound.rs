//! The arguments that are bound to an executable.

use std::sync::Arc;

use super::argument::{Argument, CheckedArgument};
use super::buffer::Buffer;
use super::carried::CarriedState;
use super::client::Client;
use crate::error::{Error, Result, ensure, err};
use crate::runtime::matching::leftovers::Leftovers;
use crate::runtime::program::signature::{Parameter, Signature};
use crate::runtime::running::contents::ArgumentData;
use crate::tensor::Shape;

/// The values that an executable has for its arguments.
#[derive(Clone)]
pub(crate) struct BoundArguments {
    values: Vec<Option<BoundArgument>>,
    /// Whether any value is inferred, which makes giving others by position slower.
    pub has_inferred: bool,
    pub leftovers: Leftovers,
    /// The data of the values that the program updates. Handles share it until one binds another
    /// such value.
    pub state: Option<Arc<CarriedState>>,
}

#[derive(Clone)]
pub(crate) struct BoundArgument {
    /// Its element type may be one that the argument's is widened from. For state, this is only
    /// the shape.
    pub given: CheckedArgument,
    /// Whether its key only resembled the argument's name. If so, any other value replaces it.
    pub is_inferred: bool,
}

impl BoundArguments {
    pub(crate) fn none(count: usize) -> Self {
        let leftovers = Leftovers::default();
        Self { values: vec![None; count], has_inferred: false, leftovers, state: None }
    }

    pub(crate) fn get(&self, index: usize) -> Option<&BoundArgument> {
        self.values[index].as_ref()
    }

    /// Whether an argument has a value that nothing may replace, unless it is state.
    pub(crate) fn is_final(&self, index: usize) -> bool {
        self.get(index).is_some_and(|bound| !bound.is_inferred)
    }

    pub(super) fn set(
        &mut self,
        signature: &Signature,
        index: usize,
        mut bound: BoundArgument,
    ) -> Result<()> {
        if let Some(update) = signature.update_of(index) {
            let empty = || Arc::new(CarriedState::new(signature.updates.len()));
            Arc::make_mut(self.state.get_or_insert_with(empty)).set(update, &bound.given);
            bound.given.input = CheckedArgument::nothing().input;
        } else {
            let label = || signature.label(index);
            ensure!(!self.is_final(index), InvalidArgument, "{} is bound twice", label());
        }
        self.has_inferred |= bound.is_inferred;
        self.values[index] = Some(bound);
        Ok(())
    }

    /// A value that does not suit an argument is an error, unless its key was only inferred.
    pub(super) fn set_stored(
        &mut self,
        client: &Client,
        signature: &Signature,
        index: usize,
        value: Argument,
        is_inferred: bool,
    ) -> Result<()> {
        match signature.accept_stored(client, index, value) {
            Ok(given) => self.set(signature, index, BoundArgument { given, is_inferred }),
            Err(mismatch) => self.refuse(index, mismatch, is_inferred),
        }
    }

    /// Fails with the `mismatch` of a value, or only keeps it as a hint if its key was inferred.
    pub(super) fn refuse(
        &mut self,
        index: usize,
        mismatch: Error,
        is_inferred: bool,
    ) -> Result<()> {
        if !is_inferred {
            return Err(mismatch);
        }
        self.leftovers.explain(index, mismatch.to_string());
        Ok(())
    }

    /// Binds the blocks of a tensor of the `stored` shape. The program is compiled for them, so
    /// nothing may replace them.
    pub(super) fn set_blocks(
        &mut self,
        client: &Client,
        signature: &Signature,
        index: usize,
        blocks: &Buffer,
        stored: &Shape,
    ) -> Result<()> {
        let given = CheckedArgument {
            shape: stored.with_element(signature.parameters[index].element_type()),
            input: ArgumentData::Device(signature.contents(client, index, blocks)?),
        };
        self.set(signature, index, BoundArgument { given, is_inferred: false })
    }

    /// Whether any value has another element type than its parameter.
    pub(crate) fn needs_conversion(&self, parameters: &[Parameter]) -> bool {
        self.values.iter().zip(parameters).any(|(bound, parameter)| {
            bound.as_ref().is_some_and(|b| b.given.shape.element_type() != parameter.element_type())
        })
    }

    /// Gives the shapes of a launch the element types of the values that are bound.
    pub(crate) fn apply_stored_types(&self, shapes: &mut [Shape]) {
        for (shape, bound) in shapes.iter_mut().zip(&self.values) {
            if let Some(BoundArgument { given, .. }) = bound {
                *shape = shape.with_element(given.shape.element_type());
            }
        }
    }

    /// The error for a launch that lacks these arguments.
    pub(crate) fn missing(&self, signature: &Signature, indices: &[usize]) -> Error {
        missing_arguments(signature, indices, &self.leftovers)
    }
}

pub(super) fn missing_arguments(
    signature: &Signature,
    indices: &[usize],
    leftovers: &Leftovers,
) -> Error {
    let first = indices[0];
    let parameter = &signature.parameters[first];
    let more = match indices.len() - 1 {
        0 => String::new(),
        count => format!(", and {count} more"),
    };
    let mut hint = leftovers.hint(first, parameter);
    if let Some(ignored) = signature.parameters[..first].iter().position(|p| p.is_ignored()) {
        hint += &format!("; positions count argument {ignored}, though the function ignores it");
    }
    let label = signature.label(first);
    err!(InvalidArgument, "{label} is missing{more}: expected {parameter}{hint}")
}
