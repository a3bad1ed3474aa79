//! Element types, shapes, host tensors and the files that hold them.

mod blocks;
mod cutout;
mod element;
mod files;
mod literal;
pub(crate) mod path;
mod shape;
mod shards;
mod shared;

pub use blocks::Quantisation;
pub(crate) use blocks::{
    BLOCK, Blocks, GROUP_BYTES, Orientation, SCALES_BYTES, greatest_size, nearest, reciprocal,
};
pub use element::{Element, ElementType};
pub use files::{TensorEntry, TensorFile};
pub(crate) use files::{argument_keys, can_narrow};
pub use literal::Literal;
pub use shape::Shape;
pub(crate) use shape::{Dims, row_major_strides};
pub use shards::ShardLayout;
