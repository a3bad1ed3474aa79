//! How a tensor is shared out among a program's partitions.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::cutout::Cutout;
use super::{Dims, Literal};
use crate::error::{Result, ensure, err};

/// Which part of an argument or result each device holds, in a program that
/// keeps its shards.
///
/// The shards have one shape, and together they cover the tensor. Several devices may hold the same
/// one. A tensor that is not [split](Self::is_split) is whole on each.
#[derive(Clone, PartialEq, Eq)]
pub struct ShardLayout(Arc<Tiling>);

#[derive(PartialEq, Eq)]
struct Tiling {
    dims: Dims,
    shard_dims: Dims,
    /// Where each partition's shard begins. A tensor that is not split has one entry for all.
    starts: Vec<Dims>,
}

impl ShardLayout {
    #[doc(hidden)]
    pub fn whole(dims: &[usize]) -> Self {
        let starts = vec![Dims::from_elem(0, dims.len())];
        Self(Arc::new(Tiling { dims: dims.into(), shard_dims: dims.into(), starts }))
    }

    /// The layout whose shards begin at `starts`, if they are smaller than the tensor and tile it.
    #[doc(hidden)]
    pub fn split(dims: &[usize], shard_dims: &[usize], starts: Vec<Dims>) -> Option<Self> {
        if dims == shard_dims || shard_dims.contains(&0) {
            return None;
        }
        let is_on_grid = |place: &[usize]| {
            place.iter().zip(shard_dims).all(|(place, &size)| place.is_multiple_of(size))
        };
        let tiles: usize = dims.iter().zip(shard_dims).map(|(whole, part)| whole / part).product();
        let covers = FxHashSet::from_iter(&starts).len() == tiles;
        (covers && is_on_grid(dims) && starts.iter().all(|start| is_on_grid(start))).then(|| {
            Self(Arc::new(Tiling { dims: dims.into(), shard_dims: shard_dims.into(), starts }))
        })
    }

    /// The like layout of a tensor of `dims`, given pairs of equal axes: one of this tensor, and
    /// one of that. There is none unless every axis that is split has a pair.
    #[doc(hidden)]
    pub fn moved(&self, dims: &[usize], axes: &[(usize, usize)]) -> Option<Self> {
        let mut shard_dims = Dims::from(dims);
        let mut starts = vec![Dims::from_elem(0, dims.len()); self.0.starts.len()];
        for (axis, &shard_size) in self.shard_dims().iter().enumerate() {
            if shard_size == self.dims()[axis] {
                continue;
            }
            let &(_, other) = axes.iter().find(|&&(own, _)| own == axis)?;
            shard_dims[other] = shard_size;
            for (new, old) in starts.iter_mut().zip(&self.0.starts) {
                new[other] = old[axis];
            }
        }
        Self::split(dims, &shard_dims, starts)
    }

    /// The dimensions of the whole tensor.
    pub fn dims(&self) -> &[usize] {
        &self.0.dims
    }

    /// The dimensions of what each device holds.
    pub fn shard_dims(&self) -> &[usize] {
        &self.0.shard_dims
    }

    /// Whether a device holds less than the whole.
    pub fn is_split(&self) -> bool {
        self.dims() != self.shard_dims()
    }

    /// The indices, in each dimension, that a partition holds. A
    /// device's place among the program's devices gives the same.
    pub fn ranges(&self, partition: usize) -> Vec<Range<usize>> {
        let starts = &self.0.starts[partition % self.0.starts.len()];
        starts.iter().zip(self.shard_dims()).map(|(&start, size)| start..start + size).collect()
    }

    /// The whole tensor, from the shard of each partition in order. If it is not split, the first
    /// is enough. It takes the time of a copy.
    ///
    /// Fails if the shards are too few or too many, or are not all of this layout's shape.
    pub fn assemble(&self, shards: &[Literal]) -> Result<Literal> {
        let first = shards.first().ok_or_else(|| err!(InvalidArgument, "there are no shards"))?;
        let wanted = first.shape().with_dims(self.shard_dims());
        for (partition, shard) in shards.iter().enumerate() {
            let found = shard.shape();
            ensure!(
                *found == wanted,
                InvalidArgument,
                "shard {partition}: expected {wanted}, found {found}"
            );
        }
        if !self.is_split() {
            return Ok(first.clone());
        }

        let partitions = self.0.starts.len();
        let count = shards.len();
        ensure!(
            count == partitions,
            InvalidArgument,
            "expected {partitions} shards, found {count}"
        );
        Literal::build(wanted.with_dims(self.dims()), |whole| {
            for (partition, shard) in shards.iter().enumerate() {
                let cutout = self.cutout(partition, shard);
                for (run, bytes) in cutout.runs().zip(shard.as_bytes().chunks(cutout.run_bytes())) {
                    whole[run].copy_from_slice(bytes);
                }
            }
            Ok(())
        })
    }

    /// Copies a partition's shard out of a tensor that is split.
    #[doc(hidden)]
    pub fn copy_shard(&self, whole: &Literal, partition: usize, into: &mut [u8]) {
        let cutout = self.cutout(partition, whole);
        let whole = whole.as_bytes();
        for (run, bytes) in cutout.runs().zip(into.chunks_mut(cutout.run_bytes())) {
            bytes.copy_from_slice(&whole[run]);
        }
    }

    /// Where a partition's shard lies in a whole tensor with the element type of `like`.
    fn cutout(&self, partition: usize, like: &Literal) -> Cutout {
        let element_bytes = like.shape().element_type().size_bytes();
        Cutout::new(self.dims(), &self.ranges(partition), element_bytes)
    }
}

impl fmt::Debug for ShardLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShardLayout({:?} of {:?})", self.shard_dims(), self.dims())
    }
}
