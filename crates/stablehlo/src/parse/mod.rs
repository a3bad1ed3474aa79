//! MLIR text to the syntax tree, by recursive descent. This file reads what lies around functions'
//! bodies: modules, signatures, locations and resources.

mod attributes;
mod lexer;
mod operations;
mod pretty;
mod quantised;
mod sharding;
mod sizes;
mod tensors;
mod types;

use hlostream_ir::Limits;
use hlostream_ir::error::{Error, Result, err};
use lexer::Lexer;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::attribute::{AttributeValue, Attributes};
use super::syntax::{
    DeclaredParameter, Function, LocationName, Region, SPARE_DEPTH, Syntax, ValueSlot,
};
use super::types::Types;

/// Parses a whole file. `is_known` tells the ops whose pretty form can be read from those that
/// have to be skipped.
pub(super) fn parse(
    text: &str,
    file: &str,
    limits: &Limits,
    is_known: fn(&str) -> bool,
) -> Result<Syntax> {
    let mut parser = Parser {
        lexer: Lexer::new(text, file),
        limits,
        is_known,
        syntax: Syntax::default(),
        depth: 0,
        values: FxHashMap::default(),
        in_scope: Vec::new(),
        slot_count: 0,
    };
    while !parser.lexer.rest().is_empty() {
        match parser.lexer.peek() {
            b'#' => parser.alias()?,
            b'{' => parser.metadata()?,
            _ => parser.declaration()?,
        }
    }
    Ok(parser.syntax)
}

struct Parser<'t> {
    lexer: Lexer<'t>,
    limits: &'t Limits,
    is_known: fn(&str) -> bool,
    syntax: Syntax,
    depth: usize,
    /// The first slot and the number of slots of each visible name.
    values: FxHashMap<&'t str, (ValueSlot, usize)>,
    /// The visible names, in order of definition.
    in_scope: Vec<&'t str>,
    slot_count: usize,
}

