//! The sections of the settings.

use hlostream_ir::settings::{size, size_or_auto};
use serde::Deserialize;

macro_rules! section {
    ($(#[$about:meta])* $name:ident { $($fields:tt)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name { $($fields)* }
    };
}

section! {
    /// How much work a device takes on, and how it shares its threads.
    SchedulerConfig {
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
    MemoryConfig {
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
    OutfeedConfig {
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
    InfeedConfig {
        /// The most that waits in one execution's infeed, on each device. A larger item passes
        /// alone.
        #[serde(deserialize_with = "size")]
        pub capacity_bytes: usize,
    }
}

section! {
    /// When the garbage task destroys dropped host objects: at the first of these to be reached.
    GarbageConfig {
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
    CompileCacheConfig {
        /// Programs to keep, counting each specialisation of symbolic shapes.
        pub max_entries: usize,
        /// The most that their constants and code may take together.
        #[serde(deserialize_with = "size")]
        pub max_bytes: usize,
    }
}
