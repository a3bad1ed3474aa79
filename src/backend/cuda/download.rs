//! Brings a step's operands to the host, for the few ops that the device does not do.

use crate::backend::Run;
use crate::compile::kernel::{Looped, Operand, Values};
use crate::compile::plan::{Place, Slot};
use crate::compile::view::{Layout, View};
use crate::error::Result;
use crate::ir::Op;
use crate::ir::eval::{self, Scalar};
use crate::tensor::{ElementType, Literal, Shape};

pub(super) fn download(run: &mut dyn Run, slot: &Slot) -> Result<Literal> {
    Literal::build(slot.shape.clone(), |into| run.read(slot.place, into))
}

/// All the operands of a nest's op, as dense tensors.
pub(super) fn download_operands(run: &mut dyn Run, looped: &Looped) -> Result<Vec<Literal>> {
    let updated = looped.updated().iter().map(|slot| download(run, slot));
    let mut operands = updated.collect::<Result<Vec<_>>>()?;
    for Operand { shape, values } in &looped.operands {
        let stored = match values {
            Values::Memory(view) => download_view(run, view)?,
            Values::Scalar(scalar) => {
                pick(scalar, &Layout::dense(&[]).broadcast(shape.dims(), &[]))?
            }
            Values::Positions(layout) => positions(layout)?,
        };
        if stored.shape() == shape {
            operands.push(stored);
        } else {
            let convert = Op::Convert(shape.element_type());
            operands.extend(eval::apply(&convert, &[stored], std::slice::from_ref(shape))?);
        }
    }
    Ok(operands)
}

fn download_view(run: &mut dyn Run, view: &View) -> Result<Literal> {
    let mut start = view.layout.start;
    for shift in &view.shifts {
        let index =
            download(run, &Slot { place: shift.index, shape: Shape::scalar(shift.element) })?;
        let index = match Scalar::load(shift.element, index.as_bytes(), 0).int() {
            ..0 if shift.element.is_signed() => 0,
            index => (index as u64).min(shift.most as u64),
        };
        start += index as isize * shift.stride;
    }
    let reaches = view.layout.axes.iter().map(|axis| axis.stride * (axis.size as isize - 1));
    let first = start + reaches.clone().filter(|&reach| reach < 0).sum::<isize>();
    let count = 1 + reaches.map(isize::unsigned_abs).sum::<usize>();
    let offset_bytes = view.place.offset_bytes + first as usize * view.element.size_bytes();
    let place = Place { offset_bytes, ..view.place };
    let spanned = download(run, &Slot { place, shape: Shape::new(view.element, [count]) })?;
    pick(&spanned, &Layout { start: start - first, axes: view.layout.axes.clone() })
}

/// The elements at a layout's positions.
fn pick(from: &Literal, layout: &Layout) -> Result<Literal> {
    let element = from.shape().element_type();
    let size = element.size_bytes();
    Literal::build(Shape::new(element, layout.dims()), |into| {
        for (index, bytes) in into.chunks_mut(size).enumerate() {
            bytes.copy_from_slice(
                &from.as_bytes()[layout.position(index) as usize * size..][..size],
            );
        }
        Ok(())
    })
}

fn positions(layout: &Layout) -> Result<Literal> {
    Literal::build(Shape::new(ElementType::I64, layout.dims()), |into| {
        for index in 0..layout.count() {
            Scalar::Int(layout.position(index) as i64).store(ElementType::I64, into, index);
        }
        Ok(())
    })
}
