//! Constant tensors. Elements are decoded straight into their final memory.

use hlostream_ir::error::{Error, Result, ensure, err};
use hlostream_ir::eval::Scalar;
use hlostream_ir::tensor::{Dims, ElementType, Literal, Shape};
use num_complex::Complex64;

use super::Parser;
use crate::attribute::{AttributeValue, TensorAttribute, TensorContents};
use crate::types::{SYMBOLIC, Type};

/// A resource begins with its alignment, which takes this many hex digits.
const ALIGNMENT_DIGITS: usize = 8;

impl<'t> Parser<'t> {
    /// `<elements> : type`. The elements can be read only once the type is known.
    pub(super) fn dense(&mut self) -> Result<AttributeValue> {
        self.lexer.expect("<")?;
        let start = self.lexer.offset;
        let length = self.pass_elements()?;
        self.tensor_attribute(|parser, shape| {
            let end = std::mem::replace(&mut parser.lexer.offset, start);
            let contents = parser.contents(shape, length)?;
            parser.lexer.expect(">")?;
            parser.lexer.offset = end;
            Ok(contents)
        })
    }

    /// Moves past the closing `>`, and gives the length of what is before it.
    fn pass_elements(&mut self) -> Result<usize> {
        let start = self.lexer.offset;
        while let Some(length) = memchr::memchr2(b'>', b'/', self.lexer.rest()) {
            self.lexer.advance(length);
            if self.lexer.eat(">") {
                return Ok(self.lexer.offset - start);
            }
            self.lexer.eat("/");
        }
        Err(self.lexer.invalid(start, "the file ends inside this constant"))
    }

    /// `<name> : type`
    pub(super) fn dense_resource(&mut self) -> Result<AttributeValue> {
        self.lexer.expect("<")?;
        let name = self.lexer.name()?;
        self.lexer.expect(">")?;
        self.tensor_attribute(|_, _| Ok(TensorContents::Resource(name.into())))
    }

    fn tensor_attribute(
        &mut self,
        contents: impl FnOnce(&mut Self, &Shape) -> Result<TensorContents>,
    ) -> Result<AttributeValue> {
        self.lexer.expect(":")?;
        let start = self.lexer.offset;
        match self.value_type()? {
            Type::Tensor(shape) if !shape.dims().contains(&SYMBOLIC) => Ok(AttributeValue::Tensor(
                TensorAttribute { contents: contents(self, &shape)?, shape }.into(),
            )),
            unsupported @ Type::Unsupported(_) => {
                Ok(AttributeValue::Types(Box::new([unsupported].into())))
            }
            _ => Err(self.lexer.invalid(start, "a constant needs a tensor type of known size")),
        }
    }

    fn contents(&mut self, shape: &Shape, text_length: usize) -> Result<TensorContents> {
        let start = self.lexer.offset;
        let element = shape.element_type();
        match self.lexer.peek() {
            b'"' => {
                let digits = self.hex_digits()?;
                from_hex(shape, digits).map_err(|error| self.lexer.place(start, error))
            }
            b'>' | b'[' if shape.element_count() > text_length => Err(self.misshapen(start, shape)),
            b'>' if shape.element_count() == 0 => {
                Literal::from_bytes(shape.clone(), &[]).map(TensorContents::Elements)
            }
            b'[' => Literal::build(shape.clone(), |bytes| self.elements(shape, bytes))
                .map(TensorContents::Elements),
            _ => Ok(TensorContents::Splat(self.element(element)?.to_literal(element))),
        }
    }

    fn misshapen(&self, offset: usize, shape: &Shape) -> Error {
        self.lexer.invalid(offset, format_args!("these elements do not form a {shape}"))
    }

