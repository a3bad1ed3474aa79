//! The pretty forms of the `arith`, `shape`, `tensor` and `cf` ops with which torch-mlir computes
//! sizes. Many leave their result's type unsaid.

use hlostream_ir::error::Result;
use hlostream_ir::tensor::{ElementType, Shape};
use smallvec::smallvec;

use super::Parser;
use crate::attribute::AttributeValue;
use crate::syntax::Operation;
use crate::types::{Type, Types};

pub(super) fn is_size_op(name: &str) -> bool {
    ["arith.", "shape.", "tensor.", "cf."].iter().any(|dialect| name.starts_with(dialect))
}

impl Parser<'_> {
    pub(super) fn size_form(&mut self, op: &mut Operation) -> Result<()> {
        match op.name.as_str() {
            "shape.assuming" => self.assuming(op),
            _ => self.flat_size_form(op),
        }
    }

    /// `%witness -> (types) {..}`
    fn assuming(&mut self, op: &mut Operation) -> Result<()> {
        op.operands.push(self.operand()?);
        if self.lexer.eat("->") {
            op.results = self.result_types()?;
        }
        self.add_region(op, Vec::new())
    }

    fn flat_size_form(&mut self, op: &mut Operation) -> Result<()> {
        self.optional_attributes(&mut op.attributes)?;
        self.size_operands(op)?;
        self.optional_attributes(&mut op.attributes)?;
        let mut written = if self.lexer.eat(":") { self.types()? } else { Types::new() };
        if self.lexer.eat("->") || self.lexer.keyword("to") {
            written = self.types()?;
        }

        let scalar = |element| Type::Tensor(Shape::scalar(element));
        op.results = match (op.name.as_str(), written.pop()) {
            ("cf.assert", _) => Types::new(),
            ("shape.assuming_all" | "shape.const_witness", _) => smallvec![Type::Tuple(Vec::new())],
            (name, _) if name.starts_with("shape.cstr_") => smallvec![Type::Tuple(Vec::new())],
            ("tensor.dim", _) => smallvec![scalar(ElementType::I64)],
            ("tensor.extract", Some(Type::Tensor(shape))) => {
                smallvec![scalar(shape.element_type())]
            }
            ("arith.cmpi", Some(Type::Tensor(shape))) => {
                smallvec![Type::Tensor(shape.with_element(ElementType::Bool))]
            }
            ("arith.constant", None) => match op.attributes.get("value") {
                Some(AttributeValue::Tensor(tensor)) => {
                    smallvec![Type::Tensor(tensor.shape.clone())]
                }
                _ => smallvec![scalar(ElementType::Bool)],
            },
            (_, Some(last)) => smallvec![last],
            (_, None) => return Err(self.lexer.expected("`:`")),
        };
        Ok(())
    }

    /// Everything before the types.
    fn size_operands(&mut self, op: &mut Operation) -> Result<()> {
        match op.name.as_str() {
            "arith.constant" => {
                return self.scalar_or_tensor().map(|x| op.attributes.set("value", x));
            }
            "shape.const_shape" => return self.attribute().map(|x| op.attributes.set("shape", x)),
            "shape.const_witness" => {
                return self.attribute().map(|x| op.attributes.set("passing", x));
            }
            "arith.cmpi" => {
                op.attributes.set("predicate", AttributeValue::Text(self.lexer.word()?.into()));
                self.lexer.expect(",")?;
            }
            _ => {}
        }
        while self.lexer.peek() == b'%' {
            op.operands.push(self.operand()?);
            if self.lexer.peek() == b'[' {
                self.list("[", "]", |parser| parser.operand().map(|slot| op.operands.push(slot)))?;
            }
            if !self.lexer.eat(",") {
                break;
            }
            if self.lexer.peek() == b'"' {
                op.attributes.set("msg", self.attribute()?);
                break;
            }
        }
        // These flags only allow optimisations.
        if self.lexer.keyword("overflow") || self.lexer.keyword("fastmath") {
            self.lexer.skip()?;
        }
        Ok(())
    }

    /// A constant's value. The type of a number is left to be read as the op's.
    fn scalar_or_tensor(&mut self) -> Result<AttributeValue> {
        let is_number = matches!(self.lexer.peek(), b'-' | b'0'..=b'9');
        let start = self.lexer.offset;
        let value = self.attribute()?;
        if is_number {
            self.lexer.offset = start;
            self.lexer.peek();
            self.lexer.numeral()?;
        }
        Ok(value)
    }
}
