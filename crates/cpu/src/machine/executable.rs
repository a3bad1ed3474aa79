//! Gathers functions into one piece of code, and runs them.

use std::sync::Arc;

use hlostream_ir::error::Result;

use super::callout::Callout;
use super::function::{EntryPoint, Label, MachineFunction, RunParameter};
use super::interpret::Interpreted;
use super::native::Native;
use super::promote::promote;
use super::target::CodeTarget;
use crate::address::Address;
use crate::context::Scratch;

pub(crate) struct Linker {
    pub target: CodeTarget,
    functions: Vec<(MachineFunction, Vec<Label>)>,
}

impl Linker {
    pub(crate) fn new(target: CodeTarget) -> Self {
        Self { target, functions: Vec::new() }
    }

    /// Adds a function, and gives an entry for each of `labels`.
    pub(crate) fn add(
        &mut self,
        mut function: MachineFunction,
        labels: Vec<Label>,
    ) -> Vec<EntryPoint> {
        promote(&mut function);
        let entry = |index| EntryPoint { function: self.functions.len(), index };
        let entries = (0..labels.len()).map(entry).collect();
        self.functions.push((function, labels));
        entries
    }

    /// Machine code if that is wanted and the system allows it; otherwise interpreted functions.
    pub(crate) fn finish(mut self) -> Result<LinkedCode> {
        let callouts = self.functions.iter().flat_map(|(function, _)| &function.callouts);
        let callouts = callouts.cloned().collect();
        let level = self.target.level;
        if self.target.machine_code
            && let Some(native) = Native::new(level, &mut self.functions)?
        {
            let workspace_bytes = native.workspace_bytes;
            return Ok(LinkedCode {
                form: Implementation::Native(native),
                workspace_bytes,
                _callouts: callouts,
            });
        }
        let interpreted = |(function, labels): (MachineFunction, Vec<Label>)| {
            Interpreted::new(self.target, function, &labels)
        };
        let functions: Vec<_> = self.functions.into_iter().map(interpreted).collect();
        let workspace_bytes = functions.iter().map(|each| each.workspace_bytes).max().unwrap_or(0);
        Ok(LinkedCode {
            form: Implementation::Interpreted(functions),
            workspace_bytes,
            _callouts: callouts,
        })
    }
}

pub(crate) struct LinkedCode {
    form: Implementation,
    workspace_bytes: usize,
    /// Machine code holds their addresses.
    _callouts: Vec<Arc<Callout>>,
}

enum Implementation {
    Native(Native),
    Interpreted(Vec<Interpreted>),
}

/// The workspace: the memory in which one thread's functions keep their parameters, buffers and spare values.
pub(crate) struct Locals {
    address: Address,
    _memory: Scratch,
}

impl Locals {
    pub(crate) fn set(&mut self, parameter: RunParameter, value: i64) {
        // SAFETY: every function reserves the first words of the workspace for the parameters.
        unsafe { self.address.get::<i64>().add(parameter as usize).write(value) };
    }

    /// What a parameter that was set has become.
    pub(crate) fn get(&self, parameter: RunParameter) -> i64 {
        // SAFETY: the parameter's word is within the workspace, whose bytes are all set.
        unsafe { self.address.get::<i64>().add(parameter as usize).read() }
    }
}

impl LinkedCode {
    pub(crate) fn size_bytes(&self) -> usize {
        match &self.form {
            Implementation::Native(native) => native.size_bytes(),
            Implementation::Interpreted(functions) => {
                functions.iter().map(Interpreted::size_bytes).sum()
            }
        }
    }

    pub(crate) fn locals(&self) -> Locals {
        let mut memory = Scratch::new(self.workspace_bytes.max(64));
        Locals { address: memory.address(), _memory: memory }
    }

    /// Runs from `entry`, and gives the number that the function returns.
    ///
    /// # Safety
    /// The entry and the locals must be this executable's, with the parameters set that the
    /// function reads. `bases` must have every base that it uses, valid for its loads and stores,
    /// and no other thread may write what it reads or touch what it writes.
    #[inline]
    pub(crate) unsafe fn run(
        &self,
        entry: EntryPoint,
        bases: &[usize],
        locals: &mut Locals,
    ) -> usize {
        let memory = locals.address.get::<u8>();
        // SAFETY: the entry is one that `Linker::add` gave for these functions, and the workspace
        // has the size that the largest needs.
        unsafe {
            match &self.form {
                Implementation::Native(native) => native.run(entry, bases, memory),
                Implementation::Interpreted(all) => {
                    all[entry.function].run(entry.index, bases, memory)
                }
            }
        }
    }
}
