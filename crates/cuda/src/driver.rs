//! The driver: finding it, its errors, contexts, and the objects that live in them.
//!
//! cudarc panics on a missing library or symbol, so [`start`] comes before any other call.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr};

use cudarc::driver::sys::{self, CUresult};
use hlostream_ir::error::{Error, ErrorKind, Result, ensure, err};

use super::exit::Visit;

/// CUDA 12.3, the first that has every call made here.
const OLDEST_VERSION: i32 = 12_030;

/// `cu!(health, cuInit(0))` calls the driver, and gives its status as a `Result`.
macro_rules! cu {
    ($checker:expr, $call:ident($($argument:expr),* $(,)?)) => {
        $checker.check(stringify!($call), cudarc::driver::sys::$call($($argument),*))
    };
}
pub(crate) use cu;

/// Loads and starts the driver. Gives its CUDA major version, and the number of GPUs.
pub(crate) fn start(health: &Health) -> Result<(i32, usize)> {
    let mut version = 0;
    let mut count = 0;
    // SAFETY: the library is NVIDIA's driver, and the calls write only to these variables.
    unsafe {
        ensure!(
            sys::is_culib_present(),
            Device,
            "the NVIDIA driver's library, libcuda.so.1, was not found"
        );
        cu!(health, cuDriverGetVersion(&mut version))?;
        let major = version / 1000;
        let minor = version % 1000 / 10;
        ensure!(
            version >= OLDEST_VERSION,
            Device,
            "the NVIDIA driver is for CUDA {major}.{minor}, and 12.3 or later is needed"
        );
        cu!(health, cuInit(0))?;
        cu!(health, cuDeviceGetCount(&mut count))?;
    }
    ensure!(count > 0, Device, "the NVIDIA driver finds no GPU");
    Ok((version / 1000, count as usize))
}

pub(crate) type FaultListener = Box<dyn Fn(&Error) + Send + Sync>;

/// Whether a back end's devices still work. Every status from the driver passes through here.
#[derive(Default)]
pub(crate) struct Health {
    fault: OnceLock<Error>,
    pub report: OnceLock<FaultListener>,
}

impl Health {
    /// After a fault every failure is given as that fault, since it is their cause.
    pub(crate) fn check(&self, call: &str, status: CUresult) -> Result<()> {
        if status == CUresult::CUDA_SUCCESS {
            return Ok(());
        }
        let cause = describe(status);
        if is_sticky(status) {
            let fault = err!(Device, "the GPU has failed until the process restarts: {cause}");
            if let (Ok(()), Some(report)) = (self.fault.set(fault.clone()), self.report.get()) {
                report(&fault);
            }
        }
        self.ensure_sound()?;
        let is_short = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        let kind = if is_short { ErrorKind::OutOfMemory } else { ErrorKind::Device };
        Err(Error::new(kind, format!("{call}: {cause}")))
    }

    pub(crate) fn ensure_sound(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }
}

/// Whether the driver documents the status as leaving the process unable to use CUDA.
fn is_sticky(status: CUresult) -> bool {
    use CUresult::*;
    matches!(
        status,
        CUDA_ERROR_ECC_UNCORRECTABLE
            | CUDA_ERROR_NVLINK_UNCORRECTABLE
            | CUDA_ERROR_CONTAINED
            | CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_ASSERT
            | CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUDA_ERROR_INVALID_PC
            | CUDA_ERROR_LAUNCH_FAILED
            | CUDA_ERROR_EXTERNAL_DEVICE
    )
}

fn describe(status: CUresult) -> String {
    let mut text = ptr::null();
    // SAFETY: the driver sets `text` to a static C string, or leaves it null.
    unsafe {
        sys::cuGetErrorString(status, &mut text);
        match text.is_null() {
            true => format!("{status:?}"),
            false => format!("{status:?} ({})", CStr::from_ptr(text).to_string_lossy()),
        }
    }
}

/// A library's handle to one of its objects.
pub(crate) struct Handle<T>(pub *mut T);

// SAFETY: the CUDA libraries' objects may be used from any thread. Those that take one thread at a
// time (graphs, streams under capture, communicators) are reached only through `&mut` or a lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// A device's primary context, which other libraries in the process share. Like them, we never
/// release it: cuBLASLt's and NCCL's state lives in it, and making it again is slow.
pub(crate) struct Context {
    pub device: sys::CUdevice,
    pub health: Arc<Health>,
    handle: Handle<sys::CUctx_st>,
}

