//! What a kind of device supplies: memory, copies and kernels. Control flow and scheduling belong
//! to the runtime, and are the same on every back end.

pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod exchange;
pub(crate) mod group;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
mod scoped;

use std::sync::Arc;
use std::task::{Context, Poll};

use crate::compile::plan::{Base, Place, Plan};
use crate::config::{Config, MemoryConfig, Platform};
use crate::error::{Error, Result, ensure};
use crate::host::ReferenceManager;
use crate::memory::{Allocation, DeviceAllocator, DeviceStream};
use crate::pool::Pool;
use crate::tensor::Literal;
pub(crate) use cuda::new_group_id;
use exchange::{Linkage, Partners};
use group::{GroupChoice, Membership, ProcessGroup};

/// The devices of one kind. Only work that [is quick](Self::is_quick) is done on a tokio worker.
pub(crate) trait Backend: Send + Sync {
    fn platform(&self) -> Platform;

    fn device_count(&self) -> usize;

    fn describe(&self, ordinal: usize) -> String;

    /// Whether allocating, copying this many bytes and running a tiny kernel never wait, and take
    /// less time than handing them to another thread would.
    fn is_quick(&self, _copied_bytes: usize) -> bool {
        false
    }

    /// Memory that is `tensor`'s own, if the devices can read that in place.
    fn share(
        &self,
        _allocator: &Arc<dyn DeviceAllocator>,
        _ordinal: usize,
        _tensor: &Literal,
    ) -> Option<Result<Allocation>> {
        None
    }

    /// Makes all later work on the stream's device follow what is queued on it. It may block.
    fn wait_for_stream(&self, _stream: DeviceStream) -> Result<()> {
        Ok(())
    }

    fn default_allocator(
        &self,
        config: &MemoryConfig,
        references: &ReferenceManager,
    ) -> Result<Arc<dyn DeviceAllocator>>;

    /// Sets all of `to` to the bytes that `fill` writes.
    fn write(
        &self,
        to: &mut Allocation,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<()>;

    fn upload(&self, tensor: &Literal, to: &mut Allocation) -> Result<()> {
        self.write(to, &mut |bytes| {
            bytes.copy_from_slice(tensor.as_bytes());
            Ok(())
        })
    }

    fn read(&self, from: &Allocation, into: &mut [u8]) -> Result<()>;

    /// Copies between allocations of one size, on any two devices.
    fn copy(&self, from: &Allocation, to: &mut Allocation) -> Result<()>;

    fn compile(&self, plan: &Arc<Plan>) -> Result<Arc<dyn Code>>;

    /// The partners of each replica of a launch whose `devices` are all in this process.
    fn connect(&self, linkage: Linkage, devices: usize) -> Vec<Box<dyn Partners>>;

    /// Has `report` called, at most once, if a device fails for good.
    fn on_fault(&self, _report: Box<dyn Fn(&Error) + Send + Sync>) {}
}

/// A back end, and the group of processes that it is in.
type Opened = (Box<dyn Backend>, Option<Arc<dyn ProcessGroup>>);

/// The back end that `config` names.
pub(crate) fn open(config: &Config, pool: &Pool, group: Option<GroupChoice>) -> Result<Opened> {
    let has_one_device = config.devices.is_none_or(|count| count == 1);
    match (group, config.backend) {
        (None, Platform::Cpu) => Ok((Box::new(cpu::CpuBackend::new(config, pool)?), None)),
        (None, Platform::Cuda) => Ok((Box::new(cuda::CudaBackend::new(config, None)?), None)),
        (Some(GroupChoice::Nccl(membership)), platform) => {
            let Membership { rank, size, .. } = membership;
            let is_valid = rank < size && size <= i32::MAX as usize;
            ensure!(is_valid, InvalidConfig, "there is no rank {rank} in a group of {size}");
            let fits = platform == Platform::Cuda && has_one_device;
            ensure!(fits, InvalidConfig, "each process of a group must use one CUDA device");

            let backend = cuda::CudaBackend::new(config, Some(membership))?;
            let group = cuda::NcclGroup::new(membership, backend.carrier());
            Ok((Box::new(backend), Some(Arc::new(group))))
        }
        #[cfg(feature = "mpi")]
        (Some(GroupChoice::Mpi(group)), platform) => {
            let fits = platform == Platform::Cpu && has_one_device;
            ensure!(fits, InvalidConfig, "each process of an MPI group must use one CPU device");
            Ok((Box::new(cpu::CpuBackend::new(config, pool)?), Some(group)))
        }
    }
}

/// A plan's kernels, prepared for a back end's devices.
pub(crate) trait Code: Send + Sync {
    /// The bytes of generated code and kernel descriptions.
    fn size_bytes(&self) -> usize;

