//! The bounded cache of compiled programs, in which concurrent requests for one key compile once.
//!
//! Its lock is never held during a compile. The least recently used entry goes first; one that is
//! still being compiled is neither counted nor evicted.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::CacheStatistics;
use super::compiled::{Body, Form, Key};
use super::demand::{Demand, Waiter};
use crate::config::CompileCacheConfig;
use crate::error::Result;

/// A compile that somebody waits for.
pub(super) struct Outcome {
    form: Arc<SetOnce<Result<Form>>>,
    waiter: Waiter,
}

impl Outcome {
    pub(super) async fn wait(self) -> Result<Form> {
        self.form.wait().await.clone()
    }

    pub(super) fn demand(&self) -> &Arc<Demand> {
        self.waiter.demand()
    }
}

pub(super) struct Cache {
    config: CompileCacheConfig,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Key, Entry>,
    clock: u64,
    statistics: CacheStatistics,
}

struct Entry {
    outcome: Arc<SetOnce<Result<Form>>>,
    demand: Arc<Demand>,
    last_used: u64,
    /// `None` while it is being compiled.
    size_bytes: Option<usize>,
}

impl Table {
    fn remove(&mut self, key: &Key) {
        if let Some(size_bytes) = self.entries.get(key).and_then(|entry| entry.size_bytes) {
            self.entries.remove(key);
            self.statistics.entries -= 1;
            self.statistics.bytes -= size_bytes;
        }
    }

    fn oldest(&self) -> Option<Key> {
        let done = self.entries.iter().filter(|(_, entry)| entry.size_bytes.is_some());
        done.min_by_key(|(_, entry)| entry.last_used).map(|(key, _)| key.clone())
    }
}

impl Cache {
    pub(super) fn new(config: CompileCacheConfig) -> Self {
        Self { config, table: Mutex::default() }
    }

    /// Where the outcome for `key` appears, and whether the caller is the one who must compile it
    /// and call [`complete`](Self::complete).
    pub(super) fn claim(&self, key: &Key) -> (Outcome, bool) {
        let table = &mut *self.table.lock();
        table.clock += 1;
        if let Some(entry) = table.entries.get_mut(key)
            && let Some(waiter) = entry.demand.join()
        {
            entry.last_used = table.clock;
            table.statistics.hits += 1;
            return (Outcome { form: entry.outcome.clone(), waiter }, false);
        }
        table.statistics.compiles += 1;
        let outcome = Outcome { form: Arc::default(), waiter: Waiter::first() };
        let entry = Entry {
            outcome: outcome.form.clone(),
            demand: outcome.demand().clone(),
            last_used: table.clock,
            size_bytes: None,
        };
        // A compile that was given up too late to stop it may have been kept.
        table.remove(key);
        table.entries.insert(key.clone(), entry);
        (outcome, true)
    }

    /// Gives `form` to all who wait for `key`, and keeps it unless it is an error or too large.
    pub(super) fn complete(&self, key: &Key, demand: &Arc<Demand>, form: Result<Form>) {
        let mut table = self.table.lock();
        // A compile that was given up may have been replaced by another.
        if !table.entries.get(key).is_some_and(|entry| Arc::ptr_eq(&entry.demand, demand)) {
            return;
        }
        let Some(entry) = table.entries.remove(key) else { return };
        let outcome = entry.outcome.clone();
        let size_bytes = form.as_ref().ok().map(|form| form.size_bytes);
        if let Some(bytes) = size_bytes.filter(|&bytes| bytes <= self.config.max_bytes) {
            let last_used = table.clock;
            table.entries.insert(key.clone(), Entry { size_bytes, last_used, ..entry });
            table.statistics.entries += 1;
            table.statistics.bytes += bytes;
        }
        while (table.statistics.entries > self.config.max_entries
            || table.statistics.bytes > self.config.max_bytes)
            && let Some(oldest) = table.oldest()
        {
            table.remove(&oldest);
            table.statistics.evictions += 1;
        }
        drop(table);
        let _ = outcome.set(form);
    }

    pub(super) fn forget(&self, key: &Key) {
        self.table.lock().remove(key);
    }

    /// Frees what the cached programs hold on devices and are not using.
    pub(super) fn release_device_memory(&self) {
        let outcomes: Vec<_> =
            self.table.lock().entries.values().map(|e| e.outcome.clone()).collect();
        for outcome in outcomes {
            if let Some(Ok(Form { body: Body::Compiled(compiled), .. })) = outcome.get() {
                compiled.release_constants();
            }
        }
    }

    pub(super) fn statistics(&self) -> CacheStatistics {
        self.table.lock().statistics
    }
}
