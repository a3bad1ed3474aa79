//! Binding weights to an executable by their names.

use std::panic::Location;

use rustc_hash::FxHashMap;

use super::argument::{Given, Input};
use super::checkpoint::{self, Found};
use super::matching::{Leftovers, Listing, Match, Offer, match_keys};
use super::signature::Signature;
use super::{
    Argument, ArgumentKey, Buffer, Checkpoint, Device, Executable, Parameter, compilation,
};
use crate::error::{Error, Result, ensure, err};
use crate::host::background::offload;
use crate::tensor::{Shape, TensorEntry};

/// The values that an executable has for its arguments.
#[derive(Clone)]
pub(super) struct BoundArguments {
    values: Vec<Option<Bound>>,
    /// Whether any value is inferred, which makes giving others by position slower.
    pub has_inferred: bool,
    leftovers: Leftovers,
}

#[derive(Clone)]
pub(super) struct Bound {
    /// Its element type may be one that the argument's is widened from.
    pub given: Given,
    /// Whether its key only resembled the argument's name. If so, any other value replaces it.
    pub is_inferred: bool,
}

impl BoundArguments {
    pub(super) fn none(count: usize) -> Self {
        Self { values: vec![None; count], has_inferred: false, leftovers: Leftovers::default() }
    }

    pub(super) fn get(&self, index: usize) -> Option<&Bound> {
        self.values[index].as_ref()
    }

    /// Whether an argument has a value that nothing may replace.
    pub(super) fn is_final(&self, index: usize) -> bool {
        self.get(index).is_some_and(|bound| !bound.is_inferred)
    }

    fn set(&mut self, signature: &Signature, index: usize, bound: Bound) -> Result<()> {
        ensure!(
            !self.is_final(index),
            InvalidArgument,
            "{} is bound twice",
            signature.label(index)
        );
        self.has_inferred |= bound.is_inferred;
        self.values[index] = Some(bound);
        Ok(())
    }

