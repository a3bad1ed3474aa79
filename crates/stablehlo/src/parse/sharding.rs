//! The meshes and shardings of the `sdy` dialect.

use hlostream_ir::error::{Result, err};
use smol_str::SmolStr;

use super::Parser;
use crate::attribute::{AttributeValue, Attributes, Mesh, MeshRef, Sharding};

impl Parser<'_> {
    pub(super) fn mesh_declaration(&mut self, generic: bool) -> Result<()> {
        let (name, mesh) = if generic {
            let start = self.lexer.offset;
            let attributes = self.generic_declaration(|_| Ok(()))?;
            match (attributes.get("sym_name"), attributes.get("mesh")) {
                (Some(AttributeValue::Text(name)), Some(AttributeValue::Mesh(mesh))) => {
                    (name.clone(), (**mesh).clone())
                }
                _ => return Err(self.lexer.invalid(start, "a mesh needs `sym_name` and `mesh`")),
            }
        } else {
            let name = self.lexer.symbol()?.into();
            self.lexer.expect("=")?;
            let mesh = self.mesh()?;
            self.optional_attributes(&mut Attributes::default())?;
            (name, mesh)
        };
        self.syntax.meshes.insert(name, mesh);
        Ok(())
    }

    /// `<["x"=2, ..], device_ids=[..]>`
    pub(super) fn mesh(&mut self) -> Result<Mesh> {
        let mut mesh = Mesh::default();
        self.lexer.expect("<")?;
        self.list("[", "]", |parser| {
            let name = parser.lexer.string()?.into();
            parser.lexer.expect("=")?;
            parser.lexer.integer().map(|size| mesh.axes.push((name, size)))
        })?;
        if self.lexer.eat(",") {
            self.lexer.expect("device_ids")?;
            self.lexer.expect("=")?;
            self.list("[", "]", |parser| {
                parser.lexer.integer().map(|id| mesh.partitions.push(id))
            })?;
        }
        self.lexer.expect(">").map(|()| mesh)
    }

    pub(super) fn shardings(&mut self) -> Result<AttributeValue> {
        let wrapped = self.lexer.eat("#sdy.sharding_per_value<");
        let mut shardings = Vec::new();
        self.list("[", "]", |parser| parser.sharding().map(|sharding| shardings.push(sharding)))?;
        if wrapped {
            self.lexer.expect(">")?;
        }
        Ok(AttributeValue::Shardings(shardings))
    }

    /// `<@mesh, [{"x"}, {}], replicated={..}>`
    fn sharding(&mut self) -> Result<Sharding> {
        self.lexer.expect("<")?;
        let mesh = match self.lexer.keyword("mesh") {
            true => MeshRef::Inline(self.mesh()?),
            false => MeshRef::Named(self.lexer.symbol()?.into()),
        };
        self.lexer.expect(",")?;
        let mut dims = Vec::new();
        self.list("[", "]", |parser| {
            dims.push(parser.axis_names()?);
            // A priority, such as `p1`.
            if parser.lexer.peek() == b'p' { parser.lexer.skip() } else { Ok(()) }
        })?;
        while self.lexer.eat(",") {
            if !self.lexer.keyword("replicated") {
                let error = err!(Unsupported, "unreduced shardings are not supported");
                return Err(self.lexer.place(self.lexer.offset, error));
            }
            self.lexer.expect("=")?;
            self.lexer.skip()?;
        }
        self.lexer.expect(">").map(|()| Sharding { mesh, dims })
    }

    pub(super) fn manual_axes(&mut self) -> Result<AttributeValue> {
        let wrapped = self.lexer.eat("#sdy<manual_axes");
        let names = self.axis_names()?;
        if wrapped {
            self.lexer.expect(">")?;
        }
        Ok(AttributeValue::List(names.into_iter().map(AttributeValue::Text).collect()))
    }

    /// `{"x", "y", ?}`
    fn axis_names(&mut self) -> Result<Vec<SmolStr>> {
        let mut names = Vec::new();
        self.list("{", "}", |parser| {
            if !parser.lexer.eat("?") {
                names.push(parser.lexer.string()?.into());
            }
            Ok(())
        })?;
        Ok(names)
    }
}
