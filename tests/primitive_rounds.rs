//! Memory over many rounds of building, compiling and dropping. It counts every allocation of the
//! process, so it is the only test in it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hlostream::builder::{Builder, Cleaner, Phase};
use hlostream::{Client, Config, ElementType, Result};

struct Counting(AtomicUsize);

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `alloc` got the pointer from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static LIVE_BYTES: Counting = Counting(AtomicUsize::new(0));

#[test]
fn ten_thousand_rounds_leave_memory_flat_and_no_host_object_alive() -> Result<()> {
    let client = Client::new(Config::from_toml("compile_cache.max_entries = 16")?)?;
    let cleaner = Cleaner::new(client.references());
    let object = Arc::new(());
    let primitive = || {
        let shapes = |_: &_, operands: &[_]| Ok(operands.to_vec());
        cleaner.primitive("echo", object.clone(), shapes, |_, call| Ok(call.arguments))
    };
    let live_bytes_after = |rounds: std::ops::Range<usize>| {
        for round in rounds {
            let phase = cleaner.enter(Phase::Constructing);
            let used = primitive();
            let _unused = primitive();
            let builder = Builder::new("round");
            // Each round's program is new to the cache.
            let x = builder.parameter("x", ElementType::F32, [round]);
            let program = builder.build(&builder.apply(&used, &x))?;
            drop(phase);
            client.block_on(client.compile(program))?;
        }
        client.references().collect_garbage();
        Result::<_>::Ok(LIVE_BYTES.0.load(Relaxed))
    };
    let early = live_bytes_after(0..1000)?;
    let late = live_bytes_after(1000..10_000)?;
    println!("{early} bytes after 1,000 rounds, {late} after 10,000");
    assert!(late < early + 9000 * 4, "{early} bytes grew to {late}");
    assert_eq!((Arc::strong_count(&object), cleaner.live_count()), (1, 0));
    assert_eq!(client.statistics().compile_cache.compiles, 10_000);
    Ok(())
}
