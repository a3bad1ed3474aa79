//! Regions, value names, and ops in the generic form.
//!
//! `region`, `operation` and the forms that have regions call each other, so they keep their
//! frames small by leaving all else to helpers.

use hlostream_ir::error::{Result, err};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::Parser;
use crate::attribute::AttributeValue;
use crate::syntax::{DeclaredParameter, Operation, Region, ValueSlot, ValueSlots};

/// What comes before an op's operands.
struct TextHead<'t> {
    start: usize,
    /// Each name that the op defines, and how many results it stands for.
    names: SmallVec<[(&'t str, usize); 2]>,
    result_count: usize,
    generic: bool,
}

/// An op's name in the syntax tree.
pub(super) fn short_name(name: &str) -> SmolStr {
    match name {
        "return" | "func.return" | "sdy.return" | "shape.assuming_yield" => {
            SmolStr::new_static("return")
        }
        "call" => SmolStr::new_static("func.call"),
        _ => name.strip_prefix("stablehlo.").unwrap_or(name).into(),
    }
}

impl<'t> Parser<'t> {
    /// A region of one block, whose parameters came before it or are in its header.
    pub(super) fn region(
        &mut self,
        parameters: Vec<(&'t str, DeclaredParameter)>,
    ) -> Result<Region> {
        let outer_names = self.in_scope.len();
        let mut region = self.open_region(parameters)?;
        self.nested(|parser| {
            while parser.lexer.peek() != b'}' {
                parser.refuse_another_block()?;
                parser.operation(region.operations.push_mut(Operation::default()))?;
            }
            Ok(())
        })?;
        self.close_region(&mut region, outer_names).map(|()| region)
    }

    fn refuse_another_block(&mut self) -> Result<()> {
        if self.lexer.peek() != b'^' {
            return Ok(());
        }
        let reason = "a region has a second block: branches such as cf.br must be written as \
                      stablehlo.while or stablehlo.case";
        Err(self.lexer.place(self.lexer.offset, err!(Unsupported, "{reason}")))
    }

    fn open_region(&mut self, mut parameters: Vec<(&'t str, DeclaredParameter)>) -> Result<Region> {
        let start = self.lexer.offset;
        self.lexer.expect("{")?;
        if self.lexer.peek() == b'^' {
            self.lexer.sigil_name("^")?;
            if self.lexer.peek() == b'(' {
                parameters = self.parameters()?;
            }
            self.lexer.expect(":")?;
        }
        let mut region = Region { first_slot: self.slot_count, ..Region::default() };
        for (name, parameter) in parameters {
            self.define(name, 1, start)?;
            region.parameters.push(parameter);
        }
        Ok(region)
    }

    fn close_region(&mut self, region: &mut Region, outer_names: usize) -> Result<()> {
        for name in self.in_scope.drain(outer_names..) {
            self.values.remove(name);
        }
        let Some(last) = region.operations.pop_if(|last| last.name == "return") else {
            return Err(self
                .lexer
                .invalid(self.lexer.offset, "the block has no return at its end"));
        };
        region.returned = last.operands;
        region.return_position = last.position;
        self.lexer.expect("}")
    }

    fn define(&mut self, name: &'t str, count: usize, offset: usize) -> Result<()> {
        if self.values.insert(name, (self.slot_count, count)).is_some() {
            return Err(self.lexer.invalid(offset, format_args!("%{name} is defined twice")));
        }
        self.in_scope.push(name);
        self.slot_count += count;
        Ok(())
    }

    pub(super) fn operand(&mut self) -> Result<ValueSlot> {
        let start = self.lexer.offset;
        let name = self.lexer.sigil_name("%")?;
        let index = if self.lexer.eat("#") { self.lexer.integer()? } else { 0 };
        match self.values.get(name) {
            Some(&(first, count)) if index < count => Ok(first + index),
            Some(_) => {
                Err(self.lexer.invalid(start, format_args!("%{name} has no result {index}")))
            }
            None => Err(self.lexer.invalid(start, format_args!("%{name} is not defined"))),
        }
    }

    /// `(%a, %b)`
    pub(super) fn operand_list(&mut self, operands: &mut ValueSlots) -> Result<()> {
        self.list("(", ")", |parser| parser.operand().map(|slot| operands.push(slot)))
    }

    fn operation(&mut self, op: &mut Operation) -> Result<()> {
        // Nobody may be waiting for this compile any more.
        hlostream_ir::interrupt::check()?;
        let head = self.head(op)?;
        match head.generic {
            true => self.generic_form(op),
            false => self.pretty_form(op, head.result_count),
        }?;
        self.finish(op, &head)
    }

    fn head(&mut self, op: &mut Operation) -> Result<TextHead<'t>> {
        op.position = self.lexer.position();
        let start = self.lexer.offset;
        let mut names = SmallVec::new();
        while self.lexer.peek() == b'%' {
            let name = self.lexer.sigil_name("%")?;
            let count = if self.lexer.eat(":") { self.lexer.integer::<u16>()?.into() } else { 1 };
            names.push((name, count));
            if !self.lexer.eat(",") {
                self.lexer.expect("=")?;
                break;
            }
        }
        let generic = self.lexer.peek() == b'"';
        if !generic && !self.lexer.peek().is_ascii_alphabetic() {
            return Err(self.lexer.expected("an op"));
        }
        op.name = short_name(&self.lexer.name()?);
        let result_count = names.iter().map(|(_, count)| count).sum();
        Ok(TextHead { start, names, result_count, generic })
    }

    pub(super) fn generic_form(&mut self, op: &mut Operation) -> Result<()> {
        self.operand_list(&mut op.operands)?;
        self.properties(&mut op.attributes)?;
        if self.lexer.peek() == b'(' {
            self.list("(", ")", |parser| parser.add_region(op, Vec::new()))?;
        }
        self.optional_attributes(&mut op.attributes)?;
        self.signature(op)
    }

    pub(super) fn add_region(
        &mut self,
        op: &mut Operation,
        parameters: Vec<(&'t str, DeclaredParameter)>,
    ) -> Result<()> {
        self.region(parameters).map(|region| op.regions.push(region))
    }

    /// `: (operands) -> results`
    pub(super) fn signature(&mut self, op: &mut Operation) -> Result<()> {
        self.lexer.expect(":")?;
        let (operand, results) = self.function_type()?;
        op.results = results;
        // A tuple's structure is not kept anywhere else.
        if op.name == "get_tuple_element" {
            op.attributes
                .set("tuple", AttributeValue::Types(Box::new(operand.into_iter().collect())));
        }
        Ok(())
    }

    fn finish(&mut self, op: &mut Operation, head: &TextHead<'t>) -> Result<()> {
        self.location()?;
        let named = head.result_count;
        let typed = op.results.len();
        if named != typed && named > 0 && (self.is_known)(&op.name) {
            let message =
                format_args!("{}: {named} results are named, but its type has {typed}", op.name);
            return Err(self.lexer.invalid(head.start, message));
        }
        op.first_result = self.slot_count;
        for &(name, count) in &head.names {
            self.define(name, count, head.start)?;
        }
        self.slot_count += typed.saturating_sub(named);
        op.unwrap_call(self.is_known)
            .map_err(|error| self.lexer.place(head.start, error.at(&op.name)))
    }
}
