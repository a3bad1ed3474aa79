//! All that calls MPI, behind one lock, and the commands of the threads that may not take that.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::library::MpiLibrary;
use super::messages::{Messages, ReceiveReply, SendReply};
use super::notices::Notices;
use super::sequence::{Activity, Sequence};
use crate::error::{Error, Result};

/// How long a compute thread waits for the other processes by itself. It is what an idle one would
/// spend looking for work.
const SPIN_TIME: Duration = Duration::from_micros(250);
/// After this, they may be waiting for this very core.
const YIELD_AFTER: Duration = Duration::from_micros(10);

pub(super) struct Engine {
    pub mpi: MpiLibrary,
    pub sequence: Sequence,
    pub notices: Notices,
    pub messages: Messages,
}

/// What the group's thread is asked to do.
pub(super) enum GroupCommand {
    /// Carry on with the sequence, which an execution has left unfinished.
    TakeOver,
    Fail {
        launch: u64,
        reason: Error,
    },
    Send {
        to: usize,
        bytes: Vec<u8>,
        reply: SendReply,
    },
    Receive {
        from: usize,
        reply: ReceiveReply,
    },
    Leave,
}

pub(super) struct EngineHandle {
    /// Only compute threads and the group's own thread may take it.
    pub engine: Mutex<Engine>,
    pub commands: mpsc::Sender<GroupCommand>,
}

impl EngineHandle {
    /// Never blocks. Once the group's thread has ended, the command is dropped.
    pub(super) fn command(&self, command: GroupCommand) {
        let _ = self.commands.send(command);
    }

    /// Drives the sequence on this thread for a moment, or until it `is_enough`. The group's thread
    /// takes over whatever is left.
    pub(super) fn drive(&self, engine: &mut Engine, is_enough: impl Fn(&Sequence) -> bool) {
        let mut began = None;
        'spinning: loop {
            for _ in 0..32 {
                engine.sequence.advance(&mut engine.mpi, &mut engine.notices);
                if is_enough(&engine.sequence) || engine.sequence.activity == Activity::Idle {
                    break 'spinning;
                }
            }
            match began.get_or_insert_with(Instant::now).elapsed() {
                waited if waited > SPIN_TIME => break,
                waited if waited > YIELD_AFTER => std::thread::yield_now(),
                _ => {}
            }
        }

        if engine.sequence.activity != Activity::Idle {
            self.command(GroupCommand::TakeOver);
        }
    }
}

impl Engine {
    pub(super) fn new(mpi: MpiLibrary) -> Self {
        Self {
            sequence: Sequence::new(mpi.size),
            notices: Notices::default(),
            messages: Messages::new(mpi.size),
            mpi,
        }
    }

    pub(super) fn end_launch(&mut self, number: u64, ending: Result<()>) {
        self.sequence.end(&mut self.mpi, &mut self.notices, number, ending);
    }
}
