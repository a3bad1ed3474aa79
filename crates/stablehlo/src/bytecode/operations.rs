//! Ops and their regions.
//!
//! `region`, `operation` and `regions` call each other, so they keep their frames small by leaving
//! all else to helpers.

use hlostream_ir::error::{Result, ensure, err};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::container::{OpName, nested_section, since};
use super::cursor::Cursor;
use super::values::Numbered;
use super::{Reader, vhlo};
use crate::attribute::{AttributeValue, Attributes};
use crate::import::is_known;
use crate::syntax::{DeclaredParameter, Operation, Position, Region};

// The bits that say which parts an op has.
const HAS_ATTRIBUTES: u8 = 0x01;
const HAS_RESULTS: u8 = 0x02;
const HAS_OPERANDS: u8 = 0x04;
const HAS_SUCCESSORS: u8 = 0x08;
const HAS_REGIONS: u8 = 0x10;
const HAS_USE_LIST_ORDERS: u8 = 0x20;
const HAS_PROPERTIES: u8 = 0x40;

/// Joins VHLO's types to the builtin ones of Shardy's ops, and changes no value.
const CAST: &str = "builtin.unrealized_conversion_cast";

/// What comes before an op's regions, and is not kept in the [`Operation`].
pub(super) struct EncodedHead {
    result_types: SmallVec<[usize; 1]>,
    operands: SmallVec<[Numbered; 3]>,
    pub region_count: usize,
    pub is_isolated: bool,
}

impl<'b> Reader<'b> {
    /// Reads an op up to its regions.
    pub(super) fn head(&mut self, cursor: &mut Cursor, op: &mut Operation) -> Result<EncodedHead> {
        self.begin_op()?;
        op.position = self.position;
        let name = cursor.pick(&self.container.op_names, "op name")?;
        op.name = vhlo::op_name(&name.full)?;
        let parts = cursor.byte()?;
        let has = |part: u8| parts & part != 0;
        let _location = cursor.index()?;
        if has(HAS_ATTRIBUTES) {
            self.add_dictionary(cursor, &mut op.attributes)?;
        }
        if has(HAS_PROPERTIES) {
            self.add_properties(cursor, name, &mut op.attributes)?;
        }

        let mut head = EncodedHead {
            result_types: SmallVec::new(),
            operands: SmallVec::new(),
            region_count: 0,
            is_isolated: false,
        };
        if has(HAS_RESULTS) {
            head.result_types =
                cursor.list(|cursor| self.count_nodes(1).and_then(|()| cursor.index()))?;
        }
        if has(HAS_OPERANDS) {
            head.operands = cursor.list(|cursor| self.operand(cursor))?;
        }
        ensure!(!has(HAS_SUCCESSORS), Unsupported, "{}: jumps are not supported", op.name);
        if has(HAS_USE_LIST_ORDERS) {
            skip_use_list_orders(cursor, head.result_types.len())?;
        }
        if has(HAS_REGIONS) {
            (head.region_count, head.is_isolated) = cursor.flagged()?;
        }
        Ok(head)
    }

    fn begin_op(&mut self) -> Result<()> {
        self.position = Position::of_op(self.position.line.saturating_add(1));
        let limit = self.limits.ops;
        ensure!(
            self.position.line as usize <= limit.saturating_mul(2),
            LimitExceeded,
            "the artifact has far more ops than the limit of {limit}"
        );
        Ok(())
    }

    fn operand(&mut self, cursor: &mut Cursor) -> Result<Numbered> {
        self.count_nodes(1)?;
        let number = cursor.index()?;
        let undefined = || cursor.corrupt(format_args!("value {number} is not defined"));
        self.values.get(number).ok_or_else(undefined)
    }

    /// Properties are stored without their names, in the order of those.
    fn add_properties(
        &mut self,
        cursor: &mut Cursor,
        op: &OpName,
        attributes: &mut Attributes,
    ) -> Result<()> {
        if !op.is_registered {
            return self.add_dictionary(cursor, attributes);
        }
        let mut data = *cursor.pick(&self.container.properties, "list of properties")?;
        if op.full == "builtin.module" {
            if let (index, true) = data.flagged()? {
                attributes.set("sym_name", self.attribute_at(&data, index)?);
            }
            return Ok(());
        }
        for name in vhlo::property_names(&op.full).split_ascii_whitespace() {
            self.add_named(SmolStr::new_static(name), &mut data, attributes)?;
        }
        ensure!(
            data.is_empty()
                || !vhlo::is_versioned(&op.full)
                || !is_known(&vhlo::op_name(&op.full)?),
            Unsupported,
            "{} has properties that hlostream does not know",
            op.full
        );
        Ok(())
    }