impl<'t> Parser<'t> {
    /// Runs a step that may recurse.
    fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth.saturating_sub(SPARE_DEPTH) >= self.limits.nesting_depth {
            return Err(self.too_deep());
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    fn too_deep(&self) -> Error {
        let limit = self.limits.nesting_depth;
        self.lexer.place(
            self.lexer.offset,
            err!(LimitExceeded, "nesting is deeper than the limit of {limit}"),
        )
    }

    /// Reads items with commas between them, inside brackets.
    fn list(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.lexer.expect(open)?;
        while !self.lexer.eat(close) {
            item(self)?;
            if !self.lexer.eat(",") {
                return self.lexer.expect(close);
            }
        }
        Ok(())
    }

    fn declaration(&mut self) -> Result<()> {
        let start = self.lexer.offset;
        let generic = self.lexer.peek() == b'"';
        let name = self.lexer.name().map_err(|_| self.lexer.expected("a module or a function"))?;
        match &*name {
            "module" | "builtin.module" => self.nested(|parser| parser.module(generic))?,
            "func.func" => self.function(generic)?,
            "sdy.mesh" => self.mesh_declaration(generic)?,
            _ if name.contains('.') => {
                return Err(self.lexer.place(start, err!(Unsupported, "unsupported op {name}")));
            }
            _ => {
                self.lexer.offset = start;
                return Err(self.lexer.expected("a module or a function"));
            }
        }
        self.location().map(drop)
    }

    /// Reads a generic declaration after its name: its attributes, around whatever `body` reads.
    fn generic_declaration(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Attributes> {
        let mut attributes = Attributes::default();
        self.lexer.expect("(")?;
        self.lexer.expect(")")?;
        self.properties(&mut attributes)?;
        if self.lexer.eat("(") {
            body(self)?;
            self.lexer.expect(")")?;
        }
        self.optional_attributes(&mut attributes)?;
        self.lexer.expect(":")?;
        self.function_type()?;
        Ok(attributes)
    }

    fn module(&mut self, generic: bool) -> Result<()> {
        let mut attributes = Attributes::default();
        if generic {
            attributes = self.generic_declaration(Self::module_body)?;
        } else {
            if self.lexer.peek() == b'@' {
                attributes.set("sym_name", AttributeValue::Text(self.lexer.symbol()?.into()));
            }
            self.keyword_attributes(&mut attributes)?;
            self.module_body()?;
        }
        self.syntax.name = attributes.text("sym_name").cloned().unwrap_or_default();
        self.syntax.attributes.0.append(&mut attributes.0);
        Ok(())
    }

    fn module_body(&mut self) -> Result<()> {
        self.lexer.expect("{")?;
        while !self.lexer.eat("}") {
            self.declaration()?;
        }
        Ok(())
    }

    fn function(&mut self, generic: bool) -> Result<()> {
        let start = self.lexer.offset;
        let position = self.lexer.position();
        self.slot_count = 0;
        let parsed = if generic { self.generic_function()? } else { self.pretty_function()? };
        let (attributes, Some(body)) = parsed else { return Ok(()) };
        let place = |error| self.lexer.place(start, error);
        let function =
            Function::new(position, body, self.slot_count, &attributes).map_err(place)?;
        let name = attributes.text("sym_name").map_err(place)?;
        match self.syntax.functions.insert(name.clone(), function) {
            Some(_) => Err(self.lexer.invalid(start, format_args!("@{name} is defined twice"))),
            None => Ok(()),
        }
    }

    /// The attributes that its generic form would have, and its body.
    fn pretty_function(&mut self) -> Result<(Attributes, Option<Region>)> {
        if self.lexer.peek() != b'@' {
            self.lexer.word()?;
        }
        let mut attributes = Attributes::default();
        attributes.set("sym_name", AttributeValue::Text(self.lexer.symbol()?.into()));
        let parameters = self.parameters()?;
        let mut of_results = Vec::new();
        let results = match self.lexer.eat("->") {
            true => {
                self.annotated_result_types(|own| of_results.push(AttributeValue::Dictionary(own)))?
            }
            false => Types::new(),
        };
        attributes.set("function_type", AttributeValue::Types(results.into()));
        attributes.set("res_attrs", AttributeValue::List(of_results));
        self.keyword_attributes(&mut Attributes::default())?;
        let body = (self.lexer.peek() == b'{').then(|| self.region(parameters)).transpose()?;
        Ok((attributes, body))
    }

    fn generic_function(&mut self) -> Result<(Attributes, Option<Region>)> {
        let mut body = None;
        let attributes = self.generic_declaration(|parser| {
            body = Some(parser.region(Vec::new())?);
            Ok(())
        })?;
        Ok((attributes, body))
    }

    /// `(%name: type {attributes} loc(..), ..)`
    fn parameters(&mut self) -> Result<Vec<(&'t str, DeclaredParameter)>> {
        let mut parameters = Vec::new();
        self.list("(", ")", |parser| {
            let mut name = "";
            if parser.lexer.peek() == b'%' {
                name = parser.lexer.sigil_name("%")?;
                parser.lexer.expect(":")?;
            }
            let mut parameter = DeclaredParameter::of(parser.value_type()?);
            parser.optional_attributes(&mut parameter.attributes)?;
            parameter.label = parser.location()?;
            parameters.push((name, parameter));
            Ok(())
        })?;
        Ok(parameters)
    }

    /// Passes a location, if one is next, and gives it if it may be a name.
    fn location(&mut self) -> Result<Option<LocationName>> {
        if !self.lexer.keyword("loc") {
            return Ok(None);
        }
        let start = self.lexer.offset;
        self.lexer.expect("(")?;
        let label = match self.lexer.peek() {
            b'#' => Some(LocationName::Alias(self.lexer.sigil_name("#")?.into())),
            b'"' => Some(LocationName::Name(self.lexer.string()?.into())),
            _ => None,
        };
        if self.lexer.eat(")") {
            return Ok(label);
        }
        self.lexer.offset = start;
        self.lexer.skip().map(|()| None)
    }

    fn alias(&mut self) -> Result<()> {
        let alias = self.lexer.sigil_name("#")?;
        self.lexer.expect("=")?;
        if self.lexer.peek_word() != "loc" {
            self.attribute()?;
        } else if let Some(LocationName::Name(name)) = self.location()? {
            self.syntax.labels.insert(alias.into(), name);
        }
        Ok(())
    }

    /// `{-# dialect_resources: { builtin: { name: "0x..", .. } } #-}`
    fn metadata(&mut self) -> Result<()> {
        self.list("{-#", "#-}", |parser| {
            let section = parser.key()?;
            parser.list("{", "}", |parser| {
                if parser.key()? != "builtin" || section != "dialect_resources" {
                    return parser.lexer.skip();
                }
                parser.list("{", "}", |parser| {
                    let name = parser.key()?;
                    let bytes = parser.resource()?;
                    parser.syntax.resources.insert(name, bytes);
                    Ok(())
                })
            })
        })
    }

    fn key(&mut self) -> Result<SmolStr> {
        let key = self.lexer.name()?;
        self.lexer.expect(":").map(|()| key.into())
    }
}
