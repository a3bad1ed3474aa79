//! Loops and branches.

use super::tree::{refill, tensors};
use super::{Builder, Operand, Tree, Value};
use crate::error::{Result, ensure};
use crate::ir::{Block, Op};
use crate::tensor::{ElementType, Shape};

/// Control flow. Each closure is called once, to write its part of the program. It may use any
/// value from outside, but what it makes gets out only by being returned.
impl Builder {
    /// Replaces `state` by what `body` makes of it, for as long as `condition` gives true. The
    /// state must keep its shapes.
    ///
    /// ```
    /// # use hlostream::{ElementType::F32, builder::Builder};
    /// let builder = Builder::new("halve");
    /// let start = [builder.parameter("x", F32, []), builder.constant(0)];
    /// let [_, halvings] = builder.while_loop(start, |[x, _]| x.gt(1), |[x, n]| [x / 2, n + 1]);
    /// builder.build(&halvings)?;
    /// # Ok::<(), hlostream::Error>(())
    /// ```
    #[track_caller]
    pub fn while_loop<T: Tree>(
        &self,
        state: T,
        condition: impl FnOnce(T) -> Value,
        body: impl FnOnce(T) -> T,
    ) -> T {
        let initial = tensors(&state);
        let (condition, _) = self.block(&initial, |now| condition(refill(&state, now)));
        let (body, _) = self.block(&initial, |now| body(refill(&state, now)));
        let last = self.tensors(initial.len(), |draft| {
            draft.graph.push(Op::While, &draft.ids(&initial)?, vec![condition?, body?])
        });
        refill(&state, last)
    }

    /// Applies `body` to `state` `count` times, giving it a counter from 0 as well. The counter has
    /// the type of `count`, or is an `i32` if that is a Rust number.
    #[track_caller]
    pub fn for_loop<T: Tree>(
        &self,
        count: impl Into<Operand>,
        state: T,
        body: impl FnOnce(Value, T) -> T,
    ) -> T {
        let count = count.into().of_type(self, ElementType::I32);
        let zero = count.like(0);
        let one = count.like(1);
        // A closure cannot pass the caller's line on, so the counter's ops are pinned to it here.
        let place = std::panic::Location::caller();
        let more = |(done, _): (Value, T)| self.pinned_at(place, || done.lt(&count));
        let step =
            |(done, state): (Value, T)| (self.pinned_at(place, || &done + one), body(done, state));
        self.while_loop((zero, state), more, step).1
    }

    /// What `on_true` gives if the boolean scalar `predicate` is true, or else what `on_false` does.
    /// Only that branch runs. Both must give the same shapes.
    #[track_caller]
    pub fn cond<T: Tree>(
        &self,
        predicate: &Value,
        on_true: impl FnOnce() -> T,
        on_false: impl FnOnce() -> T,
    ) -> T {
        let index = predicate.lower(|graph, id| {
            let found = graph.shape(id);
            let expected = Shape::scalar(ElementType::Bool);
            ensure!(*found == expected, InvalidProgram, "cond: expected {expected}, found {found}");
            graph.convert(id, ElementType::I32)
        });
        let (on_true, like) = self.block(&[], |_| on_true());
        let (on_false, _) = self.block(&[], |_| on_false());
        let results = self.tensors(tensors(&like).len(), |draft| {
            draft.graph.push(Op::Case, &[draft.id(&index)?], vec![on_false?, on_true?])
        });
        refill(&like, results)
    }

    /// The block that `write` makes from parameters like `like`, and what it returned.
    #[track_caller]
    fn block<T: Tree>(
        &self,
        like: &[Value],
        write: impl FnOnce(Vec<Value>) -> T,
    ) -> (Result<Block>, T) {
        let parameters = self.tensors(like.len(), |draft| {
            draft.open_block()?;
            like.iter().map(|value| Ok(draft.graph.parameter(value.shape()?.clone()))).collect()
        });
        let written = write(parameters);
        let results = tensors(&written);
        (self.edit(|draft| draft.close_block(&results)), written)
    }
}
