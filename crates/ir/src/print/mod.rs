//! Prints a module as StableHLO text, with ops in the generic form.
//!
//! The text parses again to the same graph. A value is named by its id and by how many
//! computations lie around it. Each block chains its own effects with tokens.

mod attributes;
mod devices;
mod lapack;
mod text;

use std::fmt::{self, Write};

pub(super) use text::brief;
use text::{Quoted, join};

use super::{Block, Callee, Graph, HostTarget, Linalg, Module, Node, Op, UnaryOp, ValueId};
use crate::tensor::Literal;

const TOKEN: &str = "!stablehlo.token";

impl fmt::Display for Module {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer {
            out,
            module: self,
            graph: &self.graph,
            level: 0,
            indent: 0,
            temporaries: 0,
            token: None,
        }
        .module()
    }
}

struct Printer<'a> {
    out: &'a mut dyn Write,
    module: &'a Module,
    /// The module's graph, or the computation that is `level` deep in it.
    graph: &'a Graph,
    level: usize,
    indent: usize,
    temporaries: usize,
    /// The token of the last effect in this block.
    token: Option<Typed>,
}

/// A value's name and type.
#[derive(Clone)]
struct Typed(String, String);

fn names(values: &[Typed]) -> String {
    join(values.iter().map(|value| &value.0))
}

fn types(values: &[Typed]) -> String {
    join(values.iter().map(|value| &value.1))
}

impl<'a> Printer<'a> {
    fn module(&mut self) -> fmt::Result {
        let Module { name, replicas, partitions, .. } = self.module;
        let main = self.graph.main();
        let parameters = join((0..main.parameters.len()).map(|index| self.argument(index)));
        let results = types(&self.values(&main.results));
        writeln!(
            self.out,
            "module @{} attributes {{mhlo.num_partitions = {partitions} : i32, \
             mhlo.num_replicas = {replicas} : i32}} {{\n  \
             func.func public @main({parameters}) -> ({results}) {{",
            Quoted(name)
        )?;
        self.indent = 1;
        self.body(main, "func.return")?;
        self.out.write_str("  }\n}\n")
    }

    fn argument(&self, index: usize) -> String {
        let main = self.graph.main();
        let Typed(name, shape) = self.value(main.parameters[index]);
        let donation = match self.module.aliases.iter().find(|(parameter, _)| *parameter == index) {
            Some(&(_, result)) if self.value(main.results[result]).1 == shape => {
                format!(" {{tf.aliasing_output = {result} : i32}}")
            }
            Some(_) => " {jax.buffer_donor = true}".to_owned(),
            None => String::new(),
        };
        let label = self.module.parameter_names.get(index).and_then(Option::as_deref);
        let location = label.map_or_else(String::new, |label| format!(" loc({})", Quoted(label)));
        format!("{name}: {shape}{donation}{location}")
    }

    fn value(&self, value: ValueId) -> Typed {
        let name = match self.level {
            0 => format!("%{}", value.index()),
            level => format!("%c{level}_{}", value.index()),
        };
        Typed(name, self.graph.shape(value).to_string())
    }

    fn values(&self, values: &[ValueId]) -> Vec<Typed> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    /// A value that the text needs and the graph does not have.
    fn temporary(&mut self, of_type: impl ToString) -> Typed {
        self.temporaries += 1;
        Typed(format!("%t{}", self.temporaries), of_type.to_string())
    }

    fn start_line(&mut self) -> fmt::Result {
        write!(self.out, "{:1$}", "", 2 * self.indent)
    }

    fn body(&mut self, block: &Block, terminator: &str) -> fmt::Result {
        let outer_token = self.token.take();
        self.indent += 1;
        block.nodes.iter().try_for_each(|&id| self.node(self.graph.node(id)))?;
        self.line(terminator, &self.values(&block.results), "", &[])?;
        self.indent -= 1;
        self.token = outer_token;
        Ok(())
    }

    fn region(&mut self, block: &Block) -> fmt::Result {
        self.out.write_str("{\n")?;
        if !block.parameters.is_empty() {
            let parameters = self.values(&block.parameters).into_iter();
            self.start_line()?;
            writeln!(
                self.out,
                "^bb0({}):",
                join(parameters.map(|Typed(name, shape)| format!("{name}: {shape}")))
            )?;
        }
        self.body(block, "stablehlo.return")?;
        self.start_line()?;
        self.out.write_str("}")
    }

