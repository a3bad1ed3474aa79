//! The builder, its gradients and primitives, and the loop sink, through the public API.
//!
//! `HLOSTREAM_TEST_BACKEND` chooses the back end, and is `cpu` by default.

mod control;
mod convolution;
mod effects;
mod gradients;
mod indexing;
mod mistakes;
mod operations;
mod primitives;
mod random;
mod sink;
mod support;
mod tables;
