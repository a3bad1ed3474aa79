//! The program under construction, and the one way in which ops are added to it.
//!
//! After the first mistake nothing more is added, and every operation gives an invalid value. The
//! draft's lock is never held while the user's code runs.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Value;
use super::value::{TensorValue, ValueKind};

use crate::error::{Error, Result, ensure, err};
use crate::ir::{Block, GraphBuilder, Op, Origin, ValueId, ValueIds};
use crate::runtime::HostParts;

type Caller = &'static Location<'static>;

/// A program that is being written. Clones, and all its values, append to the same program.
///
/// Operations record their first mistake here, and do nothing after it. [`check`](Self::check) and
/// [`build`](Self::build) return it.
#[derive(Clone)]
pub struct Builder(Arc<BuilderState>);

struct BuilderState {
    name: String,
    replicas: usize,
    draft: Mutex<Result<ProgramDraft>>,
    /// The user's line, while one of their calls is carried out by other operations.
    pinned: Mutex<Option<Caller>>,
}

pub(super) struct ProgramDraft {
    pub graph: GraphBuilder,
    pub parameters: Vec<DraftParameter>,
    pub host: HostParts,
    /// Values whose derivative is not that of the ops that compute them.
    pub slopes: FxHashMap<ValueId, Slope>,
    /// The serial numbers of the open blocks.
    scopes: Vec<usize>,
    blocks_opened: usize,
    owner: usize,
}

pub(super) struct DraftParameter {
    pub value: ValueId,
    pub name: String,
    pub donated: bool,
}

impl ProgramDraft {
    /// The id of a tensor that the innermost block may use.
    pub(super) fn id(&self, value: &Value) -> Result<ValueId> {
        let ours = value.builder().address() == self.owner;
        ensure!(ours, InvalidProgram, "the value belongs to another builder");
        let tensor = value.tensor()?;
        let visible = self.scopes.contains(&tensor.scope);
        ensure!(
            visible,
            InvalidProgram,
            "the value is used outside the loop or branch that made it"
        );
        Ok(tensor.id)
    }

    pub(super) fn ids(&self, values: &[Value]) -> Result<ValueIds> {
        values.iter().map(|value| self.id(value)).collect()
    }

    pub(super) fn open_block(&mut self) -> Result<()> {
        // The compiler and the printer recurse into blocks.
        const DEEPEST: usize = 256;
        let room = self.graph.depth() < DEEPEST;
        ensure!(room, LimitExceeded, "loops and branches nest more than {DEEPEST} deep");
        self.graph.open_block();
        self.blocks_opened += 1;
        self.scopes.push(self.blocks_opened);
        Ok(())
    }

    pub(super) fn close_block(&mut self, results: &[Value]) -> Result<Block> {
        let results = self.ids(results)?.into_vec();
        self.scopes.pop();
        Ok(self.graph.close_block(results))
    }

    fn tensor(&self, id: ValueId) -> ValueKind {
        let scope = self.scopes[self.graph.depth()];
        ValueKind::Tensor(TensorValue { id, shape: self.graph.shape(id).clone(), scope })
    }
}

impl Builder {
    /// Begins a program for one device. Errors and profiles call it `name`.
    pub fn new(name: &str) -> Self {
        Self::start(name, 1)
    }

    /// Begins a program that runs on `replicas` devices, which meet in its collectives.
    #[track_caller]
    pub fn replicated(name: &str, replicas: usize) -> Self {
        // Every collective lists the replicas, so their number must be bounded before one is made.
        const MOST: usize = 1 << 16;
        let builder = Self::start(name, replicas.clamp(1, MOST));
        if builder.replicas() != replicas {
            let _ = builder
                .fail(err!(InvalidProgram, "expected 1 to {MOST} replicas, found {replicas}"));
        }
        builder
    }

    fn start(name: &str, replicas: usize) -> Self {
        Self(Arc::new_cyclic(|shared: &std::sync::Weak<BuilderState>| {
            let draft = ProgramDraft {
                graph: GraphBuilder::new(),
                parameters: Vec::new(),
                host: HostParts::default(),
                slopes: FxHashMap::default(),
                scopes: vec![0],
                blocks_opened: 0,
                owner: shared.as_ptr().addr(),
            };
            let draft = Mutex::new(Ok(draft));
            let pinned = Mutex::default();
            BuilderState { name: name.to_owned(), replicas, draft, pinned }
        }))
    }

