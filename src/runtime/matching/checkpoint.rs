//! Tensor files as the source of a program's arguments.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::keys::match_keys;
use super::leftovers::Leftovers;
use super::listing::{Choice, Listing, Match, Offer};
use crate::error::{Error, Result, ensure, err};
use crate::runtime::program::signature::{DROPPED_ARGUMENTS, Provision, Signature};
use crate::tensor::{Quantisation, TensorEntry, TensorFile, can_narrow};

/// A [tensor file](TensorFile), and how its keys bind to a program's arguments. Nothing is read
/// until [`Executable::load`](crate::Executable::load) or
/// [`find_tensors`](crate::Executable::find_tensors) uses it.
///
/// ```
/// # use hlostream::*;
/// # async fn example(model: Executable, device: Device) -> Result<()> {
/// let online = Checkpoint::new("latest.safetensors").under("online");
/// let target = Checkpoint::new("older.safetensors")
///     .under("target")
///     .rename(|key| key.replace("gamma", "scale"));
/// let model = model.load(&device, [online, target]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Checkpoint {
    path: PathBuf,
    subtree: Option<String>,
    renamings: Vec<KeyRenaming>,
    allows_narrowing: bool,
    quantisation: Option<Quantisation>,
}

type KeyRenaming = Arc<dyn Fn(&str) -> String + Send + Sync>;

impl Checkpoint {
    /// The file or folder at `path`.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_owned();
        Self {
            path,
            subtree: None,
            renamings: Vec::new(),
            allows_narrowing: false,
            quantisation: None,
        }
    }

    /// Binds it to one argument alone, or to a part of one such as `state.params`. Its keys are
    /// then paths within that.
    pub fn under(self, subtree: &str) -> Self {
        Self { subtree: Some(subtree.to_owned()), ..self }
    }

    /// Binds each tensor by the key that `rename` makes of its own, after any earlier renaming.
    pub fn rename(mut self, rename: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.renamings.push(Arc::new(rename));
        self
    }

    /// Lets a tensor bind to an argument whose type holds less. Floats are rounded to the nearest,
    /// and a value that is out of the type's range is an error.
    pub fn allow_narrowing(self) -> Self {
        Self { allows_narrowing: true, ..self }
    }

    /// Has [`Executable::load`](crate::Executable::load) hold its weights in blocks of small
    /// integers, which makes results approximate. That is done for the large tensors that the program
    /// uses only in matrix products and look-ups of rows.
    /// [`Executable::quantisations`](crate::Executable::quantisations) tells which.
    pub fn quantise(self, quantisation: Quantisation) -> Self {
        Self { quantisation: Some(quantisation), ..self }
    }

    fn open(&self) -> Result<OpenCheckpoint<'_>> {
        let file = TensorFile::open(&self.path)?;
        let stored = file.entries().iter().map(|entry| (entry.name(), entry, false));
        let aliases = file.aliases().map(|(alias, entry)| (alias, entry, true));
        let tensors = stored.chain(aliases).map(|(key, entry, is_alias)| {
            let renamings = self.renamings.iter().filter(|_| !key.is_empty());
            let key = renamings.fold(key.to_owned(), |key, rename| rename(&key));
            KeyedTensor { key, entry: entry.clone(), is_alias }
        });
        Ok(OpenCheckpoint { options: self, tensors: tensors.collect() })
    }
}

impl<P: AsRef<Path>> From<P> for Checkpoint {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpoint").field(&self.path).field(&self.subtree).finish()
    }
}

struct OpenCheckpoint<'c> {
    options: &'c Checkpoint,
    tensors: Vec<KeyedTensor>,
}

struct KeyedTensor {
    key: String,
    entry: TensorEntry,
    is_alias: bool,
}

