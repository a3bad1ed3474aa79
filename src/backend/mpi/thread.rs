//! The group's own thread. It starts and ends MPI, and polls it whenever no execution does.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::engine::{Engine, EngineHandle, GroupCommand};
use super::library::MpiLibrary;
use super::sequence::{Activity, ExitStage};
use crate::error::Result;

/// How often an idle process looks for notices, since MPI cannot wake a thread.
const IDLE_PAUSE: Duration = Duration::from_millis(5);
/// While something is awaited, the pauses are short beside the time waited, and at most this.
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// It polls without a pause for this long after anything has happened.
const BUSY_TIME: Duration = Duration::from_micros(200);

/// How long a process that exits waits for the others to take its notice, and to answer any launch
/// that it is in. It then leaves without ending MPI, for which the launcher ends the job.
pub(super) const EXIT_PATIENCE: Duration = Duration::from_secs(5);

/// The thread's whole life. `started` is given the engine, or the reason that there is none.
pub(super) fn serve(started: mpsc::Sender<Result<&'static EngineHandle>>) {
    let (mpi, universe) = match MpiLibrary::start() {
        Ok(both) => both,
        Err(error) => return drop(started.send(Err(error))),
    };
    // Ending MPI waits for all processes, so a panic must not do it.
    let universe = std::mem::ManuallyDrop::new(universe);
    let (commands, inbox) = mpsc::channel();
    let handle = &*Box::leak(Box::new(EngineHandle { engine: Engine::new(mpi).into(), commands }));
    let _ = started.send(Ok(handle));

    let mut pause = IDLE_PAUSE;
    let mut last_event = Instant::now();
    let mut leaving_since = None;
    loop {
        let first = inbox.recv_timeout(pause).ok();
        let mut engine = handle.engine.lock();
        for command in first.into_iter().chain(inbox.try_iter()) {
            obey(&mut engine, command);
            last_event = Instant::now();
        }
        if poll(&mut engine) {
            last_event = Instant::now();
        }

        if engine.sequence.activity == Activity::Closed {
            return drop(std::mem::ManuallyDrop::into_inner(universe));
        }
        if engine.sequence.exit != ExitStage::Staying
            && leaving_since.get_or_insert_with(Instant::now).elapsed() > EXIT_PATIENCE
            && (engine.sequence.is_within_launch() || !engine.notices.are_delivered())
        {
            engine.sequence.activity = Activity::Closed;
            return tracing::error!("exiting, although other processes have not answered");
        }

        pause = next_pause(&engine, last_event.elapsed());
        drop(engine);
        if pause.is_zero() {
            std::thread::yield_now();
        }
    }
}

fn obey(engine: &mut Engine, command: GroupCommand) {
    // Dropping a command's reply tells whoever waits for it.
    if engine.sequence.exit != ExitStage::Staying {
        return;
    }
    match command {
        GroupCommand::TakeOver => {}
        GroupCommand::Fail { launch, reason } => engine.end_launch(launch, Err(reason)),
        GroupCommand::Send { to, bytes, reply } => {
            engine.messages.send(&mut engine.mpi, to, bytes, reply);
        }
        GroupCommand::Receive { from, reply } => engine.messages.want(from, reply),
        GroupCommand::Leave => {
            let Engine { mpi, sequence, notices, messages } = engine;
            // A failure that has just been reported is still to be answered for.
            sequence.advance(mpi, notices);
            messages.want_none();
            notices.report_leaving(mpi, sequence.current, &messages.taken);
            sequence.leave();
        }
    }
}

/// Moves everything on, and says whether anything has happened.
fn poll(engine: &mut Engine) -> bool {
    let Engine { mpi, sequence, notices, messages } = engine;
    let has_news = notices.poll(mpi);
    if has_news {
        sequence.heed(notices);
    }
    let has_messages = messages.poll(mpi, notices);

    if matches!(sequence.exit, ExitStage::AllAreLeaving | ExitStage::Gone) {
        messages.discard_unread(mpi);
        let is_quiet = messages.is_idle() && notices.are_delivered();
        sequence.exit = if is_quiet { ExitStage::Gone } else { ExitStage::AllAreLeaving };
    }
    sequence.advance(mpi, notices) || has_news || has_messages
}

fn next_pause(engine: &Engine, since_event: Duration) -> Duration {
    let activity = engine.sequence.activity;
    // Long data only moves while MPI is polled.
    if activity == Activity::Transfer || engine.messages.is_receiving() {
        return Duration::ZERO;
    }
    let is_staying = engine.sequence.exit == ExitStage::Staying;
    if activity == Activity::Idle && engine.messages.is_idle() && is_staying {
        return IDLE_PAUSE;
    }
    if since_event < BUSY_TIME { Duration::ZERO } else { (since_event / 8).min(LONGEST_PAUSE) }
}
