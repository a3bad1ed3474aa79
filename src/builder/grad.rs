//! Reverse-mode differentiation: which ops lie between a result and its inputs, and in what order
//! their [rules](super::rules) apply.
//!
//! A derivative is made of ordinary operations, so it can be differentiated again.

use rustc_hash::{FxHashMap, FxHashSet};

use super::draft::{ProgramDraft, Slope};
use super::rules::Backward;
use super::tree::{refill, tensors};
use super::{Tree, Value};
use crate::error::{Result, ensure, err};
use crate::ir::{Node, Op, ValueId, ValueIds};

/// An op that a gradient may flow through.
enum Link {
    Op(Box<Node>),
    Slope { input: ValueId, output: ValueId, slope: fn(&Value) -> Value },
}

/// What depends on the inputs.
struct Tape {
    /// In program order.
    links: Vec<Link>,
    varying: FxHashSet<ValueId>,
}

/// Differentiation.
impl Value {
    /// The gradient of this floating-point scalar with respect to each tensor of `inputs`, which
    /// may be any floating-point values that were made before it.
    ///
    /// It is a mistake if the gradient would pass through an op without a rule: a loop, a branch, a
    /// collective, a call to the host, or anything on complex numbers. A loop's body can take
    /// gradients of its own, and a gradient can go into a collective.
    ///
    /// ```
    /// # use hlostream::{ElementType::F32, builder::Builder};
    /// let builder = Builder::new("descend");
    /// let weights = [builder.parameter("w", F32, [3]), builder.parameter("b", F32, [])];
    /// let [w, b] = &weights;
    /// let [dw, db] = (w.sum(..) + b - 1).square().grad(&weights);
    /// builder.build(&[w - 0.1 * dw, b - 0.1 * db])?;
    /// # Ok::<(), hlostream::Error>(())
    /// ```
    #[track_caller]
    pub fn grad<T: Tree>(&self, inputs: &T) -> T {
        let builder = self.builder();
        let flat = tensors(inputs);
        let gradients = builder.pinned(|| self.gradients(&flat));
        match gradients {
            Ok(gradients) => refill(inputs, gradients),
            Err(mistake) => refill(inputs, vec![builder.fail(mistake); flat.len()]),
        }
    }

    /// The same tensor, which [`grad`](Self::grad) treats as a constant.
    #[track_caller]
    pub fn stop_gradient(&self) -> Value {
        self.builder().tensor(|draft| {
            let id = draft.id(self)?;
            let copy = draft.graph.value(Op::Reshape { dims: draft.graph.dims(id) }, &[id])?;
            draft.slopes.insert(copy, Slope::Zero);
            Ok(copy)
        })
    }

    /// Declares that this is an elementwise function of `input`, whose derivative is `slope`.
    #[track_caller]
    pub(super) fn with_slope(&self, input: &Value, slope: fn(&Value) -> Value) -> Value {
        self.builder().tensor(|draft| {
            let output = draft.id(self)?;
            let input = draft.id(input)?;
            draft.slopes.insert(output, Slope::Of(input, slope));
            Ok(output)
        })
    }

    pub(super) fn zeros_like(&self) -> Result<Value> {
        Ok(self.builder().zeros(self.element()?, self.dims()?))
    }

    fn gradients(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        let scalar = self.element()?.is_float() && self.dims()?.is_empty();
        ensure!(scalar, InvalidProgram, "grad: expected a floating-point scalar, found {self:?}");
        for input in inputs {
            let float = input.element()?.is_float();
            ensure!(float, InvalidProgram, "grad: the input {input:?} is not floating-point");
        }
        let builder = self.builder();
        let (output, ids, tape) = builder.edit(|draft| {
            let output = draft.id(self)?;
            let ids = draft.ids(inputs)?;
            let tape = Tape::record(draft, &ids);
            Ok((output, ids, tape))
        })?;
        let sums = tape.play_back(output, self.like(1))?;
        let gradient = |(input, id): (&Value, ValueId)| {
            sums.get(&id).map_or_else(|| input.zeros_like(), |sum| Ok(sum.clone()))
        };
        inputs.iter().zip(ids).map(gradient).collect()
    }
}

impl Tape {
    fn record(draft: &ProgramDraft, inputs: &[ValueId]) -> Self {
        let graph = draft.graph.graph();
        let mut varying = FxHashSet::from_iter(inputs.iter().copied());
        let mut links = Vec::new();
        // The ops inside a loop or branch come before the op that owns them.
        for node in graph.nodes() {
            let declared = node.results.first().and_then(|&id| Some((id, draft.slopes.get(&id)?)));
            let returned = node.blocks.iter().flat_map(|block| &block.results);
            let link = match declared {
                Some((output, &Slope::Of(input, slope))) if varying.contains(&input) => {
                    Link::Slope { input, output, slope }
                }
                None if node.operands.iter().chain(returned).any(|id| varying.contains(id)) => {
                    Link::Op(Box::new(node.clone()))
                }
                _ => continue,
            };
            links.push(link);
            let inexact = |id: &&ValueId| graph.shape(**id).element_type().real().is_float();
            varying.extend(node.results.iter().filter(inexact));
        }
        Self { links, varying }
    }

    /// The gradient of `output` with respect to each value that it depends on.
    fn play_back(&self, output: ValueId, one: Value) -> Result<FxHashMap<ValueId, Value>> {
        let builder = one.builder().clone();
        let values =
            |ids: &[ValueId]| builder.tensors(ids.len(), |_| Ok(ValueIds::from_slice(ids)));
        let mut sums = FxHashMap::from_iter([(output, one)]);
        for link in self.links.iter().rev() {
            let mut shares = Vec::new();
            match link {
                Link::Slope { input, output, slope } => {
                    let Some(gradient) = sums.get(output) else { continue };
                    shares.push((*input, gradient * slope(&values(&[*input])[0])));
                }
                Link::Op(node) => {
                    let Some(gradient) = node.results.iter().find_map(|id| sums.get(id)) else {
                        continue;
                    };
                    let operands = values(&node.operands);
                    let results = values(&node.results);
                    let backward = Backward { operands: &operands, result: &results[0], gradient };
                    let no_rule = || {
                        let name = node.op.name();
                        let origin = &node.origin;
                        err!(
                            Unsupported,
                            "grad: no rule for the {name} of {operands:?} at {origin}"
                        )
                    };
                    if !node.blocks.is_empty() {
                        return Err(no_rule());
                    }
                    for (position, id) in node.operands.iter().enumerate() {
                        if self.varying.contains(id) {
                            shares.push((
                                *id,
                                backward.share(&node.op, position)?.ok_or_else(no_rule)?,
                            ));
                        }
                    }
                }
            }
            for (id, share) in shares {
                sums.entry(id).and_modify(|sum| *sum = &*sum + &share).or_insert(share);
            }
        }
        Ok(sums)
    }
}
