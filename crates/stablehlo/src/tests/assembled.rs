//! Artifacts that no exporter would write, or that are too large to keep, assembled here.

use hlostream_ir::Op;
use hlostream_ir::error::ErrorKind;
use hlostream_ir::eval::evaluate;

use super::{ParsedProgram, default_limits, fuzz, import};

// VHLO's codes for attributes and types.
const LIST: usize = 1;
const DICTIONARY: usize = 6;
const STRING: usize = 14;
const TENSOR: usize = 15;
const TYPE: usize = 17;
const FUNCTION_TYPE: usize = 8;
const I32_TYPE: usize = 13;
const TENSOR_TYPE: usize = 20;
const TUPLE_TYPE: usize = 23;

const OP_NAMES: [&str; 4] = ["func_v1", "return_v1", "constant_v1", "case_v1"];

/// Integers in their longest form, which is the simplest.
fn numbers(values: &[usize]) -> Vec<u8> {
    values.iter().flat_map(|&value| [0].into_iter().chain((value as u64).to_le_bytes())).collect()
}

/// The tables of an artifact of container version 0.
#[derive(Default)]
struct ArtifactAssembler {
    strings: Vec<String>,
    attributes: Vec<Vec<u8>>,
    types: Vec<Vec<u8>>,
}

fn push<T>(table: &mut Vec<T>, item: T) -> usize {
    table.push(item);
    table.len() - 1
}

impl ArtifactAssembler {
    fn attribute(&mut self, fields: &[usize]) -> usize {
        push(&mut self.attributes, numbers(fields))
    }

    fn text(&mut self, text: &str) -> usize {
        let string = push(&mut self.strings, text.to_owned());
        self.attribute(&[STRING, string])
    }

    fn dictionary(&mut self, entries: &[(&str, usize)]) -> usize {
        let mut fields = vec![DICTIONARY, entries.len()];
        for &(name, value) in entries {
            fields.extend([self.text(name), value]);
        }
        self.attribute(&fields)
    }

    fn integers_type(&mut self, dims: &[usize]) -> usize {
        let element = push(&mut self.types, numbers(&[I32_TYPE]));
        let sizes = dims.iter().map(|size| 2 * size);
        let fields = [TENSOR_TYPE, dims.len()].into_iter().chain(sizes).chain([element]);
        push(&mut self.types, numbers(&Vec::from_iter(fields)))
    }

    /// A `constant` whose type is `dims`, whatever its bytes.
    fn constant(&mut self, dims: &[usize], bytes: &[u8]) -> Vec<u8> {
        let declared = self.integers_type(dims);
        let value = [&numbers(&[TENSOR, declared, bytes.len()]), bytes].concat();
        let value = push(&mut self.attributes, value);
        let attributes = self.dictionary(&[("value", value)]);
        op("constant_v1", 0x03, &[attributes, 1, declared])
    }

    /// The artifact of a `main` with these ops before its return, and one more attribute.
    fn finish(mut self, ops: &[Vec<u8>], extra: usize) -> Vec<u8> {
        let signature = push(&mut self.types, numbers(&[FUNCTION_TYPE, 0, 0]));
        let signature = self.attribute(&[TYPE, signature]);
        let name = self.text("main");
        let attributes =
            self.dictionary(&[("function_type", signature), ("sym_name", name), ("extra", extra)]);
        let main =
            [numbers(&[1 << 1]), op("func_v1", 0x11, &[attributes, 1 << 1 | 1]), region(ops)];

        let mut dialects = vec![1, push(&mut self.strings, "vhlo".to_owned()), 0, OP_NAMES.len()];
        dialects.extend(OP_NAMES.map(|name| push(&mut self.strings, name.to_owned())));
        let mut strings = vec![self.strings.len()];
        strings.extend(self.strings.iter().rev().map(|text| text.len() + 1));
        let text = self.strings.join("\0") + "\0";
        let mut sizes = vec![self.attributes.len(), self.types.len()];
        for entry in self.attributes.iter().chain(&self.types) {
            sizes.extend([0, 1, entry.len() << 1 | 1]);
        }
        let sections = [
            [numbers(&strings), text.into_bytes()].concat(),
            numbers(&dialects),
            [self.attributes.concat(), self.types.concat()].concat(),
            numbers(&sizes),
            main.concat(),
        ];
        let mut bytes = b"ML\xefR\x01StableHLO_v0.9.0\0".to_vec();
        for (id, section) in (0..).zip(sections) {
            bytes.extend([vec![id], numbers(&[section.len()]), section].concat());
        }
        bytes
    }
}

/// An op with the parts that `mask` says, whose numbers follow its location.
fn op(name: &str, mask: u8, parts: &[usize]) -> Vec<u8> {
    let name = OP_NAMES.iter().position(|known| *known == name).unwrap();
    [numbers(&[name]), vec![mask], numbers(&[0]), numbers(parts)].concat()
}

