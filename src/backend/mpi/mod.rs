//! A group of processes on the CPU, through MPI.
//!
//! MPI cannot cancel a collective, and two that do not match may corrupt memory or never end. So
//! every exchange, and the end of every launch, begins with a *roll call*: one small all-gather
//! that always matches, in which each process says where it is. All see the same answers and so
//! reach the same verdict, and an exchange's own transfers start only once all its partners are
//! known to be there. A short tensor travels within the roll call, and needs nothing more.
//!
//! One lock guards all calls to MPI. An execution makes them on its compute thread for a moment,
//! and then parks and leaves them to the group's own thread. Other threads only send that commands.

mod engine;
mod launch;
mod library;
mod messages;
mod notices;
mod roll_call;
mod sequence;
mod thread;
mod transfer;
mod world;

pub(crate) use world::World;
