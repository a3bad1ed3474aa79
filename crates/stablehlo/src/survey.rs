//! What can be told about a program before importing it: everything unsupported that it uses, and
//! whether inlining would stay within the limits. It takes time linear in the text.

use hlostream_ir::Limits;
use hlostream_ir::error::{Result, err};
use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};

use super::import::{Needs, is_known};
use super::syntax::{Position, ProgramSource, Region, Syntax};
use super::types::Type;

/// How many different unsupported things an error lists.
const MOST_LISTED: usize = 40;

/// So many operands and results cost about as much to import as an op.
const VALUES_PER_OP: usize = 8;

pub(crate) struct Survey {
    functions: FxHashMap<SmolStr, Summary>,
    limits: Limits,
}

/// One function on its own.
#[derive(Default)]
struct Summary {
    extent: InlinedSize,
    calls: Vec<FunctionCall>,
    needs: Needs,
    unsupported: Vec<(Position, SmolStr)>,
    /// These are no fault in themselves, since the application may bind them.
    unknown_targets: Vec<(Position, SmolStr)>,
}

#[derive(Clone, Copy, Default)]
struct InlinedSize {
    ops: usize,
    depth: usize,
}

struct FunctionCall {
    callee: SmolStr,
    position: Position,
    /// How many regions lie around it.
    depth: usize,
}

impl Summary {
    fn add_region(&mut self, region: &Region, position: Position, depth: usize) {
        self.extent.depth = self.extent.depth.max(depth);
        self.extent.ops += 1 + region.returned.len() / VALUES_PER_OP;
        region.parameters.iter().for_each(|parameter| self.add_type(&parameter.declared, position));
        for op in &region.operations {
            self.extent.ops += 1 + op.operands.len() / VALUES_PER_OP;
            op.results.iter().for_each(|result| self.add_type(result, op.position));
            self.add_name(&op.name, op.position);
            self.needs.partitions |=
                op.attributes.get("handle").is_some() && !matches!(&*op.name, "send" | "recv");
            if let Some(callee) = op.callee() {
                self.calls.push(FunctionCall {
                    callee: callee.clone(),
                    position: op.position,
                    depth,
                });
            }
            op.regions.iter().for_each(|inner| self.add_region(inner, op.position, depth + 1));
        }
    }

    fn add_name(&mut self, name: &str, position: Position) {
        match name {
            "sdy.manual_computation" => self.needs.manual = true,
            "partition_id" => self.needs.partitions = true,
            "rng" => self.needs.entropy = true,
            _ if is_known(name) => {}
            _ if name.starts_with('@') => {
                self.unknown_targets.push((position, format_smolstr!("custom call {name}")))
            }
            _ if name.contains('.') => {
                self.unsupported.push((position, format_smolstr!("op {name}")))
            }
            _ => self.unsupported.push((position, format_smolstr!("op stablehlo.{name}"))),
        }
    }

    fn add_type(&mut self, declared: &Type, position: Position) {
        let mut leaves = 0;
        declared.for_each_leaf(&mut |leaf| {
            leaves += 1;
            if let Type::Unsupported(name) = leaf {
                self.unsupported.push((position, format_smolstr!("type {name}")));
            }
        });
        self.extent.ops += leaves / VALUES_PER_OP;
    }
}

/// A walk over the functions that an entry reaches.
struct CallWalk<'s> {
    source: &'s ProgramSource,
    survey: &'s Survey,
    /// With calls inlined; `None` while the function is being walked.
    extents: FxHashMap<&'s str, Option<InlinedSize>>,
    reached: Vec<&'s Summary>,
}

impl<'s> CallWalk<'s> {
    /// The extent of the function that is called at `position`, `depth` deep.
    fn extent(&mut self, name: &'s str, position: Position, depth: usize) -> Result<InlinedSize> {
        let Survey { functions, limits } = self.survey;
        let source = self.source;
        let fail = |error| Err(source.place(position, error));
        let too_deep = || {
            err!(
                LimitExceeded,
                "calls and regions nest deeper than the limit of {}",
                limits.nesting_depth
            )
        };

        let extent = match (self.extents.get(name), functions.get(name)) {
            (_, None) => return fail(err!(InvalidProgram, "no function is called @{name}")),
            (Some(None), _) => {
                return fail(err!(Unsupported, "@{name} is recursive, so it cannot be inlined"));
            }
            (Some(Some(extent)), _) => *extent,
            (None, _) if depth > limits.nesting_depth => return fail(too_deep()),
            (None, Some(summary)) => self.walk(name, summary, depth)?,
        };

        if depth + extent.depth > limits.nesting_depth {
            return fail(too_deep());
        } else if extent.ops > limits.ops {
            return fail(err!(
                LimitExceeded,
                "with its calls inlined, @{name} expands past the limit of {} ops",
                limits.ops
            ));
        }
        Ok(extent)
    }

    fn walk(&mut self, name: &'s str, summary: &'s Summary, depth: usize) -> Result<InlinedSize> {
        self.extents.insert(name, None);
        self.reached.push(summary);
        let mut extent = summary.extent;
        for call in &summary.calls {
            let inner = self.extent(&call.callee, call.position, depth + call.depth + 1)?;
            extent.ops = extent.ops.saturating_add(inner.ops);
            extent.depth = extent.depth.max(call.depth + 1 + inner.depth);
        }
        self.extents.insert(name, Some(extent));
        Ok(extent)
    }
}

impl Survey {
    pub(crate) fn of(syntax: &Syntax, limits: &Limits) -> Self {
        let summaries = syntax.functions.iter().map(|(name, function)| {
            let mut summary = Summary::default();
            function.results.iter().for_each(|result| summary.add_type(result, function.position));
            summary.add_region(&function.body, function.position, 0);
            (name.clone(), summary)
        });
        Self { functions: summaries.collect(), limits: limits.clone() }
    }

    /// Checks all that the function `entry`, which exists, can reach.
    pub(crate) fn check(&self, source: &ProgramSource, entry: &str) -> Result<Needs> {
        let mut reach =
            CallWalk { source, survey: self, extents: FxHashMap::default(), reached: Vec::new() };
        reach.extent(entry, source.syntax.functions[entry].position, 0)?;
        let reached = reach.reached;
        if reached.iter().any(|summary| !summary.unsupported.is_empty()) {
            let uses = reached.iter().flat_map(|s| s.unsupported.iter().chain(&s.unknown_targets));
            return Err(err!(Unsupported, "{}", list(&source.file, uses.collect())));
        }
        let any = |needed: fn(Needs) -> bool| reached.iter().any(|summary| needed(summary.needs));
        Ok(Needs {
            manual: any(|needs| needs.manual),
            partitions: any(|needs| needs.manual || needs.partitions),
            entropy: any(|needs| needs.entropy),
        })
    }
}

/// A line for each different thing, with the place of its first use.
fn list(file: &str, mut uses: Vec<&(Position, SmolStr)>) -> String {
    uses.sort_by_key(|(position, what)| (what, position));
    uses.dedup();
    let mut groups: Vec<_> = uses.chunk_by(|a, b| a.1 == b.1).collect();
    groups.sort_by_key(|group| group[0].0);
    let mut lines = Vec::from_iter(groups.iter().take(MOST_LISTED).map(|group| {
        let (position, what) = group[0];
        let more = match group.len() {
            1 => String::new(),
            count => format!(" (in {count} places)"),
        };
        format!("{file}:{position}: unsupported {what:.80}{more}")
    }));
    if groups.len() > MOST_LISTED {
        lines.push(format!("and {} more", groups.len() - MOST_LISTED));
    }
    lines.join("\n")
}
