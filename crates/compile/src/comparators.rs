//! The comparators of sorts, as legal and verified nests. [`Nest::can_inline`] must hold of them.

use hlostream_ir::Graph;
use hlostream_ir::error::Result;

use crate::nest::Nest;
use crate::target::Target;
use crate::verify::{Extents, verify_nest};

/// Compares `pairs` pairs of elements of some tensors, which have `count` elements each and are the
/// first arguments. The next two arguments hold each pair's `i32` positions, and the first result
/// gets whether the first of the pair is less.
pub fn comparator(less: &Graph, count: usize, pairs: usize, target: &Target) -> Result<Nest> {
    let tensors = element_sizes(less).step_by(2).map(|bytes| bytes * count);
    let arguments = Vec::from_iter(tensors.chain([pairs * size_of::<i32>(); 2]));
    finish(Nest::comparator(less, count, pairs), &arguments, pairs, target)
}

/// Compares one pair. It loads the comparator's parameters from the arguments with their numbers,
/// and has one store.
pub fn scalar_comparator(less: &Graph, target: &Target) -> Result<Nest> {
    finish(Nest::of_body(less), &Vec::from_iter(element_sizes(less)), 1, target)
}

fn element_sizes(less: &Graph) -> impl Iterator<Item = usize> {
    less.main().parameters.iter().map(|&parameter| less.shape(parameter).size_bytes())
}

fn finish(nest: Nest, arguments: &[usize], pairs: usize, target: &Target) -> Result<Nest> {
    let nest = nest.legalised(target)?;
    let verdict = verify_nest(&nest, Extents::Apart { arguments, results: &[pairs] }, target);
    verdict.map(|()| nest).map_err(|error| error.at("a sort's comparator"))
}