impl OpenCheckpoint<'_> {
    fn listing(&self) -> Listing<'_> {
        let offers = self.tensors.iter().map(|tensor| Offer {
            key: &tensor.key,
            shape: tensor.entry.stored_shape(),
            is_alias: tensor.is_alias,
        });
        Listing {
            name: Some(self.options.path.display().to_string()),
            subtree: self.options.subtree.as_deref(),
            offers: offers.collect(),
        }
    }

    /// Whether it is an `.npy` file that is for whichever argument is next.
    fn is_positional(&self) -> bool {
        let is_unnamed = matches!(&self.tensors[..], [only] if only.entry.name().is_empty());
        is_unnamed && self.options.subtree.is_none()
    }

    /// A tensor, in the type in which it will be read for argument `index`.
    fn typed(&self, offer: usize, signature: &Signature, index: usize) -> Result<TensorEntry> {
        let parameter = &signature.parameters[index];
        let wanted = parameter.element_type();
        let entry = self.tensors[offer].entry.with_default_element_type(wanted);
        let shape = entry.shape().map_err(|error| error.at(signature.label(index)))?;
        let stored = shape.element_type();
        if stored == wanted || stored.widens_to(wanted) {
            return Ok(entry);
        }
        let is_narrowable = can_narrow(stored, wanted);
        ensure!(
            is_narrowable && self.options.allows_narrowing,
            InvalidArgument,
            "{}: expected {parameter}, found {shape} in {entry}{}",
            signature.label(index),
            if is_narrowable { "; to convert it, allow narrowing (--narrow)" } else { "" }
        );
        Ok(entry.narrowed_to(wanted))
    }
}

/// The tensor that an argument takes.
#[derive(Clone)]
pub(crate) struct FoundTensor {
    pub entry: TensorEntry,
    pub is_inferred: bool,
    pub quantisation: Option<Quantisation>,
}

/// Reads the headers of `checkpoints`, and finds a tensor for each argument that has one.
pub(crate) fn find_in_checkpoints(
    signature: &Signature,
    checkpoints: &[Checkpoint],
    is_bound: &dyn Fn(usize) -> bool,
) -> Result<(Vec<Option<FoundTensor>>, Leftovers)> {
    let open = checkpoints.iter().map(Checkpoint::open).collect::<Result<Vec<_>>>()?;
    let listings = Vec::from_iter(open.iter().map(OpenCheckpoint::listing));
    let describe = |choice: Choice| listings[choice.listing].describe(choice.offer);
    let (mut matches, mut leftovers) = match_keys(signature, &listings, is_bound)?;

    let positional = (0..open.len()).filter(|&listing| open[listing].is_positional());
    let positional = Vec::from_iter(positional.map(|listing| Choice { listing, offer: 0 }));
    let places = signature.places_in_order(positional.len(), |index| match &matches[index] {
        Match::Named(_) => Provision::Given,
        _ if is_bound(index) => Provision::Given,
        Match::Inferred(_) => Provision::Inferred,
        Match::Ambiguous | Match::None => Provision::Missing,
    });
    if let Some(&surplus) = positional.get(places.len()) {
        return Err(err!(
            InvalidArgument,
            "no argument is left for {}: the program takes {}\n  {DROPPED_ARGUMENTS}",
            describe(surplus),
            signature.parameters.len()
        ));
    }
    for (index, &choice) in places.into_iter().zip(&positional) {
        matches[index] = Match::Named([choice].into());
    }

    let mut found = vec![None; matches.len()];
    for (index, matched) in matches.iter().enumerate() {
        let typed = |choice: &Choice| {
            let checkpoint = &open[choice.listing];
            Ok::<_, Error>(FoundTensor {
                entry: checkpoint.typed(choice.offer, signature, index)?,
                is_inferred: matches!(matched, Match::Inferred(_)),
                quantisation: checkpoint.options.quantisation,
            })
        };
        match matched {
            _ if signature.parameters[index].is_ignored() => {}
            Match::Named(choices) => {
                if let [first, second, ..] = choices[..] {
                    return Err(err!(
                        InvalidArgument,
                        "{} is given twice: as {}, and as {}",
                        signature.label(index),
                        describe(first),
                        describe(second)
                    ));
                }
                found[index] = choices.first().map(typed).transpose()?;
            }
            Match::Inferred(choice) => match typed(choice) {
                Ok(tensor) => found[index] = Some(tensor),
                Err(error) => leftovers.explain(index, error.to_string()),
            },
            Match::Ambiguous | Match::None => {}
        }
    }
    Ok((found, leftovers))
}
