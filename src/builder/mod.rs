//! Writes programs in Rust, with NumPy's operators and broadcasting.
//!
//! A [`Builder`] hands out [`Value`]s, and each operation on them appends to its program. Shapes
//! are inferred at once. The first mistake is kept with the line of Rust that made it, and
//! [`Builder::build`] returns it, so operations need no `?`.
//!
//! ```
//! use hlostream::builder::Builder;
//! use hlostream::{Client, Config, ElementType::F32, Literal};
//!
//! # #[tokio::main] async fn main() -> hlostream::Result<()> {
//! let builder = Builder::new("layer");
//! let x = builder.parameter("x", F32, [1, 2]);
//! let w = builder.constant(Literal::new([2, 2], vec![1.0f32, -1.0, 2.0, -2.0])?);
//! let y = (x.matmul(&w) + 0.5).relu().sum(..);
//! let slope = y.grad(&x);
//! let program = builder.build(&[y, slope])?;
//!
//! let layer = Client::new(Config::default())?.compile(program).await?;
//! let outputs = layer.call().arg("x", Literal::new([1, 2], vec![3.0f32, 4.0])?).await?;
//! assert_eq!(outputs[0].download().await?.scalar::<f32>()?, 11.5);
//! assert_eq!(outputs[1].download().await?.as_slice::<f32>()?, [1.0, 2.0]);
//! # Ok(()) }
//! ```

mod axes;
mod cleaner;
mod collective;
mod control;
mod convolution;
mod draft;
mod dynamic;
mod effects;
mod elementwise;
mod grad;
mod index;
mod indexing;
mod layout;
mod operand;
mod primitive;
mod product;
mod program;
mod random;
mod reduction;
mod rules;
mod tables;
mod tree;
mod value;

pub use axes::Axes;
pub use cleaner::{Cleaner, Phase, PhaseGuard, Release};
pub use draft::Builder;
pub use dynamic::Dynamic;
pub use index::Index;
pub use operand::Operand;
pub use primitive::Primitive;
pub use program::BuiltProgram;
pub use tables::{Attribute, Method};
pub use tree::Tree;
pub use value::{Value, ValueType};
