//! The steps from functions to an [`Image`] that every processor shares.

use hlostream_ir::error::Result;

use super::coalesce::coalesce;
use super::function::{Image, Label, MachineFunction};

/// A place in the code, which can be jumped to before it is known.
#[derive(Clone, Copy)]
pub(super) struct JumpTarget(pub usize);

/// One processor's machine code, as it is written.
pub(super) trait CodeWriter: Default {
    fn mark(&mut self) -> JumpTarget;

    /// Where a mark was placed, counted from the way in.
    fn offset_of(&self, mark: JumpTarget) -> usize;

    /// The code with its constants, and the offset of the way in.
    fn finish(self) -> Result<(Vec<u8>, usize)>;
}

/// What a processor's emitter adds to its writer.
pub(super) trait FunctionWriter: CodeWriter {
    /// Writes the way in, and gives the way out.
    fn trampoline(&mut self) -> JumpTarget;

    /// Writes a function whose labels go to `places`, and gives the workspace that it needs.
    fn function(
        &mut self,
        function: &mut MachineFunction,
        entries: &[Label],
        places: &[JumpTarget],
        exit: JumpTarget,
    ) -> usize;
}

pub(super) fn assemble<W: FunctionWriter>(
    functions: &mut [(MachineFunction, Vec<Label>)],
) -> Result<Image> {
    let mut writer = W::default();
    let exit = writer.trampoline();

    let mut entries = Vec::with_capacity(functions.len());
    let mut workspace_bytes = 0;
    for (function, labels) in functions {
        coalesce(function);
        let places: Vec<JumpTarget> = (0..function.label_count).map(|_| writer.mark()).collect();
        let needed = writer.function(function, labels, &places, exit);
        workspace_bytes = needed.max(workspace_bytes);
        let offset = |label: &Label| writer.offset_of(places[label.0 as usize]);
        entries.push(labels.iter().map(offset).collect::<Vec<_>>());
    }

    let (bytes, trampoline) = writer.finish()?;
    entries.iter_mut().flatten().for_each(|offset| *offset += trampoline);
    Ok(Image { bytes, trampoline, entries, workspace_bytes })
}