    /// Calls `read` for each of an op's regions.
    pub(super) fn regions(
        &mut self,
        cursor: &mut Cursor,
        head: &EncodedHead,
        read: &mut dyn FnMut(&mut Self, &mut Cursor) -> Result<()>,
    ) -> Result<()> {
        if head.region_count == 0 {
            return Ok(());
        }
        let hidden = head.is_isolated.then(|| self.values.isolate());
        let has_section = head.is_isolated && self.container.version >= since::NESTED_SECTIONS;
        let mut section = has_section.then(|| nested_section(cursor)).transpose()?;
        let cursor = section.as_mut().unwrap_or(cursor);
        for _ in 0..head.region_count {
            self.nested(|reader| read(reader, cursor))?;
        }
        if let Some(hidden) = hidden {
            self.values.restore(hidden);
        }
        Ok(())
    }

    /// `None` for a region with no block, such as the body of a function that is only declared.
    pub(super) fn region(&mut self, cursor: &mut Cursor) -> Result<Option<Region>> {
        let mut region = Region::default();
        let Some(op_count) = self.open_region(cursor, &mut region)? else { return Ok(None) };
        for _ in 0..op_count {
            if !self.operation(cursor, region.operations.push_mut(Operation::default()))? {
                region.operations.pop();
            }
        }
        self.close_region(cursor, &mut region).map(|()| Some(region))
    }

    /// Reads up to a region's ops, and gives their number.
    pub(super) fn open_region(
        &mut self,
        cursor: &mut Cursor,
        region: &mut Region,
    ) -> Result<Option<usize>> {
        match cursor.index()? {
            0 => return Ok(None),
            1 => self.values.open_region(cursor.index()?),
            _ => return Err(err!(Unsupported, "regions of several blocks are not supported")),
        }
        region.first_slot = self.values.slot_count;
        let (op_count, has_parameters) = cursor.flagged()?;
        if has_parameters {
            region.parameters = cursor.list(|cursor| self.parameter(cursor))?;
            if self.container.version >= since::USE_LIST_ORDERS && cursor.byte()? != 0 {
                skip_use_list_orders(cursor, region.parameters.len())?;
            }
        }
        Ok(Some(op_count))
    }

    fn parameter(&mut self, cursor: &mut Cursor) -> Result<DeclaredParameter> {
        let (type_index, has_location) = match self.container.version >= since::OPTIONAL_LOCATIONS {
            true => cursor.flagged()?,
            false => (cursor.index()?, true),
        };
        let mut parameter = DeclaredParameter::of(self.value_type_at(cursor, type_index)?);
        if has_location {
            parameter.label = self.label(cursor)?;
        }
        self.values.define(type_index);
        Ok(parameter)
    }

    fn close_region(&mut self, cursor: &Cursor, region: &mut Region) -> Result<()> {
        self.values.close_region();
        let last = region.operations.pop_if(|last| last.name == "return");
        let last = last.ok_or_else(|| cursor.corrupt("a block has no return at its end"))?;
        region.returned = last.operands;
        region.return_position = last.position;
        Ok(())
    }

    /// Reads an op, and says whether it belongs in the tree.
    fn operation(&mut self, cursor: &mut Cursor, op: &mut Operation) -> Result<bool> {
        let head = self.head(cursor, op)?;
        self.regions(cursor, &head, &mut |reader, cursor| {
            reader.region(cursor).map(|region| op.regions.extend(region))
        })?;
        self.finish(cursor, op, &head)
    }

    fn finish(&mut self, cursor: &Cursor, op: &mut Operation, head: &EncodedHead) -> Result<bool> {
        if op.name == CAST && head.operands.len() == head.result_types.len() {
            head.operands.iter().for_each(|&operand| self.values.alias(operand));
            return Ok(false);
        }
        op.operands = head.operands.iter().map(|operand| operand.slot).collect();
        op.first_result = self.values.slot_count;
        for &type_index in &head.result_types {
            op.results.push(self.value_type_at(cursor, type_index)?);
            self.values.define(type_index);
        }
        // A tuple's structure is not kept anywhere else.
        if let ("get_tuple_element", [tuple]) = (op.name.as_str(), &head.operands[..]) {
            let declared = self.value_type_at(cursor, tuple.type_index)?;
            op.attributes.set("tuple", AttributeValue::Types(Box::new([declared].into())));
        }
        let named = vhlo::restore_attributes(op).and_then(|()| op.unwrap_call(is_known));
        named.map(|()| true).map_err(|error| error.at(&op.name))
    }
}

/// The order of each value's uses matters only to MLIR itself.
fn skip_use_list_orders(cursor: &mut Cursor, value_count: usize) -> Result<()> {
    let has_several = value_count > 1;
    let list_count = if has_several { cursor.index()? } else { 1 };
    for _ in 0..list_count {
        if has_several {
            let _value = cursor.index()?;
        }
        let (length, _) = cursor.flagged()?;
        (0..length).try_for_each(|_| cursor.index().map(drop))?;
    }
    Ok(())
}
