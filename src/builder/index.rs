//! What goes between NumPy's square brackets.

use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeTo};

use super::Value;

/// A NumPy index, for [`Value::at`], [`Value::set`] and [`Value::add_at`]. It converts from:
///
/// - an integer, which picks a position and removes the axis;
/// - a range (`..`, `1..`, `..-1`, `2..5`), which is cut to fit the axis;
/// - an integer [`Value`], which picks positions at run time;
/// - a tuple or an iterator of these, with an entry for each axis from the first.
///
/// Negative numbers count from the end. Several values broadcast together, and their axes go where
/// NumPy puts them. A position that is out of range at run time is moved to the nearest end.
#[derive(Clone, Debug)]
pub struct Index(pub(super) Vec<Subscript>);

#[derive(Clone, Debug)]
pub(super) enum Subscript {
    Position(isize),
    Slice { start: Option<isize>, end: Option<isize>, step: isize },
    Tensor(Value),
    NewAxis,
    Ellipsis,
}

impl Index {
    /// Python's `start:end:step`. A negative step runs backward.
    pub fn slice(start: Option<isize>, end: Option<isize>, step: isize) -> Self {
        Self(vec![Subscript::Slice { start, end, step }])
    }

    /// Adds an axis of size 1, like `np.newaxis`.
    pub fn new_axis() -> Self {
        Self(vec![Subscript::NewAxis])
    }

    /// All the axes that no other entry takes, like Python's `...`.
    pub fn ellipsis() -> Self {
        Self(vec![Subscript::Ellipsis])
    }

    fn range<T: Copy + TryInto<isize>>(range: impl RangeBounds<T>) -> Self {
        let limit = |bound: Bound<&T>| match bound {
            Bound::Included(&at) | Bound::Excluded(&at) => Some(saturate(at)),
            Bound::Unbounded => None,
        };
        Self::slice(limit(range.start_bound()), limit(range.end_bound()), 1)
    }
}

/// An integer that is too large is as much out of range as the largest that fits.
pub(super) fn saturate(number: impl TryInto<isize>) -> isize {
    number.try_into().unwrap_or(isize::MAX)
}

macro_rules! ranges {
    ($($range:ty),+) => {$(
        impl From<$range> for Index {
            fn from(range: $range) -> Self {
                Self::range(range)
            }
        }
    )+};
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl From<$integer> for Index {
            fn from(position: $integer) -> Self {
                Self(vec![Subscript::Position(saturate(position))])
            }
        }

        ranges!(Range<$integer>, RangeFrom<$integer>, RangeTo<$integer>);
    )+};
}

integers!(i32, isize, usize);

impl From<RangeFull> for Index {
    fn from(_: RangeFull) -> Self {
        Self::slice(None, None, 1)
    }
}

impl From<Value> for Index {
    fn from(positions: Value) -> Self {
        Self(vec![Subscript::Tensor(positions)])
    }
}

impl From<&Value> for Index {
    fn from(positions: &Value) -> Self {
        positions.clone().into()
    }
}

impl<T: Into<Index>> FromIterator<T> for Index {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        Self(entries.into_iter().flat_map(|entry| entry.into().0).collect())
    }
}

macro_rules! tuples {
    ($(($($name:ident $field:tt),+))+) => {$(
        impl<$($name: Into<Index>),+> From<($($name,)+)> for Index {
            fn from(entries: ($($name,)+)) -> Self {
                Self::from_iter::<[Self; _]>([$(entries.$field.into()),+])
            }
        }
    )+};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
