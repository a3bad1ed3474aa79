//! From a call to an execution: the checks, and the choice between running at once and queueing.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tokio::sync::oneshot;

use super::argument::{Given, Input};
use super::binding::Bound;
use super::buffer::Contents;
use super::cache::Outcome;
use super::compiled::{Body, Compiled};
use super::device::INLINE_COPY_BYTES;
use super::execution::{Outputs, into_buffers};
use super::frame::{Draft, Requests, Started};
use super::job::{Inputs, Job, Order, Pending, panicked};
use super::replica::branch;
use super::signature::Signature;
use super::state::{State, next_id};
use super::{Buffer, Call, Device, Execution, Slot, compilation};
use crate::backend::Run;
use crate::channel::{Infeed, Token, in_callback};
use crate::compile::plan::{Plan, Step};
use crate::error::{Result, ensure, err};
use crate::outfeed::Tap;
use crate::tensor::Shape;

/// Which devices' results the caller gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The first device's, which must be the whole program's.
    Whole,
    Sharded,
}

enum Code {
    Ready(Arc<Compiled>),
    Compiling(Outcome),
}

pub(super) fn launch(mut call: Call<'_>, mode: Mode, tap: Option<Tap>) -> Result<Execution> {
    call.mistake.take().map_or(Ok(()), Err)?;
    let executable = call.executable;
    let client = executable.client();
    let live = executable.live()?;
    let state = client.state();
    state.check_open()?;
    let (mut inputs, shapes) = gather(&mut call)?;
    let code = match shapes {
        None => Code::Ready(live.form.compiled()?.clone()),
        Some(shapes) => Code::Compiling(compilation::specialise(state, &live.form, shapes)),
    };
    let devices = choose_devices(&call, &live.form.body, inputs.iter())?;
    let mut after = std::mem::take(&mut call.after);
    after.retain(|token| !token.has_succeeded());
    after.extend(unsettled(&mut inputs));
    let timeout = call.options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let deadline = call.deadline.into_iter().chain(timeout).min();

    let mut inputs = deal(executable.signature(), inputs, &devices)?;
    if let Code::Ready(compiled) = &code
        && after.is_empty()
        && call.profile.is_none()
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
        && is_tiny(state, compiled, devices.start, &inputs[0])
        && let Some(execution) = run_inline(&call, compiled, devices.start, &mut inputs[0])
    {
        return Ok(execution);
    }

    let spans_group = matches!(&code, Code::Ready(compiled) if compiled.rank.is_some());
    let mut latest = state.group.as_ref().filter(|_| spans_group).map(|group| group.latest.lock());
    after.extend(latest.as_deref().cloned());

    let nested = in_callback();
    let order = Order {
        id: next_id(),
        executable: executable.id(),
        functions: call.functions.take().unwrap_or_else(|| executable.bindings.functions.clone()),
        _slots: if nested { Vec::new() } else { take_slots(&mut call, &devices)? },
        options: call.options,
        profile: call.profile.take(),
        readers: Vec::new(),
        devices,
        inputs,
        after,
        deadline,
        nested,
        mode,
        tap,
        _live: live,
    };
    let has_partners = spans_group || order.devices.len() > 1;
    let mut execution = queue(&call, code, order)?;
    execution.has_partners = has_partners;
    latest.iter_mut().for_each(|latest| **latest = execution.token());
    Ok(execution)
}

fn queue(call: &Call<'_>, code: Code, mut order: Order) -> Result<Execution> {
    let client = call.executable.client();
    let state = client.state();
    let (infeeds, has_outfeed) = match &code {
        Code::Ready(compiled) => (Some(compiled.infeeds.clone()), !compiled.consumers.is_empty()),
        Code::Compiling(_) => (None, true),
    };
    let mut infeed = None;
    if infeeds.as_ref().is_none_or(|shapes| !shapes.is_empty()) {
        let capacity_bytes = state.config.infeed.capacity_bytes;
        let sink;
        (sink, order.readers) =
            Infeed::new(order.devices.len(), capacity_bytes, infeeds, &state.closing);
        infeed = Some(Box::new(sink));
    }
    let id = order.id;
    let width = order.width();
    let priority = order.options.priority;
    let pending = Pending::register(state, id, has_outfeed, order.deadline)?;
    let token = pending.token();
    let outputs = match code {
        Code::Ready(compiled) => {
            let (job, outputs) = Job::new(&pending, compiled, order)?;
            let outputs = into_buffers(client, outputs, call.origin);
            pending.spawn(priority, job.run());
            Outputs::Known(outputs)
        }
        Code::Compiling(outcome) => {
            let (sender, receiver) = oneshot::channel();
            let work = Job::run_when_compiled(&pending, outcome, order, sender);
            pending.spawn(priority, work);
            Outputs::Symbolic(receiver, call.origin)
        }
    };
    let mut execution = Execution::new(client.clone(), id, token, outputs);
    (execution.width, execution.infeed) = (width, infeed);
    Ok(execution)
}

