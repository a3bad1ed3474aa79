//! Reads arbitrary bytes as text, an artifact or an export, and imports, prints and evaluates them.
//! From the project's root:
//!
//!     mkdir -p fuzz/corpus
//!     cargo fuzz run --sanitizer none program fuzz/corpus tests/programs tests/loading/programs \
//!         -- -max_total_time=900
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hlostream::check_program(bytes));
