//! What must hold for any bytes at all. The fuzz target and a seeded test both check it.

use super::ParsedProgram;
use crate::config::Limits;
use crate::error::Result;
use crate::ir::{Graph, Module, Op, eval};
use crate::tensor::{Literal, Shape};

const SYMBOLIC_SIZE: usize = 3;
const MOST_EVALUATED_ELEMENTS: usize = 512;

/// Panics unless each function is refused, or gives a module that prints as a program and evaluates.
pub fn check_program(bytes: &[u8]) {
    let limits = Limits { ops: 5000, ..Limits::default() };
    let Ok(program) = ParsedProgram::parse(bytes, "input", &limits) else { return };
    for entry in program.source.syntax.functions.keys() {
        if let Ok(module) = import(&program, entry, &limits) {
            check_module(&module);
        }
    }
}

pub(super) fn import(source: &ParsedProgram, entry: &str, limits: &Limits) -> Result<Module> {
    let arguments = source.arguments(entry)?.into_iter().map(|declared| {
        Shape::new(
            declared.element,
            Vec::from_iter(declared.dims.iter().map(|size| size.unwrap_or(SYMBOLIC_SIZE))),
        )
    });
    source.import(entry, &Vec::from_iter(arguments), limits)
}

/// The module that `module`'s own text gives.
pub(super) fn reprinted(module: &Module) -> Module {
    // Lowering may add dimensions, regions and ops.
    let limits = Limits { rank: usize::MAX, nesting_depth: usize::MAX, ..Limits::default() };
    let text = module.to_string();
    ParsedProgram::parse(text.as_bytes(), "printed", &limits)
        .and_then(|source| import(&source, "main", &limits))
        .unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

fn check_module(module: &Module) {
    reprinted(module);
    let graph = &module.graph;
    if is_quick(graph) {
        let fill = |bytes: &mut [u8]| {
            bytes.iter_mut().zip([1, 0, 0].into_iter().cycle()).for_each(|(byte, bit)| *byte = bit);
            Ok(())
        };
        let shapes = graph.shapes(&graph.main().parameters).into_iter();
        let arguments: Result<Vec<_>> = shapes.map(|shape| Literal::build(shape, fill)).collect();
        eval::evaluate(graph, &arguments.expect("they are small"))
            .expect("a verified graph evaluates");
    }
}

fn is_quick(graph: &Graph) -> bool {
    let values = graph.nodes().flat_map(|node| &node.results).chain(&graph.main().parameters);
    values.into_iter().all(|&value| graph.shape(value).element_count() <= MOST_EVALUATED_ELEMENTS)
        && graph.nodes().all(|node| {
            !(node.op.has_effect() || matches!(node.op, Op::While | Op::DeviceIndex))
                && node.op.computations().into_iter().all(is_quick)
        })
}
