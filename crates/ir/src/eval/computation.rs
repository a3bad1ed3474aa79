//! A computation, prepared to be called once per element.

use super::{Scalar, arithmetic, evaluate};
use crate::error::Result;
use crate::tensor::ElementType;
use crate::{Graph, Node, Op, interrupt};

const CALLS_PER_CHECKPOINT: u32 = 256;

/// A function of scalars with one register for each of its values.
pub(super) struct ScalarProgram<'a> {
    graph: &'a Graph,
    registers: Vec<Scalar>,
    /// `None` if the function does more than scalar arithmetic, and has to be interpreted.
    steps: Option<Vec<ScalarStep<'a>>>,
    calls: u32,
}

struct ScalarStep<'a> {
    op: &'a Op,
    operands: [usize; 3],
    operand_element: ElementType,
    result: usize,
    result_element: ElementType,
}

impl<'a> ScalarProgram<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        let mut registers = vec![Scalar::Int(0); graph.value_count()];
        let mut steps = Vec::new();
        for node in graph.main().nodes.iter().map(|&id| graph.node(id)) {
            match &node.op {
                Op::Constant(value) if value.shape().rank() == 0 => {
                    let value = Scalar::load(value.shape().element_type(), value.as_bytes(), 0);
                    registers[node.results[0].index()] = value;
                }
                op if op.is_elementwise() => steps.push(ScalarStep::new(graph, node)),
                _ => return Self { graph, registers, steps: None, calls: 0 },
            }
        }
        Self { graph, registers, steps: Some(steps), calls: 0 }
    }

    #[inline]
    pub(super) fn set(&mut self, parameter: usize, value: Scalar) {
        self.registers[self.graph.main().parameters[parameter].index()] = value;
    }

    /// A result of the last call. Setting a parameter may change it.
    #[inline]
    pub(super) fn result(&self, position: usize) -> Scalar {
        self.registers[self.graph.main().results[position].index()]
    }

    pub(super) fn call(&mut self) -> Result<()> {
        let Some(steps) = &self.steps else { return self.interpret() };
        self.calls = self.calls.wrapping_add(1);
        if self.calls.is_multiple_of(CALLS_PER_CHECKPOINT) {
            interrupt::checkpoint()?;
        }
        for step in steps {
            let [a, b, c] = step.operands;
            let arguments = [self.registers[a], self.registers[b], self.registers[c]];
            self.registers[step.result] =
                arithmetic::compute(step.op, step.operand_element, &arguments)
                    .round(step.result_element);
        }
        Ok(())
    }

    /// Calls a function of two parameters and one result.
    pub(super) fn of(&mut self, a: Scalar, b: Scalar) -> Result<Scalar> {
        self.set(0, a);
        self.set(1, b);
        self.call().map(|()| self.result(0))
    }

    fn interpret(&mut self) -> Result<()> {
        let main = self.graph.main();
        let element = |value| self.graph.shape(value).element_type();
        let arguments: Vec<_> = main
            .parameters
            .iter()
            .map(|&v| self.registers[v.index()].to_literal(element(v)))
            .collect();
        for (&value, literal) in main.results.iter().zip(evaluate(self.graph, &arguments)?) {
            self.registers[value.index()] = Scalar::load(element(value), literal.as_bytes(), 0);
        }
        Ok(())
    }
}

impl<'a> ScalarStep<'a> {
    fn new(graph: &Graph, node: &'a Node) -> Self {
        let last = node.operands[node.operands.len() - 1];
        Self {
            op: &node.op,
            operands: std::array::from_fn(|i| node.operands.get(i).unwrap_or(&last).index()),
            operand_element: graph.shape(last).element_type(),
            result: node.results[0].index(),
            result_element: graph.shape(node.results[0]).element_type(),
        }
    }
}
