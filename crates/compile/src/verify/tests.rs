//! Plans with faults that the compiler should never make.

use hlostream_ir::error::Result;
use hlostream_ir::lower::combiner;
use hlostream_ir::tensor::{Dims, ElementType, Shape};
use hlostream_ir::{BinaryOp, ConvolutionSpec, Indexing, Op, Window};

use super::verify;
use crate::kernel::{Convolution, Kernel};
use crate::nest::{KernelOperand, Nest, Role, Values};
use crate::plan::{Base, Place, Plan, PlanSlot, Step};
use crate::target::Target;
use crate::view::View;

fn of_nest(nest: Nest) -> Kernel {
    Kernel::nest(nest, "test".into(), 0)
}

/// A copy as a kernel of its own, and as a nest.
fn copies(from: &View, to: &View) -> [Kernel; 2] {
    [Kernel::Copy { from: from.clone(), to: to.clone() }, of_nest(Nest::of_copy(from, to))]
}

fn slot(base: Base, element: ElementType, dims: &[usize]) -> PlanSlot {
    PlanSlot { place: Place { base, offset_bytes: 0 }, shape: Shape::new(element, dims) }
}

#[track_caller]
fn assert_refused(kernel: Kernel, expected: &str) {
    let message = verdict(kernel).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

/// Ten `f32`s at a place.
fn ten(base: Base, offset_bytes: usize) -> View {
    let place = Place { base, offset_bytes };
    (&PlanSlot { place, shape: Shape::new(ElementType::F32, [10]) }).into()
}

/// What the verifier says of a kernel, in a plan whose arena has 80 bytes.
fn verdict(kernel: Kernel) -> Result<()> {
    let shapes = vec![Shape::new(ElementType::F32, [10])];
    verify(
        &Plan {
            steps: vec![Step::Kernel(kernel)],
            origins: vec![Default::default()],
            arguments: shapes.clone(),
            results: shapes,
            aliases: Vec::new(),
            constants: Vec::new(),
            arena_bytes: 80,
            cost_ns: None,
        },
        &Target::BARE,
    )
}

#[test]
fn each_misuse_of_memory_is_an_error() {
    let argument = ten(Base::Argument(0), 0);
    let arena = |offset| ten(Base::Arena, offset);
    for kernel in
        [copies(&argument, &arena(40)), copies(&arena(0), &arena(40))].into_iter().flatten()
    {
        verdict(kernel).unwrap();
    }

    let with_stride = |stride| {
        let mut view = arena(0);
        view.layout.axes[0].stride = stride;
        view
    };
    let misuses = [
        (argument.clone(), arena(44), "are not among its 80"),
        (with_stride(-1), arena(40), "bytes -36 to 4"),
        (argument.clone(), arena(2), "is not aligned"),
        (arena(0), argument.clone(), "is not writable"),
        (ten(Base::Argument(1), 0), arena(0), "has no memory"),
        (arena(0), arena(36), "uses that for something else"),
        (argument, with_stride(0), "twice"),
    ];
    for (from, to, expected) in misuses {
        copies(&from, &to).into_iter().for_each(|kernel| assert_refused(kernel, expected));
    }
}

#[test]
fn a_scatter_whose_windows_may_meet_is_not_parallel() {
    let operand = |element, dims: &[usize]| {
        let slot = slot(Base::Argument(0), element, dims);
        KernelOperand { values: Values::Memory((&slot).into()), shape: slot.shape }
    };
    let indexing = Box::new(Indexing {
        window_axes: [1][..].into(),
        collapsed_axes: Dims::new(),
        ..Indexing::flat(1)
    });
    let op = Op::Scatter { indexing, combine: combiner(BinaryOp::Add, ElementType::F32).unwrap() };
    let operands = [operand(ElementType::I32, &[3]), operand(ElementType::F32, &[3, 2])];
    let nest = Nest::of_op(&op, &operands, &[slot(Base::Arena, ElementType::F32, &[9])]);
    verdict(of_nest(nest.clone())).unwrap();
    for axis in 0..2 {
        let mut nest = nest.clone();
        nest.axes[axis].role = Role::Parallel;
        assert_refused(of_nest(nest), "twice");
    }
}

#[test]
fn a_nest_must_be_legalised() {
    let from = View::from(&slot(Base::Argument(0), ElementType::F8E5M2, &[10]));
    let nest = Nest::of_conversion(&from, &ten(Base::Arena, 0));
    assert_refused(of_nest(nest.clone()), "is no instruction");
    verdict(of_nest(nest.legalised(&Target::BARE).unwrap())).unwrap();
}

#[test]
fn a_convolution_must_have_the_shapes_of_its_op() {
    let giving = |positions: usize| {
        let window = vec![Window::of_size(3)];
        let result = ElementType::F32;
        Kernel::Convolution(Box::new(Convolution {
            spec: ConvolutionSpec { window, feature_groups: 1, highest_precision: false, result },
            input: slot(Base::Argument(0), result, &[1, 10, 1]),
            weights: (&slot(Base::Argument(0), result, &[3, 1, 1])).into(),
            result: slot(Base::Arena, result, &[1, positions, 1]),
        }))
    };
    verdict(giving(8)).unwrap();
    assert_refused(giving(9), "do not fit together");
}
