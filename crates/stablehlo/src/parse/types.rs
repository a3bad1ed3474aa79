//! Types. One that hlostream lacks is kept by name, so that all of them can be listed together.

use std::sync::Arc;

use hlostream_ir::error::{Result, err};
use hlostream_ir::tensor::{Dims, Shape};

use super::Parser;
use crate::attribute::Attributes;
use crate::types::{SYMBOLIC, Type, Types, element_type};

impl Parser<'_> {
    pub(super) fn value_type(&mut self) -> Result<Type> {
        if self.lexer.eat("tensor<") {
            self.tensor_type()
        } else if self.lexer.keyword("!stablehlo.token") || self.lexer.keyword("!shape.witness") {
            Ok(Type::Tuple(Vec::new()))
        } else if self.lexer.keyword("tuple") || self.lexer.keyword("!stablehlo.future") {
            let mut members = Vec::new();
            self.nested(|parser| {
                parser.list("<", ">", |parser| parser.value_type().map(|t| members.push(t)))
            })?;
            Ok(Type::Tuple(members))
        } else {
            // A scalar, as sizes are computed with, is a tensor of rank 0.
            let name = self.type_name()?;
            let scalar = element_type(name).map(|element| Type::Tensor(Shape::scalar(element)));
            Ok(scalar.unwrap_or_else(|| Type::Unsupported(name.into())))
        }
    }

    /// Passes a type other than a tensor, and gives its text without any long parameters.
    pub(super) fn type_name(&mut self) -> Result<&str> {
        let start = self.lexer.offset;
        if !self.lexer.eat("!") && !self.lexer.peek().is_ascii_alphabetic() {
            return Err(self.lexer.expected("a type"));
        }
        let length = self.lexer.offset - start + self.lexer.word()?.len();
        let short = &self.lexer.since(start)[..length];
        if self.lexer.peek() != b'<' {
            return Ok(short);
        }
        self.lexer.skip()?;
        Ok(Some(self.lexer.since(start)).filter(|whole| whole.len() <= 16).unwrap_or(short))
    }

    fn tensor_type(&mut self) -> Result<Type> {
        let start = self.lexer.offset;
        let ranked = !self.lexer.eat("*x");
        let dims = self.dimensions()?;
        let parsed = match self.scheme()? {
            Some(scheme) => {
                let parsed = Arc::new(scheme).of_tensor(dims);
                parsed.map_err(|error| self.lexer.place(start, error))?
            }
            None => {
                let name = self.type_name()?;
                let tensor =
                    element_type(name).map(|element| Type::Tensor(Shape::new(element, dims)));
                tensor.unwrap_or_else(|| Type::Unsupported(name.into()))
            }
        };
        let parsed = if ranked { parsed } else { Type::Unsupported("tensor<*>".into()) };

        if self.lexer.eat(",") {
            self.attribute()?;
        }
        self.lexer.expect(">")?;

        match &parsed {
            Type::Tensor(shape) if !shape.dims().contains(&SYMBOLIC) => {
                shape.check_size().map_err(|error| self.lexer.place(start, error))?;
            }
            _ => {}
        }
        Ok(parsed)
    }

    fn dimensions(&mut self) -> Result<Dims> {
        let start = self.lexer.offset;
        let mut dims = Dims::new();
        while matches!(self.lexer.peek(), b'0'..=b'9' | b'?') {
            if dims.len() == self.limits.rank {
                let error = err!(LimitExceeded, "the rank is above the limit of {}", dims.len());
                return Err(self.lexer.place(start, error));
            }
            dims.push(match self.lexer.eat("?") {
                true => SYMBOLIC,
                false => self.lexer.integer::<isize>()?.cast_unsigned(),
            });
            self.lexer.expect("x")?;
        }
        Ok(dims)
    }

    /// Types with commas between them.
    pub(super) fn types(&mut self) -> Result<Types> {
        let mut types = Types::from_buf([self.value_type()?]);
        while self.lexer.eat(",") {
            types.push(self.value_type()?);
        }
        Ok(types)
    }

    /// One type, or any number in parentheses.
    pub(super) fn result_types(&mut self) -> Result<Types> {
        self.annotated_result_types(drop)
    }

    /// Like `result_types`, and shows `visit` the attributes of each that is in parentheses.
    pub(super) fn annotated_result_types(
        &mut self,
        mut visit: impl FnMut(Attributes),
    ) -> Result<Types> {
        let mut types = Types::new();
        if self.lexer.peek() != b'(' {
            types.push(self.value_type()?);
            return Ok(types);
        }
        self.list("(", ")", |parser| {
            types.push(parser.value_type()?);
            let mut attributes = Attributes::default();
            parser.optional_attributes(&mut attributes).map(|()| visit(attributes))
        })?;
        Ok(types)
    }

    /// The first operand's type and the results'. Other operands' types are known without it.
    pub(super) fn function_type(&mut self) -> Result<(Option<Type>, Types)> {
        let mut first = None;
        self.list("(", ")", |parser| {
            parser.value_type().map(|parsed| _ = first.get_or_insert(parsed))
        })?;
        self.lexer.expect("->")?;
        Ok((first, self.result_types()?))
    }
}