    /// The working memory that the kernels need in the arena, after the plan's own.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// The kernel steps that go to the host and back, in order.
    fn host_steps(&self) -> Vec<usize> {
        Vec::new()
    }

    /// Begins one execution on the device `ordinal`. Fails unless `frame` has the plan's sizes.
    fn start(self: Arc<Self>, ordinal: usize, frame: Frame) -> Result<Box<dyn Run>>;
}

/// The memory of one execution on one device. Nothing else may touch the results or the arena,
/// and nothing may write the rest, until the [`Run`] is dropped.
pub(crate) struct Frame {
    pub arguments: Vec<Arc<Allocation>>,
    pub constants: Arc<[Arc<Allocation>]>,
    pub results: Vec<Arc<Allocation>>,
    pub arena: Arc<Allocation>,
}

impl Frame {
    /// Whether every allocation is as large as the plan needs. Aliased arguments are not looked at.
    pub(crate) fn fits(&self, plan: &Plan) -> bool {
        let holds = |allocations: &[Arc<Allocation>], index: usize, bytes: usize| {
            allocations.get(index).is_some_and(|allocation| allocation.size_bytes() >= bytes)
        };
        let is_aliased = |index| plan.aliases.iter().any(|&(argument, _)| argument == index);
        let mut arguments = plan.arguments.iter().enumerate();
        let mut constants = plan.constants.iter().map(|literal| literal.shape()).enumerate();
        let mut results = plan.results.iter().enumerate();
        arguments
            .all(|(at, shape)| holds(&self.arguments, at, shape.size_bytes()) || is_aliased(at))
            && constants.all(|(at, shape)| holds(&self.constants, at, shape.size_bytes()))
            && results.all(|(at, shape)| holds(&self.results, at, shape.size_bytes()))
            && self.arena.size_bytes() >= plan.arena_bytes
    }

    pub(crate) fn allocation(&self, base: Base) -> &Arc<Allocation> {
        match base {
            Base::Argument(index) => &self.arguments[index],
            Base::Constant(index) => &self.constants[index],
            Base::Result(index) => &self.results[index],
            Base::Arena => &self.arena,
            Base::Draft(_) => unreachable!("a finished plan has no drafts"),
        }
    }
}

/// One execution on one device. Its operations take effect in the order of the calls. It may be
/// dropped at any point, and keeps its frame alive until the device has let go of it.
pub(crate) trait Run: Send {
    /// Runs or queues the kernel at `step`, and returns the step to go on with. A back end may take
    /// further kernels and jumps along, for a bounded time. After `Pending`, call it again with
    /// the same step. If the execution is cancelled meanwhile, the kernel may be left unfinished.
    fn poll_kernel(&mut self, cx: &mut Context<'_>, step: usize) -> Poll<Result<usize>>;

    /// Whether `poll_kernel` must be given this jump, because the device can run its loop alone. It
    /// is asked once each time that the step is reached, and `poll_kernel` may give the step back.
    fn claims(&mut self, _step: usize) -> bool {
        false
    }

    /// After a claimed step: the next outfeed step that the device has passed. Until the next call,
    /// `read` gives its tensors as they were then, even while the device works.
    fn next_logged_outfeed(&mut self) -> Option<usize> {
        None
    }

    /// Waits until everything queued has finished: before `read`, and at the end.
    fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>>;

    /// Says that the execution is about to wait for the host or a partner, so that no other
    /// execution should count on its company until its next kernel.
    fn park(&mut self);

    /// Makes `poll_kernel` finish exactly its own step from now on, so that steps can be timed or a
    /// loop left. A loop that the device is running is claimed until its queued turns are over.
    fn step_singly(&mut self);

    /// How many executions' products this one has done in batches, its own included.
    fn batched_products(&self) -> u64 {
        0
    }

    fn frame(&self) -> &Frame;

    fn read(&mut self, place: Place, into: &mut [u8]) -> Result<()>;

    fn write(&mut self, place: Place, from: &[u8]) -> Result<()>;
}
