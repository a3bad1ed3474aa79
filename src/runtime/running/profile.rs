//! The time that executions spend in each step of their plans.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::runtime::program::compiled::Compiled;

/// Bounds the timeline at about 50 MB. The totals go on counting after it is full.
const MOST_EVENTS: usize = 1 << 20;

/// Collects step times from the launches that are [given](crate::Call::profile) it. An execution
/// adds its figures when it ends. A step's time includes whatever it waited for.
///
/// ```
/// # async fn rank(model: hlostream::Executable) -> hlostream::Result<()> {
/// let profile = hlostream::Profile::new();
/// model.call().profile(&profile).await?;
/// for step in profile.steps() {
///     println!("{:?} {} {}", step.total, step.origin, step.description);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Profile(Arc<ProfileRecord>);

struct ProfileRecord {
    epoch: Instant,
    data: Mutex<ProfileData>,
}

#[derive(Default)]
struct ProfileData {
    /// Each program, and where its steps begin in `steps`.
    programs: Vec<(Arc<Compiled>, usize)>,
    steps: Vec<StepProfile>,
    events: Vec<ProfileEvent>,
}

/// The totals of one step of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepProfile {
    /// Its number in its plan.
    pub step: usize,
    /// What it does.
    pub description: String,
    /// The file, line and column that it came from.
    pub origin: String,
    /// How often it ran.
    pub calls: u64,
    /// How long that took.
    pub total: Duration,
}

/// One run of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileEvent {
    /// The step's position in [`Profile::steps`].
    pub step: usize,
    /// The [id](crate::Execution::id) of the execution.
    pub execution: u64,
    /// The ordinal of the device.
    pub device: usize,
    /// When it began, counted from the making of the profile.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

impl Profile {
    /// An empty profile. Clones share their figures.
    pub fn new() -> Self {
        Self(Arc::new(ProfileRecord { epoch: Instant::now(), data: Mutex::default() }))
    }

    /// Every step of every program that was profiled, in the order of their plans.
    pub fn steps(&self) -> Vec<StepProfile> {
        self.0.data.lock().steps.clone()
    }

    /// The timeline, up to its first million events.
    pub fn events(&self) -> Vec<ProfileEvent> {
        self.0.data.lock().events.clone()
    }

    pub(crate) fn recorder(
        &self,
        program: &Arc<Compiled>,
        execution: u64,
        device: usize,
    ) -> Recorder {
        let mut data = self.0.data.lock();
        let plan = program.plan();
        let known = data.programs.iter().find(|(known, _)| Arc::ptr_eq(known, program));
        let first_step = known.map(|(_, first_step)| *first_step).unwrap_or_else(|| {
            let first_step = data.steps.len();
            data.programs.push((program.clone(), first_step));
            let steps = plan.steps.iter().zip(&plan.origins).enumerate();
            data.steps.extend(steps.map(|(step, (what, origin))| StepProfile {
                step,
                description: what.to_string(),
                origin: origin.to_string(),
                calls: 0,
                total: Duration::ZERO,
            }));
            first_step
        });
        let began = Instant::now();
        Recorder { profile: self.clone(), first_step, execution, device, began, events: Vec::new() }
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").finish_non_exhaustive()
    }
}

/// Gathers one replica's events, and adds them to the profile in batches.
pub(crate) struct Recorder {
    profile: Profile,
    first_step: usize,
    execution: u64,
    device: usize,
    /// When the current step did.
    began: Instant,
    events: Vec<ProfileEvent>,
}

impl Recorder {
    const BATCH: usize = 1024;

    pub(crate) fn begin_step(&mut self) {
        self.began = Instant::now();
    }

    pub(crate) fn end_step(&mut self, step: usize) {
        self.events.push(ProfileEvent {
            step: self.first_step + step,
            execution: self.execution,
            device: self.device,
            start: self.began - self.profile.0.epoch,
            duration: self.began.elapsed(),
        });
        if self.events.len() == Self::BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let mut data = self.profile.0.data.lock();
        for event in &self.events {
            data.steps[event.step].calls += 1;
            data.steps[event.step].total += event.duration;
        }
        let room = MOST_EVENTS - data.events.len();
        data.events.extend(self.events.drain(..).take(room));
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.flush();
    }
}