/// Keeps a context current on this thread, and then restores whichever was current before.
pub(crate) struct Bound {
    _visit: Visit,
    _on_this_thread: PhantomData<*const ()>,
}

impl Context {
    pub(crate) fn retain(health: &Arc<Health>, ordinal: usize) -> Result<Arc<Self>> {
        let mut device = 0;
        let mut raw = ptr::null_mut();
        // SAFETY: the driver has started, and writes only to these variables.
        unsafe {
            cu!(health, cuDeviceGet(&mut device, ordinal as i32))?;
            cu!(health, cuDevicePrimaryCtxRetain(&mut raw, device))?;
        }
        Ok(Arc::new(Self { device, health: health.clone(), handle: Handle(raw) }))
    }

    /// The context of a stream of an allocator's device `ordinal`. In a group of processes that is
    /// not the GPU's number with the driver, so the stream is asked, unless it is a default one.
    ///
    /// # Safety
    ///
    /// The stream is alive, and its context outlasts the result.
    pub(crate) unsafe fn of_stream(
        health: &Arc<Health>,
        stream: sys::CUstream,
        ordinal: usize,
    ) -> Result<Arc<Self>> {
        /// `CU_STREAM_PER_THREAD`. The handles of the legacy stream come before it.
        const LAST_DEFAULT_STREAM: usize = 2;
        if stream.addr() <= LAST_DEFAULT_STREAM {
            return Self::retain(health, ordinal);
        }
        let _visit = Visit::begin()?;
        let mut raw = ptr::null_mut();
        let mut device = 0;
        // SAFETY: the stream is alive, and so its context is. The driver writes only to these
        // variables, and the push and the pop are a pair.
        unsafe {
            cu!(health, cuStreamGetCtx(stream, &mut raw))?;
            cu!(health, cuCtxPushCurrent_v2(raw))?;
            let found = cu!(health, cuCtxGetDevice(&mut device));
            sys::cuCtxPopCurrent_v2(&mut ptr::null_mut());
            found?;
        }
        Ok(Arc::new(Self { device, health: health.clone(), handle: Handle(raw) }))
    }

    pub(crate) fn raw(&self) -> sys::CUcontext {
        self.handle.0
    }

    pub(crate) fn check(&self, call: &str, status: CUresult) -> Result<()> {
        self.health.check(call, status)
    }

    pub(crate) fn bind(&self) -> Result<Bound> {
        let visit = Visit::begin()?;
        // SAFETY: the context is never released.
        unsafe { cu!(self, cuCtxPushCurrent_v2(self.raw()))? };
        Ok(Bound { _visit: visit, _on_this_thread: PhantomData })
    }

    /// Takes ownership of the object whose handle `create` writes, with this context current.
    ///
    /// # Safety
    ///
    /// If `create` succeeds, `destroy` may be called once on the handle.
    pub(crate) unsafe fn own<T, S: fmt::Debug>(
        self: &Arc<Self>,
        create: impl FnOnce(*mut *mut T) -> Result<()>,
        destroy: unsafe fn(*mut T) -> S,
    ) -> Result<Owned<T, S>> {
        let _bound = self.bind()?;
        let mut raw = ptr::null_mut();
        create(&mut raw)?;
        Ok(Owned { handle: Handle(raw), context: self.clone(), destroy })
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        // SAFETY: the guard is on the thread that pushed the context.
        unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

/// An object that is destroyed within its context. `S` is the status type of its library.
pub(crate) struct Owned<T, S: fmt::Debug = CUresult> {
    handle: Handle<T>,
    pub context: Arc<Context>,
    destroy: unsafe fn(*mut T) -> S,
}

impl<T, S: fmt::Debug> Owned<T, S> {
    pub(crate) fn raw(&self) -> *mut T {
        self.handle.0
    }

    /// Gives up the object without destroying it.
    pub(crate) fn leak(mut self) {
        self.handle.0 = ptr::null_mut();
    }
}

impl<T, S: fmt::Debug> Drop for Owned<T, S> {
    fn drop(&mut self) {
        let (false, Ok(_bound)) = (self.raw().is_null(), self.context.bind()) else { return };
        // SAFETY: `Context::own` paired the handle with this function, and this is its only owner.
        let status = unsafe { (self.destroy)(self.raw()) };
        // It fails only after a fault or at exit, and must not surface in an unrelated call.
        tracing::trace!(?status, "destroyed {}", std::any::type_name::<T>());
    }
}