    /// The program's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many replicas the program runs.
    pub fn replicas(&self) -> usize {
        self.0.replicas
    }

    /// Returns the first mistake so far, which starts with the file, line and column that made it.
    pub fn check(&self) -> Result<()> {
        self.0.draft.lock().as_ref().map(drop).map_err(Error::clone)
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    #[track_caller]
    fn place(&self) -> Caller {
        self.0.pinned.lock().unwrap_or(Location::caller())
    }

    /// Runs `operations`, whose ops and mistakes are all put down to the caller's line.
    #[track_caller]
    pub(super) fn pinned<T>(&self, operations: impl FnOnce() -> T) -> T {
        self.pinned_at(self.place(), operations)
    }

    pub(super) fn pinned_at<T>(&self, place: Caller, operations: impl FnOnce() -> T) -> T {
        let outer = self.0.pinned.lock().replace(place);
        let outcome = operations();
        *self.0.pinned.lock() = outer;
        outcome
    }

    /// Changes the draft, unless there has been a mistake. An error becomes the first mistake.
    #[track_caller]
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut ProgramDraft) -> Result<T>) -> Result<T> {
        let place = self.place();
        let mut guard = self.0.draft.lock();
        let draft = guard.as_mut().map_err(|mistake| mistake.clone())?;
        let origin = &mut draft.graph.origin;
        let file =
            if *origin.file == *place.file() { origin.file.clone() } else { place.file().into() };
        *origin = Origin { file, line: place.line(), column: place.column() };
        change(draft).map_err(|error| {
            let mistake = error.at(place);
            let _draft = std::mem::replace(&mut *guard, Err(mistake.clone()));
            // Its host functions may have the user's destructors.
            drop(guard);
            mistake
        })
    }

    /// Takes the draft, after which the builder refuses every operation.
    pub(super) fn take(&self) -> Result<ProgramDraft> {
        self.check()?;
        let built = err!(InvalidProgram, "the program {} has already been built", self.name());
        std::mem::replace(&mut *self.0.draft.lock(), Err(built))
    }

    /// Records a mistake, and gives the value that stands for what could not be made.
    #[track_caller]
    pub(super) fn fail(&self, mistake: Error) -> Value {
        self.tensor(|_| Err(mistake))
    }

    /// A value made of other operations, whose mistakes are put down to the caller's line.
    #[track_caller]
    pub(super) fn compose(&self, operations: impl FnOnce() -> Result<Value>) -> Value {
        self.pinned(|| operations().unwrap_or_else(|mistake| self.fail(mistake)))
    }

    /// The `count` tensors that `make` appends, or as many invalid values.
    #[track_caller]
    pub(super) fn tensors(
        &self,
        count: usize,
        make: impl FnOnce(&mut ProgramDraft) -> Result<ValueIds>,
    ) -> Vec<Value> {
        let kinds =
            self.edit(|draft| Ok(make(draft)?.iter().map(|&id| draft.tensor(id)).collect()));
        let kinds = kinds.unwrap_or_else(|mistake| vec![ValueKind::Invalid(mistake); count]);
        kinds.into_iter().map(|kind| Value::new(self, kind)).collect()
    }

    #[track_caller]
    pub(super) fn tensor(&self, make: impl FnOnce(&mut ProgramDraft) -> Result<ValueId>) -> Value {
        let kind = self.edit(|draft| make(draft).map(|id| draft.tensor(id)));
        Value::new(self, kind.unwrap_or_else(ValueKind::Invalid))
    }

    /// Appends a core op that has one result.
    #[track_caller]
    pub(super) fn op(&self, op: Op, operands: &[Value]) -> Value {
        self.tensor(|draft| draft.graph.value(op, &draft.ids(operands)?))
    }

    /// Appends a core op that has `count` results.
    #[track_caller]
    pub(super) fn ops(&self, op: Op, operands: &[Value], count: usize) -> Vec<Value> {
        self.tensors(count, |draft| draft.graph.push(op, &draft.ids(operands)?, Vec::new()))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.name()).finish()
    }
}

/// A derivative that stands in for that of the ops which compute a value.
#[derive(Clone, Copy)]
pub(super) enum Slope {
    Zero,
    /// The value is an elementwise function of this one, and that is its derivative.
    Of(ValueId, fn(&Value) -> Value),
}
