//! Binding weights to an executable by their names.

use super::argument::Argument;
use super::bound::BoundArgument;
use super::buffer::Buffer;
use super::executable::Executable;
use crate::error::Result;
use crate::runtime::matching::keys::match_keys;
use crate::runtime::matching::listing::{Listing, Match, Offer};
use crate::runtime::program::argument_key::ArgumentKey;

impl Executable {
    /// Binds each buffer to the argument that its name fits, so that calls give only the rest.
    /// Buffers that fit none are ignored. The manual's page on tensor files has the rules.
    ///
    /// A `bf16` or `f16` buffer may be for a wider float. It stays as it is, and the first launch
    /// compiles the program for that type, unless [`specialise`](Self::specialise) has.
    ///
    /// Fails, naming the argument, if a shape is wrong, an argument is bound twice, or one name
    /// fits two arguments.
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
                    let value = buffers[choice.offer].1.into();
                    arguments.set_stored(
                        self.client(),
                        self.signature(),
                        index,
                        value,
                        is_inferred,
                    )?;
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
        let bound = BoundArgument { given, is_inferred: false };
        self.with_arguments(|arguments| arguments.set(signature, index, bound))
    }
}