/// Merges the bound and the given arguments. Their shapes are listed only if the program must be
/// compiled for them: if it is symbolic, or a weight is bound in another type than it declares.
fn gather(call: &mut Call<'_>) -> Result<(Vec<Input>, Option<Vec<Shape>>)> {
    let executable = call.executable;
    let parameters = executable.parameters();
    let bound = &executable.bindings.arguments;
    let mut shapes =
        (executable.is_symbolic() || bound.needs_conversion(parameters)).then(Vec::new);
    let mut given = call.given.drain(..).peekable();
    let mut inputs = Vec::with_capacity(parameters.len());
    let mut missing = Vec::new();
    for (index, parameter) in parameters.iter().enumerate() {
        let mut add = |shape: &Shape, input| {
            shapes.iter_mut().for_each(|shapes| shapes.push(shape.clone()));
            inputs.push(input);
        };
        if let Some((_, own)) = given.next_if(|(other, _)| *other == index) {
            add(&own.shape, own.input);
        } else if let Some(Bound { given, .. }) = bound.get(index) {
            add(&given.shape, given.input.clone());
        } else if parameter.is_ignored() {
            let nothing = Given::nothing();
            add(&nothing.shape, nothing.input);
        } else {
            missing.push(index);
        }
    }
    if !missing.is_empty() {
        return Err(bound.missing(executable.signature(), &missing));
    }
    Ok((inputs, shapes))
}

/// Takes the slots that a launch of `call` would, and leaves the call otherwise as it was.
pub(super) fn reserve(call: &mut Call<'_>) -> Result<()> {
    call.mistake.clone().map_or(Ok(()), Err)?;
    if in_callback() {
        return Ok(());
    }
    let executable = call.executable;
    let input = |index: usize| match call.given.binary_search_by_key(&index, |(at, _)| *at) {
        Ok(position) => Some(&call.given[position].1.input),
        Err(_) => executable.bindings.arguments.get(index).map(|bound| &bound.given.input),
    };
    let inputs = (0..executable.parameters().len()).filter_map(input);
    let devices = choose_devices(call, &executable.live()?.form.body, inputs)?;
    take_slots(call, &devices).map(|slots| call.slots = slots)
}

fn choose_devices<'a>(
    call: &Call<'_>,
    body: &Body,
    inputs: impl Iterator<Item = &'a Input>,
) -> Result<Range<usize>> {
    if let Body::Compiled(compiled) = body
        && compiled.device_count() > 1
    {
        return compiled.devices_from(call.executable.client().state(), call.device.unwrap_or(0));
    }
    let mut ordinals = inputs.filter_map(|input| match input {
        Input::Host(_) => None,
        Input::Device(contents) => Some(contents.ordinal()),
        Input::Shards(shards) => shards.first().map(Contents::ordinal),
    });
    let ordinal = call.device.or_else(|| ordinals.next()).unwrap_or(0);
    Ok(ordinal..ordinal + 1)
}

/// The tokens of the inputs that are not ready.
fn unsettled(inputs: &mut [Input]) -> impl Iterator<Item = Token> {
    let contents = inputs.iter_mut().flat_map(|input| match input {
        Input::Host(_) => &mut [],
        Input::Device(contents) => std::slice::from_mut(contents),
        Input::Shards(shards) => &mut shards[..],
    });
    contents.filter_map(Contents::settle)
}

/// Gives each device its inputs.
fn deal(signature: &Signature, mut inputs: Vec<Input>, devices: &Range<usize>) -> Result<Inputs> {
    let check = |index: usize, contents: &Contents, wanted: usize| {
        let found = contents.ordinal();
        let label = || signature.label(index);
        ensure!(found == wanted, InvalidArgument, "{} is on device {found}, not {wanted}", label());
        Ok(())
    };
    for (index, input) in inputs.iter().enumerate() {
        match input {
            Input::Device(contents) if devices.len() == 1 => check(index, contents, devices.start)?,
            Input::Shards(shards) => {
                let wanted = devices.len();
                let found = shards.len();
                ensure!(
                    found == wanted,
                    InvalidArgument,
                    "{}: expected a buffer for each of {wanted} devices, found {found}",
                    signature.label(index)
                );
                shards.iter().zip(devices.clone()).try_for_each(|(s, d)| check(index, s, d))?;
            }
            Input::Device(_) | Input::Host(_) => {}
        }
    }
    let take_share = |input: &mut Input| match input {
        Input::Shards(shards) => shards.pop().map(Input::Device),
        _ => None,
    };
    let mut dealt = Inputs::new();
    for _ in 1..devices.len() {
        dealt.push(inputs.iter_mut().map(|i| take_share(i).unwrap_or_else(|| i.clone())).collect());
    }
    for input in &mut inputs {
        if let Some(share) = take_share(input) {
            *input = share;
        }
    }
    dealt.push(inputs);
    dealt.reverse();
    Ok(dealt)
}

