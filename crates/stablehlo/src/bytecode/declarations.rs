//! What lies around functions' bodies: modules, meshes and signatures.

use hlostream_ir::error::{Result, ensure, err};

use super::Reader;
use super::cursor::Cursor;
use super::operations::EncodedHead;
use crate::attribute::AttributeValue;
use crate::syntax::{Function, Operation, Region};

impl Reader<'_> {
    pub(super) fn top_level(&mut self) -> Result<()> {
        let mut cursor = self.container.ops;
        let (op_count, _) = cursor.flagged()?;
        (0..op_count).try_for_each(|_| self.declaration(&mut cursor))
    }

    fn declaration(&mut self, cursor: &mut Cursor) -> Result<()> {
        let mut op = Box::<Operation>::default();
        let head = self.head(cursor, &mut op)?;
        match op.name.as_str() {
            "builtin.module" => self.module(cursor, &mut op, &head),
            "func" => self.function(cursor, &op, &head),
            "sdy.mesh" if head.region_count == 0 => self.mesh_declaration(&op),
            name => Err(err!(Unsupported, "unsupported op {name}")),
        }
    }

    fn module(
        &mut self,
        cursor: &mut Cursor,
        op: &mut Operation,
        head: &EncodedHead,
    ) -> Result<()> {
        self.regions(cursor, head, &mut Self::module_body)?;
        self.syntax.name = op.attributes.text("sym_name").cloned().unwrap_or_default();
        self.syntax.attributes.0.append(&mut op.attributes.0);
        Ok(())
    }

    fn module_body(&mut self, cursor: &mut Cursor) -> Result<()> {
        let mut body = Box::<Region>::default();
        if let Some(op_count) = self.open_region(cursor, &mut body)? {
            // Each function's slots count from 0, so none may reach a value around it.
            ensure!(body.parameters.is_empty(), InvalidProgram, "a module has parameters");
            for _ in 0..op_count {
                self.declaration(cursor)?;
            }
            self.values.close_region();
        }
        Ok(())
    }

    fn function(&mut self, cursor: &mut Cursor, op: &Operation, head: &EncodedHead) -> Result<()> {
        ensure!(head.region_count == 1, InvalidProgram, "a function needs one region");
        self.values.slot_count = 0;
        let mut body = None;
        self.regions(cursor, head, &mut |reader, cursor| {
            reader.region(cursor).map(|region| body = region)
        })?;
        let Some(body) = body else { return Ok(()) };
        let name = op.attributes.text("sym_name")?;
        let function = Function::new(op.position, body, self.values.slot_count, &op.attributes)?;
        let earlier = self.syntax.functions.insert(name.clone(), function);
        ensure!(earlier.is_none(), InvalidProgram, "@{name} is defined twice");
        Ok(())
    }

    fn mesh_declaration(&mut self, op: &Operation) -> Result<()> {
        let mesh = op.attributes.read("mesh", "a mesh", |found| match found {
            AttributeValue::Mesh(mesh) => Some((**mesh).clone()),
            _ => None,
        })?;
        self.syntax.meshes.insert(op.attributes.text("sym_name")?.clone(), mesh);
        Ok(())
    }
}
