//! Attributes, in the encodings of VHLO and of the builtin dialect.

use smol_str::SmolStr;

use super::Reader;
use super::container::{Dialect, Entry, Text};
use super::cursor::Cursor;
use super::types::AnyType;
use crate::error::Result;
use crate::ir::eval::Scalar;
use crate::stablehlo::attribute::{Attribute, Attributes};
use crate::stablehlo::syntax::Label;
use crate::tensor::ElementType;

/// What an attribute's code says about the data that follows it.
#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    List,
    Dictionary,
    Boolean,
    Unit,
    /// The number of one of these cases.
    Enum(&'static [&'static str]),
    Number,
    Text,
    Symbol,
    Type,
    Tensor,
    Resource,
    Array,
    NameLocation,
    UnknownLocation,
    /// No op's meaning depends on it.
    Opaque,
}

fn vhlo_encoding(code: u64) -> Encoding {
    match code {
        1 => Encoding::List,
        2 => Encoding::Boolean,
        3 => Encoding::Enum(&["EQ", "NE", "GE", "GT", "LE", "LT"]),
        4 => Encoding::Enum(&["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED", "WEAKORDER"]),
        6 => Encoding::Dictionary,
        7 => Encoding::Enum(&["FFT", "IFFT", "RFFT", "IRFFT"]),
        8 | 9 => Encoding::Number,
        11 => Encoding::Enum(&["DEFAULT", "HIGH", "HIGHEST"]),
        12 => Encoding::Enum(&["DEFAULT", "THREE_FRY", "PHILOX"]),
        13 => Encoding::Enum(&["INVALID", "UNIFORM", "NORMAL"]),
        14 => Encoding::Text,
        15 => Encoding::Tensor,
        16 => Encoding::Enum(&["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
        17 => Encoding::Type,
        _ => Encoding::Opaque,
    }
}

fn builtin_encoding(code: u64) -> Encoding {
    match code {
        0 => Encoding::List,
        1 => Encoding::Dictionary,
        2 | 3 => Encoding::Text,
        4 => Encoding::Symbol,
        6 => Encoding::Type,
        7 => Encoding::Unit,
        8 | 9 => Encoding::Number,
        14 => Encoding::NameLocation,
        15 => Encoding::UnknownLocation,
        16 => Encoding::Resource,
        17 => Encoding::Array,
        18 => Encoding::Tensor,
        _ => Encoding::Opaque,
    }
}

/// An attribute's encoding, and the data after its code.
fn open(Entry { dialect, is_text, mut data }: Entry) -> Result<(Encoding, Cursor)> {
    let encoding = match dialect {
        Dialect::Vhlo if !is_text => vhlo_encoding(data.unsigned()?),
        Dialect::Builtin if !is_text => builtin_encoding(data.unsigned()?),
        _ => Encoding::Opaque,
    };
    Ok((encoding, data))
}

impl<'b> Reader<'b> {
    /// The attribute whose index is next.
    pub(super) fn attribute(&mut self, cursor: &mut Cursor) -> Result<Attribute> {
        let index = cursor.index()?;
        self.attribute_at(cursor, index)
    }

    pub(super) fn attribute_at(&mut self, cursor: &Cursor, index: usize) -> Result<Attribute> {
        let entry = *cursor.look_up(&self.container.attributes, index, "attribute")?;
        self.remembered(|reader| &mut reader.attributes, index, |reader| reader.decode(entry))
    }

    /// The string or symbol whose index is next.
    pub(super) fn name(&mut self, cursor: &mut Cursor) -> Result<SmolStr> {
        match self.attribute(cursor)? {
            Attribute::Text(name) => Ok(name),
            _ => Err(cursor.corrupt("expected a name")),
        }
    }

    /// Reads the index of a dictionary, and adds its entries to an op's attributes.
    pub(super) fn add_dictionary(
        &mut self,
        cursor: &mut Cursor,
        attributes: &mut Attributes,
    ) -> Result<()> {
        match open(*cursor.pick(&self.container.attributes, "attribute")?)? {
            (Encoding::Dictionary, mut data) => data.list(|data| {
                let name = self.name(data)?;
                self.add_named(name, data, attributes)
            }),
            _ => Err(cursor.corrupt("expected a dictionary")),
        }
    }

    /// Reads the index of an op's attribute. Shardings are read only where they are more than hints.
    pub(super) fn add_named(
        &mut self,
        name: SmolStr,
        cursor: &mut Cursor,
        attributes: &mut Attributes,
    ) -> Result<()> {
        let value = match name.as_str() {
            "in_shardings" | "out_shardings" => self.shardings(cursor)?,
            "manual_axes" => self.manual_axes(cursor)?,
            "mesh" => Attribute::Mesh(self.mesh(cursor)?.into()),
            _ => self.attribute(cursor)?,
        };
        attributes.add(name, value);
        Ok(())
    }

    /// The location whose index is next, if it is a plain name.
    pub(super) fn label(&mut self, cursor: &mut Cursor) -> Result<Option<Label>> {
        let table = &self.container.attributes;
        let (Encoding::NameLocation, mut data) = open(*cursor.pick(table, "attribute")?)? else {
            return Ok(None);
        };
        let name = self.name(&mut data)?;
        let (place, _) = open(*data.pick(table, "attribute")?)?;
        Ok((place == Encoding::UnknownLocation).then_some(Label::Name(name)))
    }

    fn decode(&mut self, entry: Entry) -> Result<Attribute> {
        let (encoding, mut data) = open(entry)?;
        match encoding {
            Encoding::List => self.list(&mut data),
            Encoding::Dictionary => self.dictionary(&mut data),
            Encoding::Symbol => self.name(&mut data).map(Attribute::Text),
            _ => self.leaf(encoding, &mut data),
        }
    }

    fn list(&mut self, data: &mut Cursor) -> Result<Attribute> {
        let mut items = Vec::new();
        for _ in 0..data.index()? {
            items.push(self.attribute(data)?);
        }
        Ok(Attribute::list(items))
    }

    fn dictionary(&mut self, data: &mut Cursor) -> Result<Attribute> {
        let mut fields = Attributes::default();
        for _ in 0..data.index()? {
            fields.0.push((self.name(data)?, self.attribute(data)?));
        }
        Ok(Attribute::Dictionary(fields))
    }

    /// Kept apart so that its locals are not on the stack while lists nest.
    fn leaf(&mut self, encoding: Encoding, data: &mut Cursor) -> Result<Attribute> {
        Ok(match encoding {
            Encoding::Boolean => Attribute::Integer((data.unsigned()? != 0).into()),
            Encoding::Unit => Attribute::Integer(1),
            Encoding::Enum(cases) => {
                Attribute::Text(SmolStr::new_static(data.pick(cases, "case")?))
            }
            Encoding::Number => self.number(data)?,
            Encoding::Text => self.text(data)?,
            Encoding::Type => match self.any_type(data)? {
                AnyType::Function(results) => Attribute::Types(results.into()),
                _ => Attribute::Opaque,
            },
            Encoding::Tensor => self.dense(data)?,
            Encoding::Resource => self.dense_resource(data)?,
            Encoding::Array => self.array(data)?,
            _ => Attribute::Opaque,
        })
    }

    /// A string counts by its length, as each use of it may become a copy.
    fn text(&mut self, data: &mut Cursor) -> Result<Attribute> {
        let (length, text) = match data.pick(&self.container.strings, "string")?.clone() {
            Text::Utf8(text) => (text.len(), Attribute::Text(text)),
            Text::Bytes(bytes) => (bytes.len(), Attribute::Bytes(bytes)),
        };
        self.count_nodes(length / size_of::<Attribute>())?;
        Ok(text)
    }

    /// A type, and the bits of a value of it: raw if they fit in a byte.
    fn number(&mut self, data: &mut Cursor) -> Result<Attribute> {
        let Some(element) = self.real_type(data)? else { return Ok(Attribute::Opaque) };
        let bits = match element.size_bytes() {
            1 => data.byte()?.into(),
            _ => data.signed()?.cast_unsigned(),
        };
        Ok(Attribute::number(Scalar::from_bits(element, bits)))
    }

    /// What text writes as `array<i64: ..>`.
    fn array(&mut self, data: &mut Cursor) -> Result<Attribute> {
        let Some(element) = self.real_type(data)? else { return Ok(Attribute::Opaque) };
        let _count = data.index()?;
        let bytes = data.blob()?.rest();
        let count = bytes.len() / element.size_bytes();
        self.count_nodes(count)?;
        let items = (0..count).map(|index| Attribute::number(Scalar::load(element, bytes, index)));
        Ok(Attribute::list(items.collect()))
    }

    fn real_type(&mut self, data: &mut Cursor) -> Result<Option<ElementType>> {
        Ok(match self.any_type(data)? {
            AnyType::Element(element) if !element.is_complex() => Some(element),
            _ => None,
        })
    }
}
