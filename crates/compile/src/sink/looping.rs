//! Builds the loop around a step.
//!
//! The loop carries a counter, the state, and the step's other results, so that it can return
//! those of the last step. It is made before the passes, which treat it like any other loop.

use hlostream_ir::error::{Result, ensure, err};
use hlostream_ir::tensor::ElementType;
use hlostream_ir::{Direction, GraphBuilder, Module, Op, Origin, ValueId, ValueIds, other_axes};

use crate::copier::Copier;

/// A [`LoopSink`](super::LoopSink) whose names have become positions in one step.
pub struct StepLoop {
    pub(super) steps: u64,
    /// Arguments, and the results that they take.
    pub carries: Vec<(Vec<usize>, Vec<usize>)>,
    pub fed: Vec<usize>,
    pub(super) emissions: Vec<SunkOutfeed>,
}

pub(super) struct SunkOutfeed {
    pub consumer: u32,
    pub results: Vec<usize>,
    pub every: u64,
}

impl StepLoop {
    /// The pairs of an argument and the result that is carried to it.
    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.carries.iter().flat_map(|(to, from)| to.iter().copied().zip(from.iter().copied()))
    }

    fn check(&self, Module { graph: step, partitions, .. }: &Module) -> Result<()> {
        let main = step.main();
        check_count("the number of steps", self.steps)?;
        // The first partition alone reads the step's own infeed, and all read what is fed.
        let reads = step.nodes().any(|node| matches!(node.op, Op::Infeed { .. }));
        let clash = reads && *partitions > 1 && !self.fed.is_empty();
        ensure!(!clash, Unsupported, "a partitioned step that reads infeed cannot also be fed");
        let shape = |what: &str, values: &[ValueId], index: usize| {
            let count = values.len();
            let missing = || err!(InvalidArgument, "there is no {what} {index}: there are {count}");
            values.get(index).map(|&value| step.shape(value)).ok_or_else(missing)
        };
        for (arguments, results) in &self.carries {
            let to = arguments.len();
            let from = results.len();
            ensure!(to == from, InvalidArgument, "cannot carry {from} results to {to} arguments");
        }
        let mut changes = vec![false; main.parameters.len()];
        for index in self.pairs().map(|(argument, _)| argument).chain(self.fed.iter().copied()) {
            shape("argument", &main.parameters, index)?;
            let twice = std::mem::replace(&mut changes[index], true);
            ensure!(!twice, InvalidArgument, "argument {index} is carried or fed twice");
        }
        for (argument, result) in self.pairs() {
            let to = step.shape(main.parameters[argument]);
            let from = shape("result", &main.results, result)?;
            ensure!(
                from == to,
                InvalidArgument,
                "cannot carry result {result}, a {from}, to argument {argument}, a {to}"
            );
        }
        for (position, emission) in self.emissions.iter().enumerate() {
            let &SunkOutfeed { consumer, ref results, every } = emission;
            check_count("the steps between messages", every)?;
            results.iter().try_for_each(|&i| shape("result", &main.results, i).map(drop))?;
            let taken = self.emissions[..position].iter().any(|other| other.consumer == consumer)
                || step.nodes().any(|node| node.op == Op::Outfeed { consumer });
            ensure!(!taken, InvalidArgument, "outfeed consumer {consumer} is already in use");
        }
        Ok(())
    }

    /// The program that runs the steps of `step`.
    pub fn apply(&self, step: &Module) -> Result<Module> {
        self.check(step).and_then(|()| self.wrap(step)).map_err(|e| e.at("loop sink"))
    }

    fn wrap(&self, step: &Module) -> Result<Module> {
        let graph = &step.graph;
        let main = step.graph.main();
        let mut copier =
            Copier::new(graph, |out, op, operands, blocks| out.push(op.clone(), operands, blocks));
        copier.out.origin = Origin { file: "<loop sink>".into(), line: 1, column: 1 };
        let kept = other_axes(main.parameters.len(), &[&self.fed]);
        for old in kept.iter().map(|&index| main.parameters[index]) {
            let new = copier.out.parameter(graph.shape(old).clone());
            copier.bind(&[old], &[new]);
        }

        // The result that fills each place in the loop's state, after the counter.
        let (carried, mut sources): (Vec<_>, Vec<_>) = self.pairs().unzip();
        let others = other_axes(main.results.len(), &[&sources]);
        sources.extend(&others);
        let carried = Vec::from_iter(carried.iter().map(|&index| main.parameters[index]));
        let mut initial = vec![copier.out.constant(0i64)?];
        initial.extend(copier.rename(&carried));
        for index in others {
            initial.push(copier.out.zeros(graph.shape(main.results[index]))?);
        }

        let steps = copier.out.constant(self.steps as i64)?;
        let done = copier.open_like(&initial)[0];
        let more = copier.out.formula([done, steps], |[done, n]| [done.is(Direction::Lt, n)])?;
        let condition = copier.out.close_block(more.into());

        let state = copier.open_like(&initial);
        copier.bind(&carried, &state[1..]);
        let (done, results) = self.step(&mut copier, state[0], step.partitions)?;
        let next = std::iter::once(done).chain(sources.iter().map(|&index| results[index]));
        let body = copier.out.close_block(next.collect());
        let last = copier.out.push(Op::While, &initial, vec![condition, body])?;

        let mut results = results;
        sources.iter().zip(&last[1..]).for_each(|(&index, &value)| results[index] = value);
        let position = |argument| kept.partition_point(|&other| other < argument);
        let mut aliases = Vec::from_iter(self.pairs().map(|(to, from)| (position(to), from)));
        aliases.sort_unstable_by_key(|&(_, result)| result);
        aliases.dedup_by_key(|&mut (_, result)| result);
        Ok(Module {
            name: step.name.clone(),
            graph: copier.out.finish(results),
            parameter_names: kept.iter().map(|&i| step.parameter_names[i].clone()).collect(),
            aliases,
            replicas: step.replicas,
            partitions: step.partitions,
        })
    }

    /// Appends one step between its infeed and its outfeeds. Gives the next count and the results.
    fn step(
        &self,
        copier: &mut Copier,
        done: ValueId,
        partitions: usize,
    ) -> Result<(ValueId, Vec<ValueId>)> {
        let main = copier.graph.main();
        if !self.fed.is_empty() {
            let fed = Vec::from_iter(self.fed.iter().map(|&index| main.parameters[index]));
            let infeed = Op::Infeed { shapes: copier.graph.shapes(&fed) };
            let batch = copier.out.push(infeed, &[], Vec::new())?;
            copier.bind(&fed, &batch);
        }
        let results = copier.inline(main)?;
        let out = &mut copier.out;
        let [done] = out.formula([done], |[done]| [done + 1])?;
        for emission in &self.emissions {
            emission.append(out, done, &results, partitions)?;
        }
        Ok((done, results))
    }
}