fn take_slots(call: &mut Call<'_>, devices: &Range<usize>) -> Result<Vec<Slot>> {
    let state = call.executable.client().state();
    let given = call.slots.len();
    for ordinal in devices.clone() {
        let gate = &state.gates[ordinal];
        if call.slots.iter().any(|slot| gate.issued(slot)) {
            continue;
        }
        let Some(slot) = gate.try_reserve() else {
            state.check_open()?;
            state.counters.overloaded.increment();
            let in_hand = gate.in_hand();
            call.slots.truncate(given);
            return Err(err!(
                Overloaded,
                "device {ordinal} is overloaded: {in_hand} launches in hand"
            ));
        };
        call.slots.push(slot);
    }
    Ok(std::mem::take(&mut call.slots))
}

/// Whether running now costs the caller less than handing over to the pool would.
fn is_tiny(state: &State, compiled: &Compiled, ordinal: usize, inputs: &[Input]) -> bool {
    let most_ns = state.config.scheduler.inline_cost_ns;
    let uploaded = inputs.iter().map(|input| match input {
        Input::Host(tensor) => tensor.shape().size_bytes(),
        _ => 0,
    });
    compiled.self_contained
        && compiled.plan().cost_ns.is_some_and(|cost_ns| most_ns > 0 && cost_ns <= most_ns)
        && compiled.memory.alias_bytes + uploaded.sum::<usize>() <= INLINE_COPY_BYTES
        && state.backend.is_host()
        && state.gates[ordinal].is_clear()
}

/// Runs the program on this thread. If memory is short it returns `None`, and leaves `inputs`.
fn run_inline(
    call: &Call<'_>,
    compiled: &Compiled,
    ordinal: usize,
    inputs: &mut Vec<Input>,
) -> Option<Execution> {
    let client = call.executable.client();
    let state = client.state();
    let id = next_id();
    let plan = compiled.plan();
    let _span = tracing::debug_span!("run", execution = id).entered();
    let mut requests = Requests::new();
    let draft = Draft::new(compiled, ordinal, std::mem::take(inputs), &mut requests);
    let blocks = state.supply.try_allocate(&requests);
    let Ok(blocks) = blocks else {
        *inputs = draft.into_inputs();
        return None;
    };
    let work = || {
        let Started { mut run, results } = draft.fill(state, compiled, &mut blocks.into_iter())?;
        walk_without_waiting(plan, &mut *run).map(|()| results)
    };
    Some(match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|p| Err(panicked(&*p))) {
        Ok(results) => {
            state.counters.inline.increment();
            let buffer = |(memory, shape): (_, &Shape)| {
                let device = Device::new(client.clone(), ordinal);
                Buffer::new(device, shape.clone(), Contents::Ready(memory), call.origin)
            };
            let outputs = results.into_iter().zip(&plan.results).map(buffer).collect();
            Execution::new(client.clone(), id, Token::ready(), Outputs::Known(outputs))
        }
        Err(error) => {
            state.counters.count(&Err(error.clone()));
            let token = Token::failed(error);
            let failed = |shape: &Shape| (shape.clone(), Contents::promised(&token, ordinal));
            let outputs =
                into_buffers(client, plan.results.iter().map(failed).collect(), call.origin);
            Execution::new(client.clone(), id, token, Outputs::Known(outputs))
        }
    })
}

/// Runs a self-contained plan. A CPU kernel this small has nothing to wait for but, at worst,
/// another thread that is about to finish.
fn walk_without_waiting(plan: &Plan, run: &mut dyn Run) -> Result<()> {
    let mut cx = Context::from_waker(Waker::noop());
    let mut at = 0;
    while let Some(step) = plan.steps.get(at) {
        at = match step {
            Step::Kernel(_) => match run.poll_kernel(&mut cx, at) {
                Poll::Ready(next) => next.map_err(|error| error.at(&plan.origins[at]))?,
                Poll::Pending => {
                    std::thread::yield_now();
                    at
                }
            },
            jump => branch(run, jump, at)?,
        };
    }
    Ok(())
}
