//! The calls to MPI. An error in one ends the whole job with MPI's own message, as is its default.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Equivalence, Source};
use mpi::{Threading, ffi};

use crate::error::{Result, ensure, err};

/// The longest run of bytes that one call can move.
pub(super) const MOST_BYTES: usize = c_int::MAX as usize;

/// What a message between two processes is for.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    RollCall,
    Piece,
    Notice,
    Message,
}

/// MPI, once it has started. Borrowing it mutably is what keeps two threads from calling at once.
pub(super) struct MpiLibrary {
    pub rank: usize,
    pub size: usize,
}

/// Operations that have begun. Their memory must stay as it is until they are over.
#[derive(Default)]
pub(super) struct Operations(Vec<ffi::MPI_Request>);

// SAFETY: MPI is started for calls from any one thread at a time, and a request is only a handle.
unsafe impl Send for Operations {}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

fn count(bytes: usize) -> c_int {
    c_int::try_from(bytes).expect("long transfers are divided")
}

impl MpiLibrary {
    /// Starts MPI. This thread must drop the universe, which ends MPI, after all other calls.
    pub(super) fn start() -> Result<(Self, Universe)> {
        let started = mpi::initialize_with_threading(Threading::Serialized);
        let (universe, threading) =
            started.ok_or_else(|| err!(Unsupported, "MPI has been started by something else"))?;
        ensure!(
            threading >= Threading::Serialized,
            Unsupported,
            "this MPI library cannot be called from several threads in turn"
        );

        let world = universe.world();
        Ok((Self { rank: world.rank() as usize, size: world.size() as usize }, universe))
    }

    /// Whether all of `operations` are over. This is also what moves them on.
    pub(super) fn test(&mut self, operations: &mut Operations) -> bool {
        let requests = &mut operations.0;
        let mut are_over = 0;
        // SAFETY: the requests are live or null, and MPI writes one flag.
        unsafe {
            let statuses = ffi::RSMPI_STATUSES_IGNORE;
            ffi::MPI_Testall(count(requests.len()), requests.as_mut_ptr(), &mut are_over, statuses);
        }
        if are_over != 0 {
            requests.clear();
        }
        requests.is_empty()
    }

    /// The sender and the length of a message that has come from `from`, or from anyone.
    pub(super) fn probe(&mut self, from: Option<usize>, tag: Tag) -> Option<(usize, usize)> {
        let world = SimpleCommunicator::world();
        let status = match from {
            Some(rank) => {
                world.process_at_rank(rank as c_int).immediate_probe_with_tag(tag as c_int)
            }
            None => world.any_process().immediate_probe_with_tag(tag as c_int),
        }?;
        Some((status.source_rank() as usize, status.count(u8::equivalent_datatype()) as usize))
    }

    /// Takes a message that a [probe](Self::probe) has found. A long one waits for its sender.
    pub(super) fn receive_now(&mut self, from: usize, tag: Tag) -> Vec<u8> {
        let world = SimpleCommunicator::world();
        world.process_at_rank(from as c_int).receive_vec_with_tag(tag as c_int).0
    }

    /// Begins to send. A notice or a message is over only once its receiver has begun to take it.
    ///
    /// # Safety
    ///
    /// `address` is of `bytes` that nothing writes until `operations` are over.
    pub(super) unsafe fn send(
        &mut self,
        operations: &mut Operations,
        address: usize,
        bytes: usize,
        to: usize,
        tag: Tag,
    ) {
        let send = match tag {
            Tag::RollCall | Tag::Piece => ffi::MPI_Isend,
            Tag::Notice | Tag::Message => ffi::MPI_Issend,
        };
        // SAFETY: MPI reads only those bytes, and only until the request is over.
        operations.begin(|byte, world, request| unsafe {
            send(pointer(address), count(bytes), byte, to as c_int, tag as c_int, world, request)
        });
    }