    /// Reads nested lists, without recursion.
    fn elements(&mut self, shape: &Shape, bytes: &mut [u8]) -> Result<()> {
        let dims = shape.dims();
        let element = shape.element_type();
        // How many items each open list has had.
        let mut counts = Dims::new();
        let mut stored = 0;
        loop {
            let here = self.lexer.offset;
            let depth = counts.len();
            let full = depth > 0 && counts[depth - 1] == dims[depth - 1];
            match self.lexer.peek() {
                b']' if full => {
                    self.lexer.advance(1);
                    counts.pop();
                }
                b'[' if !full && depth < dims.len() => {
                    self.lexer.advance(1);
                    counts.push(0);
                    continue;
                }
                next if full || depth < dims.len() || matches!(next, b'[' | b']') => {
                    return Err(self.misshapen(here, shape));
                }
                _ => {
                    self.element(element)?.store(element, bytes, stored);
                    stored += 1;
                }
            }
            let Some(count) = counts.last_mut() else { return Ok(()) };
            *count += 1;
            if self.lexer.peek() != b']' {
                self.lexer.expect(",")?;
            }
        }
    }

    fn element(&mut self, element: ElementType) -> Result<Scalar> {
        if element.is_complex() {
            self.lexer.expect("(")?;
            let re = self.element(element.real())?.float();
            self.lexer.expect(",")?;
            let im = self.element(element.real())?.float();
            return self.lexer.expect(")").map(|()| Scalar::Complex(Complex64::new(re, im)));
        }
        let start = self.lexer.offset;
        let numeral = self.lexer.numeral()?;
        parse_element(numeral, element).ok_or_else(|| {
            self.lexer.invalid(start, format_args!("{numeral:.40} is not a value of {element}"))
        })
    }

    fn hex_digits(&mut self) -> Result<&'t [u8]> {
        let start = self.lexer.offset;
        let digits = self.lexer.raw_string()?.as_bytes().strip_prefix(b"0x");
        digits.ok_or_else(|| self.lexer.invalid(start, "expected hex data, which begins with 0x"))
    }

    /// The bytes of a resource.
    pub(super) fn resource(&mut self) -> Result<Literal> {
        let start = self.lexer.offset;
        let digits = self.hex_digits()?.get(ALIGNMENT_DIGITS..).unwrap_or_default();
        decode_hex(Shape::new(ElementType::U8, [digits.len() / 2]), digits)
            .map_err(|error| self.lexer.place(start, error))
    }
}

pub(super) fn parse_integer(numeral: &str) -> Option<i128> {
    let (sign, digits) = numeral.strip_prefix('-').map_or((1, numeral), |digits| (-1, digits));
    let magnitude = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    magnitude.ok().map(|magnitude| sign * i128::from(magnitude))
}

pub(super) fn parse_element(numeral: &str, element: ElementType) -> Option<Scalar> {
    if element.is_float() && !numeral.starts_with("0x") {
        return numeral.parse().ok().map(Scalar::Float);
    }
    let bits = match numeral {
        "true" => 1,
        "false" => 0,
        _ => parse_integer(numeral)?,
    };
    // MLIR's signless integers may be written as signed or as unsigned.
    let least = if element.is_unsigned() { 0 } else { -1 << (element.bits() - 1) };
    (least..1 << element.bits()).contains(&bits).then(|| Scalar::from_bits(element, bits as u64))
}

fn from_hex(shape: &Shape, digits: &[u8]) -> Result<TensorContents> {
    let element = shape.element_type();
    let count = shape.element_count();
    let length = digits.len() / 2;
    if length == shape.size_bytes() {
        return decode_hex(shape.clone(), digits).map(TensorContents::Elements);
    }
    // Older versions of MLIR pack booleans eight to a byte.
    if element == ElementType::Bool && length == count.div_ceil(8) && digits != b"01" {
        let packed = decode_hex(Shape::new(ElementType::U8, [length]), digits)?;
        return TensorContents::of_bits(shape, packed.as_bytes());
    }
    ensure!(
        length == element.size_bytes(),
        InvalidProgram,
        "{shape} takes {} bytes, but its hex data has {length}",
        shape.size_bytes()
    );
    decode_hex(Shape::scalar(element), digits).map(TensorContents::Splat)
}

fn decode_hex(shape: Shape, digits: &[u8]) -> Result<Literal> {
    let element = shape.element_type();
    Literal::build(shape, |bytes| {
        const_hex::decode_to_slice(digits, &mut *bytes)
            .map_err(|error| err!(InvalidProgram, "bad hex data: {error}"))?;
        element.clear_spare_bits(bytes);
        Ok(())
    })
}