    fn regions(&mut self, node: &'a Node) -> fmt::Result {
        let graph = self.graph;
        let level = self.level;
        let blocks = node.blocks.iter().map(|block| (graph, block, level));
        let computations =
            node.op.computations().into_iter().map(|body| (body, body.main(), level + 1));
        let mut separator = " (";
        for (owner, block, level) in blocks.chain(computations) {
            self.out.write_str(std::mem::replace(&mut separator, ", "))?;
            self.graph = owner;
            self.level = level;
            self.region(block)?;
        }
        self.graph = graph;
        self.level = level;
        if separator == ", " { self.out.write_str(")") } else { Ok(()) }
    }

    fn head(&mut self, name: &str, operands: &[Typed], results: &[Typed]) -> fmt::Result {
        self.start_line()?;
        let assignment = if results.is_empty() { "" } else { " = " };
        write!(self.out, "{}{assignment}\"{name}\"({})", names(results), names(operands))
    }

    fn tail(&mut self, operands: &[Typed], attributes: &str, results: &[Typed]) -> fmt::Result {
        if !attributes.is_empty() {
            write!(self.out, " {{{attributes}}}")?;
        }
        writeln!(self.out, " : ({}) -> ({})", types(operands), types(results))
    }

    /// An op without regions.
    fn line(
        &mut self,
        name: &str,
        operands: &[Typed],
        attributes: &str,
        results: &[Typed],
    ) -> fmt::Result {
        self.head(name, operands, results)?;
        self.tail(operands, attributes, results)
    }

    fn node(&mut self, node: &'a Node) -> fmt::Result {
        let operands = self.values(&node.operands);
        let results = self.values(&node.results);
        let attributes = match &node.op {
            Op::Outfeed { .. }
            | Op::Infeed { .. }
            | Op::HostCall {
                target: Callee { name: HostTarget::Send(_) | HostTarget::Recv(_), .. },
                ..
            } => {
                return self.ordered(&node.op, operands, results);
            }
            Op::Fail { .. } => return self.fail(&node.op, operands),
            Op::Seed => return self.seed(&results),
            Op::DeviceIndex => return self.device_index(&results),
            Op::CollectivePermute { sources } => return self.permute(sources, &operands, &results),
            Op::Collective { kind, groups } => self.collective_attributes(kind, groups),
            Op::Linalg(Linalg::Cholesky { .. } | Linalg::TriangularSolve { .. }) => {
                attributes::of(&node.op)
            }
            Op::Linalg(op) => return self.lapack(*op, node),
            op => attributes::of(op),
        };
        self.head(&full_name(&node.op), &operands, &results)?;
        self.regions(node)?;
        self.tail(&operands, &attributes, &results)
    }

    fn constant(&mut self, literal: Literal) -> Result<Typed, fmt::Error> {
        let value = self.temporary(literal.shape().to_string());
        let attributes = attributes::of(&Op::Constant(literal));
        self.line("stablehlo.constant", &[], &attributes, std::slice::from_ref(&value))?;
        Ok(value)
    }

    /// As a requirement that never holds.
    fn fail(&mut self, op: &Op, mut operands: Vec<Typed>) -> fmt::Result {
        operands.insert(0, self.constant(false.into())?);
        self.line(&full_name(op), &operands, &attributes::of(op), &[])
    }

    fn seed(&mut self, results: &[Typed]) -> fmt::Result {
        let no_dims = Literal::new([0], Vec::<i64>::new()).map_err(|_| fmt::Error)?;
        let operands =
            [self.constant(0u64.into())?, self.constant(u64::MAX.into())?, self.constant(no_dims)?];
        let attributes = "rng_distribution = #stablehlo<rng_distribution UNIFORM>";
        self.line("stablehlo.rng", &operands, attributes, results)
    }

    /// An op that takes a token and gives the next.
    fn ordered(
        &mut self,
        op: &Op,
        mut operands: Vec<Typed>,
        mut results: Vec<Typed>,
    ) -> fmt::Result {
        let next = self.temporary(TOKEN);
        results.push(next.clone());
        operands.push(match self.token.replace(next) {
            Some(token) => token,
            None => {
                let first = self.temporary(TOKEN);
                self.line("stablehlo.after_all", &[], "", std::slice::from_ref(&first))?;
                first
            }
        });
        self.line(&full_name(op), &operands, &attributes::of(op), &results)
    }
}

fn full_name(op: &Op) -> String {
    let is_chlo =
        matches!(op, Op::Special(_) | Op::TopK { .. } | Op::Unary(UnaryOp::Erf | UnaryOp::Erfc));
    format!("{}.{}", if is_chlo { "chlo" } else { "stablehlo" }, op.name())
}
