//! Plans with faults that the compiler should never make.

use hlostream_ir::error::Result;
use hlostream_ir::lower::combiner;
use hlostream_ir::tensor::{Dims, ElementType, Shape};
use hlostream_ir::{BinaryOp, ConvolutionSpec, Indexing, Op, Window};

use super::{Extents, verify, verify_nest};
use crate::kernel::{Convolution, Kernel};
use crate::nest::{KernelOperand, LoopAxis, Nest, Role, Term, TermKind, Values};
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

/// A plan whose arena has 80 bytes.
fn plan_of(steps: Vec<Step>) -> Plan {
    let shapes = vec![Shape::new(ElementType::F32, [10])];
    Plan {
        last_uses: Vec::new(),
        origins: vec![Default::default(); steps.len()],
        steps,
        arguments: shapes.clone(),
        results: shapes,
        aliases: Vec::new(),
        constants: Vec::new(),
        arena_bytes: 80,
        cost_ns: None,
    }
}

fn verdict(kernel: Kernel) -> Result<()> {
    verify(&plan_of(vec![Step::Kernel(kernel)]), &Target::BARE)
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
fn a_total_may_replace_only_what_its_steps_do_not_read() {
    let element = ElementType::F32;
    // Adds to each element, in place, the sum of a term: 0 is that element, and 1 an argument's.
    let adding_sum_of = |summed| {
        let mut nest = Nest::of_copy(&ten(Base::Arena, 0), &ten(Base::Arena, 40));
        nest.stores[0].access.place.offset_bytes = 0;
        nest.axes.push(LoopAxis { size: 64, role: Role::Reduced });
        let mut argument = nest.stores[0].access.clone();
        argument.place.base = Base::Argument(0);
        let kinds = [
            TermKind::Load(argument),
            TermKind::Reduce(BinaryOp::Add, summed),
            TermKind::Apply(Op::Binary(BinaryOp::Add), [0, 2][..].into()),
        ];
        nest.terms.extend(kinds.map(|kind| Term { element, kind }));
        nest.stores[0].term = 3;
        verify_nest(&nest, Extents::of(&plan_of(Vec::new())), &Target::BARE)
    };
    adding_sum_of(1).unwrap();
    let message = adding_sum_of(0).unwrap_err().to_string();
    assert!(message.contains("uses that for something else"), "{message}");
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

#[test]
fn strands_may_share_only_what_they_read() {
    let verdict = |[from, to]: [View; 2]| {
        let copy = |from, to| Step::Kernel(Kernel::Copy { from, to });
        let first = copy(ten(Base::Arena, 0), ten(Base::Arena, 40));
        let steps = vec![Step::Fork { strands: 2 }, first, Step::Join, copy(from, to), Step::Join];
        verify(&plan_of(steps), &Target::BARE)
    };
    verdict([ten(Base::Arena, 0), ten(Base::Result(0), 0)]).unwrap();
    verdict([ten(Base::Arena, 4), ten(Base::Result(0), 0)]).unwrap_err();
    verdict([ten(Base::Argument(0), 0), ten(Base::Arena, 0)]).unwrap_err();
}
