//! A plan's jumps and small kernels as one function, so that a loop of them is a loop of machine
//! code. The function returns the number of the first step that it does not do itself, or of the
//! next one once its budget is spent.

use hlostream_compile::plan::{Base, Plan, Step};
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;
use hlostream_pool as pool;

use super::bases::Bases;
use super::point::NestGenerator;
use super::schedule::Scheduled;
use crate::machine::{Condition, EntryPoint, FunctionBuilder, Label, Linker, StoreExtent, Width};

/// Code without loops looks at its budget after this much work.
const MOST_UNCHECKED_NS: usize = 20_000;

/// Adds the function, and gives the steps at which it can be entered. `small` has the nests of the
/// kernels that it is to do.
pub(crate) fn function_of_steps(
    linker: &mut Linker,
    bases: Bases,
    plan: &Plan,
    small: &[Option<Scheduled>],
) -> Result<Vec<(usize, EntryPoint)>> {
    let steps = &plan.steps;
    let is_jump = |at: usize| !steps[at].targets().is_empty();
    let is_own = |at: usize| at < steps.len() && (is_jump(at) || small[at].is_some());
    let cost_ns = |at: usize| small[at].as_ref().map_or(0, Scheduled::cost_ns);
    let builder = FunctionBuilder::new(linker.target);

    let mut labels: Vec<Option<Label>> = vec![None; steps.len() + 1];
    let mut mark = |at: usize| _ = labels[at].get_or_insert_with(|| builder.label());
    steps.iter().flat_map(Step::targets).copied().for_each(&mut mark);
    // What is spent on the way to each step, since the last that looked at the budget.
    let mut spending = vec![0; steps.len() + 1];
    let mut before = vec![0; steps.len() + 1];
    let mut unchecked_ns = 0;
    for at in 0..steps.len() {
        if unchecked_ns > MOST_UNCHECKED_NS || unchecked_ns > 0 && !is_own(at) {
            spending[at] = std::mem::take(&mut unchecked_ns);
        }
        if at == 0 || !is_own(at - 1) || spending[at] > 0 && is_own(at) {
            mark(at);
        }
        unchecked_ns += cost_ns(at);
        before[at + 1] = before[at] + cost_ns(at);
    }
    // The runtime takes a branch by itself when it is given one, and then goes on after it.
    for at in 0..steps.len() {
        if labels[at].is_some() && matches!(steps[at], Step::JumpUnless { .. }) {
            labels[at + 1].get_or_insert_with(|| builder.label());
        }
    }
    let label = |at: usize| labels[at].expect("every target has a label");

    for at in 0..=steps.len() {
        pool::check()?;
        if spending[at] > 0 {
            builder.spend(spending[at] as u64, at);
        }
        labels[at].into_iter().for_each(|label| builder.place(label));
        if !is_own(at) {
            builder.leave(at);
            continue;
        }
        builder.begin_kernel();
        builder.set_width(Width::SCALAR);
        match &steps[at] {
            &Step::Jump { to } => {
                if to <= at {
                    builder.spend((before[at] - before[to]) as u64, to);
                }
                builder.jump(label(to));
            }
            &Step::JumpUnless { condition, to } => {
                let holds = bases.load_integer(&builder, condition, ElementType::Bool).lane(0);
                builder.branch(Condition::Equal, [holds, builder.number(0)], label(to));
            }
            Step::Switch { index, targets } => {
                let index = bases.load_integer(&builder, *index, ElementType::I32).lane(0);
                for (number, &to) in (0..).zip(&targets[..targets.len() - 1]) {
                    builder.branch(Condition::Equal, [index, builder.number(number)], label(to));
                }
                builder.jump(label(targets[targets.len() - 1]));
            }
            _ => {
                if let Some(Scheduled { nest, schedule }) = &small[at] {
                    NestGenerator { builder: &builder, bases, nest, schedule }.whole();
                }
                let earlier = plan.last_uses.partition_point(|(step, _)| *step < at);
                for (_, bytes) in plan.last_uses[earlier..].iter().take_while(|last| last.0 == at) {
                    let base = bases.index(Base::Arena);
                    builder.discard(&StoreExtent { base, bytes: bytes.clone() });
                }
            }
        }
    }

    let entered = (0..steps.len()).filter(|&at| is_own(at) && labels[at].is_some());
    let added = linker.add(builder.finish(), entered.clone().map(label).collect());
    Ok(entered.zip(added).collect())
}