    /// A buffer that does not suit an argument is an error, unless its key was only inferred.
    fn set_buffer(
        &mut self,
        executable: &Executable,
        index: usize,
        buffer: &Buffer,
        is_inferred: bool,
    ) -> Result<()> {
        let signature = executable.signature();
        match signature.accept_stored(executable.client(), index, buffer.into()) {
            Ok(given) => self.set(signature, index, Bound { given, is_inferred }),
            Err(error) if is_inferred => {
                self.leftovers.explain(index, error.to_string());
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Binds the blocks of a tensor of the `stored` shape. The program is compiled for them, so
    /// nothing may replace them.
    fn set_blocks(
        &mut self,
        executable: &Executable,
        index: usize,
        blocks: &Buffer,
        stored: &Shape,
    ) -> Result<()> {
        let signature = executable.signature();
        let given = Given {
            shape: stored.with_element(signature.parameters[index].element_type()),
            input: Input::Device(signature.contents(executable.client(), index, blocks)?),
        };
        self.set(signature, index, Bound { given, is_inferred: false })
    }

    /// Whether any value has another element type than its parameter.
    pub(super) fn needs_conversion(&self, parameters: &[Parameter]) -> bool {
        self.values.iter().zip(parameters).any(|(bound, parameter)| {
            bound.as_ref().is_some_and(|b| b.given.shape.element_type() != parameter.element_type())
        })
    }

    /// Gives the shapes of a launch the element types of the values that are bound.
    pub(super) fn apply_stored_types(&self, shapes: &mut [Shape]) {
        for (shape, bound) in shapes.iter_mut().zip(&self.values) {
            if let Some(Bound { given, .. }) = bound {
                *shape = shape.with_element(given.shape.element_type());
            }
        }
    }

    /// The error for a launch that lacks these arguments.
    pub(super) fn missing(&self, signature: &Signature, indices: &[usize]) -> Error {
        missing(signature, indices, &self.leftovers)
    }
}

fn missing(signature: &Signature, indices: &[usize], leftovers: &Leftovers) -> Error {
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

impl Executable {
    /// Binds each buffer to the arguments that its name fits, so that calls give only the rest.
    /// Buffers that fit none are ignored. The manual's page on tensor files has the rules.
    ///
    /// A `bf16` or `f16` buffer may be for a wider float. It stays as it is, and the first launch
    /// compiles the program for that type, unless [`specialise`](Self::specialise) has.
    ///
    /// Fails, naming the argument, if a shape is wrong or an argument is bound twice.
    pub fn bind<'a>(
        &self,
        buffers: impl IntoIterator<Item = (impl AsRef<str>, &'a Buffer)>,
    ) -> Result<Self> {
        self.bind_listed(None, &Vec::from_iter(buffers))
    }

    /// Like [`bind`](Self::bind), for one argument alone or a part of one, such as `online` or
    /// `state.params`. The buffers' names are paths within that.
    pub fn bind_under<'a>(
        &self,
        subtree: &str,
        buffers: impl IntoIterator<Item = (impl AsRef<str>, &'a Buffer)>,
    ) -> Result<Self> {
        self.bind_listed(Some(subtree), &Vec::from_iter(buffers))
    }

    fn bind_listed(
        &self,
        subtree: Option<&str>,
        buffers: &[(impl AsRef<str>, &Buffer)],
    ) -> Result<Self> {
        let offers = buffers.iter().map(|(key, buffer)| Offer {
            key: key.as_ref(),
            shape: Some(buffer.shape()),
            is_alias: buffer.file_notes().is_alias,
        });
        let listing = Listing { name: None, subtree, offers: offers.collect() };
        let is_final = |index| self.bindings.arguments.is_final(index);
        let (matches, leftovers) = match_keys(self.signature(), &[listing], &is_final)?;
        self.with_arguments(|arguments| {
            arguments.leftovers.extend(leftovers);
            for (index, matched) in matches.iter().enumerate() {
                let (choices, is_inferred) = match matched {
                    Match::Named(choices) => (&choices[..], false),
                    Match::Inferred(choice) => (std::slice::from_ref(choice), true),
                    Match::Ambiguous | Match::None => continue,
                };
                for choice in choices {
                    arguments.set_buffer(self, index, buffers[choice.offer].1, is_inferred)?;
                }
            }
            Ok(())
        })
    }

    /// Binds one argument. A value that is not a buffer is uploaded by every launch. As with
    /// [`bind`](Self::bind), it may be `bf16` or `f16` for a wider float.
    pub fn bind_arg<'k>(
        &self,
        key: impl Into<ArgumentKey<'k>>,
        value: impl Into<Argument>,
    ) -> Result<Self> {
        let signature = self.signature();
        let index = signature.find(key.into())?;
        let given = signature.accept_stored(self.client(), index, value.into())?;
        let bound = Bound { given, is_inferred: false };
        self.with_arguments(|arguments| arguments.set(signature, index, bound))
    }

    /// Reads onto `device` the tensors of `checkpoints` that its arguments take, and no others, and
    /// binds them. An `.npy` file is for the next argument that has no value.
    ///
    /// It runs off the executor. Fails as [`bind`](Self::bind) does, or if a file cannot be read.
    #[track_caller]
    pub fn load<C>(
        &self,
        device: &Device,
        checkpoints: C,
    ) -> impl Future<Output = Result<Self>> + Send + 'static + use<C>
    where
        C: IntoIterator<Item: Into<Checkpoint>>,
    {
        let checkpoints = Vec::from_iter(checkpoints.into_iter().map(Into::into));
        self.clone().load_and_bind(device.clone(), checkpoints, Location::caller())
    }

    async fn load_and_bind(
        self,
        device: Device,
        checkpoints: Vec<Checkpoint>,
        origin: &'static Location<'static>,
    ) -> Result<Self> {
        let this = self.clone();
        let (found, leftovers, blocks) = offload(move || {
            let (found, leftovers) = this.find(&checkpoints)?;
            let blocks = this.choose_blocks(&found)?;
            Ok((found, leftovers, blocks))
        })
        .await?;
        // A tensor that several arguments take is read once.
        let mut loaded = FxHashMap::<_, Buffer>::default();
        let mut buffers = Vec::new();
        for (index, found) in found.into_iter().enumerate() {
            let Some(found) = found else { continue };
            let entry = found.entry.clone();
            let identity = (entry.to_string(), entry.shape()?.element_type(), blocks[index]);
            let buffer = match (loaded.get(&identity), blocks[index]) {
                (Some(buffer), _) => buffer.clone(),
                (None, Some(blocks)) => {
                    device.clone().read_in_blocks(entry, blocks, origin).await?
                }
                (None, None) => device.clone().read_in(entry, origin).await?,
            };
            loaded.insert(identity, buffer.clone());
            buffers.push((index, buffer, found));
        }
        let bound = self.with_arguments(|arguments| {
            arguments.leftovers.extend(leftovers);
            buffers.iter().try_for_each(|(index, buffer, found)| match blocks[*index] {
                Some(_) => arguments.set_blocks(&self, *index, buffer, found.entry.shape()?),
                None => arguments.set_buffer(&self, *index, buffer, found.is_inferred),
            })
        })?;
        if blocks.iter().all(Option::is_none) {
            return Ok(bound);
        }
        let form =
            compilation::with_blocks(self.client().state(), &self.live()?.form, blocks).await?;
        bound.with_form(form, self.traceback().clone())
    }

    /// The tensor of `checkpoints` that each argument takes, as [`load`](Self::load) would choose
    /// them. It is `None` for an argument that is bound or [ignored](crate::Parameter::is_ignored).
    ///
    /// It blocks while it reads the files' headers. Fails if any other argument has no tensor, or
    /// one of the wrong element type. Dimensions are left for the caller to check.
    pub fn find_tensors(&self, checkpoints: &[Checkpoint]) -> Result<Vec<Option<TensorEntry>>> {
        let (found, leftovers) = self.find(checkpoints)?;
        let is_missing = |&index: &usize| {
            found[index].is_none()
                && self.bindings.arguments.get(index).is_none()
                && !self.parameters()[index].is_ignored()
        };
        let absent = Vec::from_iter((0..found.len()).filter(is_missing));
        if !absent.is_empty() {
            return Err(missing(self.signature(), &absent, &leftovers));
        }
        Ok(found.into_iter().map(|found| Some(found?.entry)).collect())
    }

    fn find(&self, checkpoints: &[Checkpoint]) -> Result<(Vec<Option<Found>>, Leftovers)> {
        let is_final = |index| self.bindings.arguments.is_final(index);
        checkpoint::find(self.signature(), checkpoints, &is_final)
    }
}
