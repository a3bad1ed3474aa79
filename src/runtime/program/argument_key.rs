//! How a caller names an argument.

/// Says which argument a value is for. It converts from `usize` and `&str`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentKey<'a> {
    /// Its position, not counting tokens.
    Index(usize),
    /// Its recorded name, that name's parts joined with dots (the first may be left out), `argN`, or
    /// the name of the result that [updates](crate::Executable::updated_arguments) it.
    Name(&'a str),
}

impl From<usize> for ArgumentKey<'_> {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl<'a> From<&'a str> for ArgumentKey<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}