fn region(ops: &[Vec<u8>]) -> Vec<u8> {
    let header = numbers(&[1, ops.len(), (ops.len() + 1) << 1]);
    [header, ops.concat(), op("return_v1", 0, &[])].concat()
}

#[track_caller]
fn assert_refused(bytes: &[u8], kind: ErrorKind, cause: &str) {
    let error = import(bytes).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

fn on_a_small_stack(check: fn()) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn attributes_and_types_that_contain_themselves_are_refused() {
    on_a_small_stack(|| {
        for fields in [&[LIST, 1, 0][..], &[DICTIONARY, 1, 0, 0], &[TYPE, 0]] {
            let mut assembler = ArtifactAssembler::default();
            assembler.types.push(numbers(&[TUPLE_TYPE, 1, 0]));
            let circle = assembler.attribute(fields);
            assert_refused(&assembler.finish(&[], circle), ErrorKind::LimitExceeded, "circle");
        }
    });
}

#[test]
fn attributes_and_types_that_double_at_each_level_are_refused() {
    for of_types in [false, true] {
        let mut assembler = ArtifactAssembler::default();
        let mut list = assembler.attribute(&[LIST, 0]);
        let mut tuple = assembler.integers_type(&[]);
        for _ in 0..100 {
            list = assembler.attribute(&[LIST, 2, list, list]);
            tuple = push(&mut assembler.types, numbers(&[TUPLE_TYPE, 2, tuple, tuple]));
        }
        let huge = if of_types { assembler.attribute(&[TYPE, tuple]) } else { list };
        assert_refused(&assembler.finish(&[], huge), ErrorKind::LimitExceeded, "expand past");
    }
}

#[test]
fn a_long_string_cannot_be_used_without_bound() {
    let mut assembler = ArtifactAssembler::default();
    let text = assembler.text(&"a".repeat(100_000));
    let uses = assembler.attribute(&[&[LIST, 10_000], &[text; 10_000][..]].concat());
    assert_refused(&assembler.finish(&[], uses), ErrorKind::LimitExceeded, "expand past");
}

#[test]
fn sizes_are_believed_only_with_their_data() {
    let with_constant = |dims: &[usize], bytes: &[u8]| {
        let mut assembler = ArtifactAssembler::default();
        let constant = assembler.constant(dims, bytes);
        assembler.finish(&[constant], 0)
    };
    assert_refused(&with_constant(&[1 << 40], &[0; 8]), ErrorKind::InvalidProgram, "but has 8");
    assert_refused(&with_constant(&[1 << 40; 2], &[0; 4]), ErrorKind::LimitExceeded, "overflows");
    assert_refused(&with_constant(&[1; 33], &[0; 4]), ErrorKind::LimitExceeded, "rank");

    let mut assembler = ArtifactAssembler::default();
    let endless = assembler.attribute(&[LIST, usize::MAX]);
    assert_refused(&assembler.finish(&[], endless), ErrorKind::InvalidProgram, "truncated");
}

#[test]
fn regions_nest_up_to_the_limit() {
    on_a_small_stack(|| {
        let nested = |depth: usize| {
            let mut assembler = ArtifactAssembler::default();
            let index = assembler.constant(&[], &[0; 4]);
            let case = op("case_v1", 0x14, &[1, 0, 1 << 1]);
            let innermost = [case.clone(), region(&[])].concat();
            let wrap = |inner, _| [case.clone(), region(&[inner])].concat();
            assembler.finish(&[index, (1..depth).fold(innermost, wrap)], 0)
        };
        let limit = default_limits().nesting_depth;
        evaluate(&import(nested(limit)).unwrap().graph, &[]).unwrap();
        assert_refused(&nested(limit + 1), ErrorKind::LimitExceeded, "limit of 256");
        assert_refused(&nested(8 * limit), ErrorKind::LimitExceeded, "limit of 256");
    });
}

#[test]
fn large_constants_stay_in_the_memory_of_an_owned_file() {
    let tables = [1, -1].map(|sign| Vec::from_iter((0..20_001).map(|index| sign * index)));
    let mut assembler = ArtifactAssembler::default();
    let constants = tables
        .each_ref()
        .map(|table| assembler.constant(&[table.len()], bytemuck::cast_slice::<i32, _>(table)));
    let bytes = assembler.finish(&constants, 0);

    let limits = default_limits();
    let literals = |source: ParsedProgram| {
        let graph = fuzz::import(&source, "main", &limits).unwrap().graph;
        let literals = Vec::from_iter(graph.nodes().filter_map(|node| match &node.op {
            Op::Constant(literal) => Some(literal.clone()),
            _ => None,
        }));
        assert!(literals.iter().map(|literal| literal.as_slice::<i32>().unwrap()).eq(&tables));
        literals
    };
    literals(ParsedProgram::parse(&bytes, "borrowed", &limits).unwrap());
    let owned = literals(ParsedProgram::parse(bytes, "owned", &limits).unwrap());
    let [first, second] = [0, 1].map(|index| owned[index].as_bytes().as_ptr_range());
    assert_eq!(second.start.addr(), first.end.addr().next_multiple_of(16));
}