    /// Begins to receive.
    ///
    /// # Safety
    ///
    /// `address` is of `bytes` that nothing else uses until `operations` are over.
    pub(super) unsafe fn receive(
        &mut self,
        operations: &mut Operations,
        address: usize,
        bytes: usize,
        from: usize,
        tag: Tag,
    ) {
        let from = from as c_int;
        // SAFETY: MPI writes only those bytes, and only until the request is over.
        operations.begin(|byte, world, request| unsafe {
            ffi::MPI_Irecv(pointer(address), count(bytes), byte, from, tag as c_int, world, request)
        });
    }

    /// Begins a collective after which `target` has a piece from each process, in order.
    ///
    /// # Safety
    ///
    /// Every process makes the same call next. `source` is of one piece for an all-gather, and
    /// otherwise of one for each process, as `target` is. Until `operations` are over, nothing
    /// writes the first and nothing else uses the second.
    pub(super) unsafe fn collect(
        &mut self,
        operations: &mut Operations,
        kind: WorldCollective,
        source: usize,
        target: usize,
        piece_bytes: usize,
    ) {
        let collective = match kind {
            WorldCollective::AllGather => ffi::MPI_Iallgather,
            WorldCollective::AllToAll => ffi::MPI_Ialltoall,
        };
        let bytes = count(piece_bytes);
        // SAFETY: MPI touches only those pieces, and only until the request is over.
        operations.begin(|byte, world, request| unsafe {
            collective(pointer(source), bytes, byte, pointer(target), bytes, byte, world, request)
        });
    }
}

/// One of MPI's own collectives, among all the processes.
#[derive(Clone, Copy)]
pub(super) enum WorldCollective {
    AllGather,
    AllToAll,
}

impl Operations {
    /// Adds the request that `call` makes, given the type of bytes and the world's communicator.
    fn begin(
        &mut self,
        call: impl FnOnce(ffi::MPI_Datatype, ffi::MPI_Comm, *mut ffi::MPI_Request) -> c_int,
    ) {
        let mut request = MaybeUninit::uninit();
        // SAFETY: the statics are constants, and a call that returns has written its request.
        unsafe {
            call(ffi::RSMPI_UINT8_T, ffi::RSMPI_COMM_WORLD, request.as_mut_ptr());
            self.0.push(request.assume_init());
        }
    }
}

/// Bytes on their way to or from another process.
pub(super) struct Parcel {
    bytes: Vec<u8>,
    operations: Operations,
}

impl Parcel {
    /// `bytes` must be no more than [`MOST_BYTES`].
    pub(super) fn send(mpi: &mut MpiLibrary, bytes: Vec<u8>, to: usize, tag: Tag) -> Self {
        let mut operations = Operations::default();
        let address = bytes.as_ptr().expose_provenance();
        // SAFETY: the parcel gives its bytes up only once it has arrived, and leaks them otherwise.
        unsafe { mpi.send(&mut operations, address, bytes.len(), to, tag) };
        Self { bytes, operations }
    }

    /// Begins to take a message of this `length`, which a probe has found.
    pub(super) fn receive(mpi: &mut MpiLibrary, length: usize, from: usize, tag: Tag) -> Self {
        let mut bytes = vec![0; length];
        let mut operations = Operations::default();
        let address = bytes.as_mut_ptr().expose_provenance();
        // SAFETY: the parcel gives its bytes up only once it has arrived, and leaks them otherwise.
        unsafe { mpi.receive(&mut operations, address, length, from, tag) };
        Self { bytes, operations }
    }

    /// Its bytes, once it has arrived.
    pub(super) fn take_if_arrived(&mut self, mpi: &mut MpiLibrary) -> Option<Vec<u8>> {
        mpi.test(&mut self.operations).then(|| std::mem::take(&mut self.bytes))
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if !self.operations.0.is_empty() {
            std::mem::forget(std::mem::take(&mut self.bytes));
        }
    }
}