impl SunkOutfeed {
    fn append(
        &self,
        out: &mut GraphBuilder,
        done: ValueId,
        results: &[ValueId],
        partitions: usize,
    ) -> Result<()> {
        let tensors = ValueIds::from_iter(self.results.iter().map(|&index| results[index]));
        let outfeed = Op::Outfeed { consumer: self.consumer };
        if self.every == 1 && partitions == 1 {
            return out.push(outfeed, &tensors, Vec::new()).map(drop);
        }
        let [mut due] = out.formula([done], |[done]| [(done % self.every).is(Direction::Eq, 0)])?;
        if partitions > 1 {
            // Every partition has the whole results, so the first speaks for its replica.
            let device = out.value(Op::DeviceIndex, &[])?;
            [due] = out.formula([due, device], |[due, device]| {
                [due & (device % partitions as u64).is(Direction::Eq, 0)]
            })?;
        }
        let due = out.convert(due, ElementType::I32)?;
        out.open_block();
        let skip = out.close_block(Vec::new());
        out.open_block();
        out.push(outfeed, &tensors, Vec::new())?;
        let send = out.close_block(Vec::new());
        out.push(Op::Case, &[due], vec![skip, send]).map(drop)
    }
}

fn check_count(what: &str, steps: u64) -> Result<()> {
    const MOST: u64 = i64::MAX as u64;
    let fits = (1..=MOST).contains(&steps);
    ensure!(fits, InvalidArgument, "{what} must be from 1 to {MOST}, not {steps}");
    Ok(())
}
