//! The runtime's warnings, kept until a thread that waits for the runtime hands them to `logging`.

use std::fmt::{self, Write};
use std::sync::Once;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::pending::ring_all_doorbells;

/// More than these, while nothing waits, are dropped.
const MOST_KEPT: usize = 1000;

/// Whether each is an error, and its text.
static KEPT: Mutex<Vec<(bool, String)>> = Mutex::new(Vec::new());

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let mut kept = KEPT.lock();
        if kept.len() < MOST_KEPT {
            kept.push((*event.metadata().level() == Level::ERROR, text));
        }
        let is_first = kept.len() == 1;
        drop(kept);
        if is_first {
            ring_all_doorbells();
        }
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Starts keeping warnings. The command, which prints them itself, never calls this.
pub fn collect() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| _ = tracing::subscriber::set_global_default(Collector));
}

#[pyfunction]
pub fn take_warnings() -> Vec<(bool, String)> {
    std::mem::take(&mut *KEPT.lock())
}
