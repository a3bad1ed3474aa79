//! The sections of the settings.

use std::path::PathBuf;

use serde::Deserialize;

use super::DEFAULT;
use super::values::{path_or_auto, size, size_or_auto};

/// Declares a section whose default is the field `$key` of the default settings.
macro_rules! section {
    ($(#[$about:meta])* $key:ident: $name:ident { $($fields:tt)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name { $($fields)* }

        impl Default for $name {
            fn default() -> Self {
                DEFAULT.$key.clone()
            }
        }
    };
}

/// The widest vector instructions that CPU kernels may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Simd {
    /// The best that the processor has.
    Auto,
    /// AVX-512, on x86-64.
    Avx512,
    /// AVX2 and FMA, on x86-64.
    Avx2,
    /// NEON, on AArch64.
    Neon,
    /// Only what every processor of the target has.
    Portable,
}

section! {
    /// Settings of the CPU back end.
    cpu: CpuConfig {
        /// The widest vector instructions to use.
        pub simd: Simd,
        /// Whether executions that reach the same product with the same weights do it together.
        pub batch_products: bool,
        /// Whether 3 × 3 convolutions may use Winograd's algorithm, which is faster and less accurate.
        pub winograd: bool,
        /// Whether kernels become machine code. Otherwise they are interpreted, with the same results.
        pub machine_code: bool,
    }
}

section! {
    /// Settings of the CUDA back end.
    cuda: CudaConfig {
        /// Whether products of `f32` may round their operands to TF32, to use tensor cores.
        pub tf32: bool,
        /// Whether straight runs of kernels are replayed as CUDA graphs.
        pub graphs: bool,
        /// Whether loops repeat on the device where they can. Otherwise the host drives each turn.
        pub device_loops: bool,
        /// Whether collectives within a process use NCCL if it is installed, rather than peer copies.
        pub nccl: bool,
        /// Where compiled kernels are kept. `None` is `$HLOSTREAM_CACHE_DIR`, or else `hlostream` in
        /// the user's cache folder.
        #[serde(deserialize_with = "path_or_auto")]
        pub cache_dir: Option<PathBuf>,
        /// The most that they may take there. Zero turns the cache off.
        #[serde(deserialize_with = "size")]
        pub cache_bytes: usize,
    }
}

section! {
    /// How much work a device takes on, and how it shares its threads.
    scheduler: SchedulerConfig {
        /// Executions that may hold memory on one device at once, parked ones included.
        pub max_running: usize,
        /// Executions that may wait behind those. One more is refused as overloaded.
        pub max_queued: usize,
        /// How long an execution keeps a thread while others wait for one.
        pub time_slice_us: u64,
        /// A loop-free CPU program estimated to cost no more than this runs inside `launch`.
        /// Zero is never.
        pub inline_cost_ns: u64,
    }
}

section! {
    /// Settings of the default allocator.
    memory: MemoryConfig {
        /// The most that one device may allocate. On the CPU, `None` divides the container's or
        /// the machine's memory among the devices. On a GPU it is nine tenths of what is free.
        #[serde(deserialize_with = "size_or_auto")]
        pub limit_bytes: Option<usize>,
        /// The most freed memory that one device keeps for reuse. It counts toward the limit.
        #[serde(deserialize_with = "size")]
        pub cache_bytes: usize,
    }
}

section! {
    /// Settings of an [`OutfeedReceiver`](crate::OutfeedReceiver).
    outfeed: OutfeedConfig {
        /// The most that the receiver holds for all its subscriptions together. An empty
        /// subscription admits one message whatever its size.
        #[serde(deserialize_with = "size")]
        pub max_queue_size_bytes: usize,
        /// The most that it holds for one subscription.
        #[serde(deserialize_with = "size")]
        pub subscription_bytes: usize,
        /// How long an execution is parked on a full queue before it logs a warning. This one is
        /// always taken from the execution's own client.
        pub stall_warning_ms: u64,
    }
}

section! {
    /// Settings of infeed queues.
    infeed: InfeedConfig {
        /// The most that waits in one execution's infeed, on each device. A larger item passes
        /// alone.
        #[serde(deserialize_with = "size")]
        pub capacity_bytes: usize,
    }
}

section! {
    /// When the garbage task destroys dropped host objects: at the first of these to be reached.
    garbage: GarbageConfig {
        /// The number of objects.
        pub max_objects: usize,
        /// The bytes that they hold.
        #[serde(deserialize_with = "size")]
        pub max_bytes: usize,
        /// How long the oldest has waited.
        pub max_delay_ms: u64,
    }
}

section! {
    /// Bounds on the cache of compiled programs.
    compile_cache: CompileCacheConfig {
        /// Programs to keep, counting each specialisation of symbolic shapes.
        pub max_entries: usize,
        /// The most that their constants and code may take together.
        #[serde(deserialize_with = "size")]
        pub max_bytes: usize,
    }
}

section! {
    /// Bounds on the programs that a client accepts.
    limits: Limits {
        /// The longest program text.
        #[serde(deserialize_with = "size")]
        pub program_bytes: usize,
        /// The deepest nesting of regions, attributes and calls.
        pub nesting_depth: usize,
        /// The most dimensions of a tensor.
        pub rank: usize,
        /// The most ops that inlining may expand a program to.
        pub ops: usize,
        /// The largest constant that folding may make.
        #[serde(deserialize_with = "size")]
        pub folded_constant_bytes: usize,
    }
}
