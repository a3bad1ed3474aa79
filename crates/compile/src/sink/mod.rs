//! Turns a step program into a loop of many steps.

mod looping;
mod selection;

use hlostream_ir::error::Result;
use looping::{StepLoop, SunkOutfeed};
use selection::{Names, Selection};

/// How `Program::sink` runs many steps of a program in one launch.
///
/// An argument is carried from a result, or fed, or else the same in every step. The sunk program
/// takes the arguments that are not fed, in order and under their names, and returns the results of
/// the last step. Mistakes are reported by the compile.
///
/// Arguments and results are given by their positions in the step, or by a name. A name stands for
/// all the tensors within it: `state` has `state.params['w']`, and so has `state.params`. A result's
/// name may leave out the `result` that JAX begins it with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct LoopSink {
    steps: u64,
    /// Arguments, and the results that they take.
    carries: Vec<(Selection, Selection)>,
    fed: Vec<Selection>,
    reports: Vec<SinkReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct SinkReport {
    consumer: u32,
    results: Vec<Selection>,
    every: u64,
}

impl LoopSink {
    /// A loop of `steps` steps, which must be at least one.
    pub fn new(steps: u64) -> Self {
        Self { steps, carries: Vec::new(), fed: Vec::new(), reports: Vec::new() }
    }

    /// Passes each of `results` on to the next step, as the matching one of `arguments`. This state
    /// is updated in place, in the argument's own memory if its buffer is donated.
    pub fn carry(
        mut self,
        arguments: impl IntoIterator<Item = usize>,
        results: impl IntoIterator<Item = usize>,
    ) -> Self {
        self.carries.push((Selection::positions(arguments), Selection::positions(results)));
        self
    }

    /// Like [`carry`](Self::carry). Each tensor within `argument` takes the one at the same path
    /// within `result`.
    pub fn carry_named(mut self, argument: &str, result: &str) -> Self {
        self.carries.push((Selection::named(argument), Selection::named(result)));
        self
    }

    /// Reads `arguments` from the infeed before each step. One item holds all the fed arguments, in
    /// the order given.
    pub fn feed(mut self, arguments: impl IntoIterator<Item = usize>) -> Self {
        self.fed.push(Selection::positions(arguments));
        self
    }

    /// Like [`feed`](Self::feed), for the tensors within `argument`, in the step's order.
    pub fn feed_named(mut self, argument: &str) -> Self {
        self.fed.push(Selection::named(argument));
        self
    }

    /// Sends `results` to `consumer` as one message after step `every`, step `2 * every` and so
    /// on, counting from 1. Each replica sends its own. The consumer must have no other use.
    pub fn emit(
        mut self,
        consumer: u32,
        results: impl IntoIterator<Item = usize>,
        every: u64,
    ) -> Self {
        self.reports.push(SinkReport {
            consumer,
            results: vec![Selection::positions(results)],
            every,
        });
        self
    }

    /// Like [`emit`](Self::emit), for the tensors within each of `results`.
    pub fn emit_named(
        mut self,
        consumer: u32,
        results: impl IntoIterator<Item = impl AsRef<str>>,
        every: u64,
    ) -> Self {
        let results = results.into_iter().map(|name| Selection::named(name.as_ref())).collect();
        self.reports.push(SinkReport { consumer, results, every });
        self
    }

    /// The loop for a step whose arguments and results have these names.
    #[doc(hidden)]
    pub fn resolve(
        &self,
        arguments: &[Option<String>],
        results: &[Option<String>],
    ) -> Result<StepLoop> {
        let resolved =
            self.by_position(&Names::of_arguments(arguments), &Names::of_results(results));
        resolved.map_err(|error| error.at("loop sink"))
    }

    fn by_position(&self, arguments: &Names, results: &Names) -> Result<StepLoop> {
        let carries = self.carries.iter().map(|(to, from)| arguments.pair(to, results, from));
        let emissions = self.reports.iter().map(|report| {
            let results = results.select_all(&report.results)?;
            Ok(SunkOutfeed { consumer: report.consumer, results, every: report.every })
        });
        Ok(StepLoop {
            steps: self.steps,
            carries: carries.collect::<Result<_>>()?,
            fed: arguments.select_all(&self.fed)?,
            emissions: emissions.collect::<Result<_>>()?,
        })
    }
}
