//! In files, the tensors of a program of several replicas have a leading axis with one slice for
//! each. With one replica there is no such axis.

use std::fmt::Display;
use std::ops::Range;

use anyhow::{Context, Result};
use hlostream::{Literal, Shape, TensorEntry};

/// The shape of one replica's part of `stored`, unless its leading axis is wrong.
pub fn slice_shape(stored: &Shape, replicas: usize) -> Option<Shape> {
    let leading: &[usize] = if replicas == 1 { &[] } else { &[replicas] };
    Some(Shape::new(stored.element_type(), stored.dims().strip_prefix(leading)?))
}

/// What to say is expected of a file, if each replica expects `slice`.
pub fn describe(slice: impl Display, replicas: usize) -> String {
    match replicas {
        1 => slice.to_string(),
        _ => format!("{slice} for each of {replicas} replicas, along a leading axis"),
    }
}

/// Reads these `ranges` of the part of `stored` that is one of several replicas'.
pub fn read_part(stored: &TensorEntry, replica: usize, ranges: &[Range<usize>]) -> Result<Literal> {
    let with_replica = std::iter::once(replica..replica + 1).chain(ranges.iter().cloned());
    let part = stored.slice(&Vec::from_iter(with_replica))?.read()?;
    Ok(part.reshape(&part.shape().dims()[1..])?)
}

/// Reads all of the part of `stored` that is one replica's.
pub fn read_slice(stored: &TensorEntry, replica: usize, replicas: usize) -> Result<Literal> {
    if replicas == 1 {
        return Ok(stored.read()?);
    }
    let shape = slice_shape(stored.shape()?, replicas).context("no slice for each replica")?;
    read_part(stored, replica, &Vec::from_iter(shape.dims().iter().map(|&size| 0..size)))
}

/// The tensor that holds a slice for each replica.
pub fn stack(slices: &[Literal]) -> Result<Literal> {
    if let [only] = slices {
        return Ok(only.clone());
    }
    let slice = slices.first().context("no replicas")?.shape();
    let shape = Shape::new(slice.element_type(), [&[slices.len()], slice.dims()].concat());
    Ok(Literal::from_bytes(shape, &Vec::from_iter(slices.iter().map(Literal::as_bytes)).concat())?)
}
