//! Programs with their expectations beside them, as comments.
//!
//! In `values`, `// expect %x = dense<..> : type` must hold exactly, and `~` closely. In `errors`,
//! each `// error: text` must be reported for the next line that is not a comment.

use std::fmt::Write;
use std::path::Path;

use hlostream_ir::eval::Scalar;
use hlostream_ir::tensor::Literal;
use hlostream_linalg::evaluate;

use super::{default_limits, fuzz, import, import_entry};

/// The name and text of each file in a folder of `tests/programs`.
fn programs(folder: &str) -> Vec<(String, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/programs").join(folder);
    let read = |path: &Path| (path.display().to_string(), std::fs::read_to_string(path).unwrap());
    let mut all: Vec<_> =
        folder.read_dir().unwrap().map(|entry| read(&entry.unwrap().path())).collect();
    all.sort();
    assert!(!all.is_empty());
    all
}

struct Expectation<'a> {
    value: &'a str,
    exact: bool,
    constant: &'a str,
    of_type: &'a str,
}

fn expectation(line: &str) -> Option<Expectation<'_>> {
    let (value, rest) = line.trim().strip_prefix("// expect ")?.split_once(' ').unwrap();
    let (relation, constant) = rest.split_once(' ').unwrap();
    let of_type = constant.rsplit_once(" : ").unwrap().1;
    Some(Expectation { value, exact: relation == "=", constant, of_type })
}

/// Makes a function return each value that has an expectation, and then what is expected of it.
fn returning(function: &str, expectations: &[Expectation]) -> String {
    let mut constants = String::new();
    let mut values = Vec::new();
    let mut declared = Vec::new();
    for (i, Expectation { value, constant, of_type, .. }) in expectations.iter().enumerate() {
        writeln!(constants, "%expected{i} = stablehlo.constant {constant}").unwrap();
        values.push(format!("{value}, %expected{i}"));
        declared.extend([*of_type; 2]);
    }
    let values = values.join(", ");
    let declared = declared.join(", ");
    function.replacen("() {", &format!("() -> ({declared}) {{"), 1).replacen(
        "  return\n",
        &format!("{constants}return {values} : {declared}\n"),
        1,
    )
}

fn elements(literal: &Literal) -> Vec<Scalar> {
    let part = literal.shape().element_type().real();
    (0..literal.as_bytes().len() / part.size_bytes())
        .map(|i| Scalar::load(part, literal.as_bytes(), i))
        .collect()
}

fn is_close(found: &Literal, expected: &Literal) -> bool {
    let tolerance = if expected.shape().element_type().real().bits() == 64 { 1e-12 } else { 1e-5 };
    elements(found).into_iter().zip(elements(expected)).all(|(a, b)| {
        let a = a.float();
        let b = b.float();
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() / b.abs().max(1.0) <= tolerance
    })
}

#[test]
fn programs_and_their_printed_forms_give_the_expected_values() {
    for (file, text) in programs("values") {
        for function in text.split("func.func @").skip(1) {
            let name = function.split_once('(').unwrap().0;
            let expectations: Vec<_> = function.lines().filter_map(expectation).collect();
            assert!(!expectations.is_empty(), "{file}: @{name} expects nothing");
            let program = text.replacen(function, &returning(function, &expectations), 1);
            let module =
                import_entry(program, name).unwrap_or_else(|error| panic!("{file}: {error}"));
            for module in [fuzz::reprinted(&module, &default_limits()), module] {
                let results = evaluate(&module.graph, &[]).unwrap();
                for ([found, expected], check) in results.as_chunks().0.iter().zip(&expectations) {
                    assert!(
                        if check.exact { found == expected } else { is_close(found, expected) },
                        "{file}: @{name}: {} is {:?}, not {}",
                        check.value,
                        elements(found),
                        check.constant
                    );
                }
            }
        }
    }
}

#[test]
fn bad_programs_are_refused_with_cause_and_place() {
    for (file, text) in programs("errors") {
        for program in text.split("// -----") {
            let Err(error) = import(program) else { panic!("{file}: accepted {program}") };
            let message = error.to_string();
            let lines: Vec<_> = program.lines().map(str::trim).collect();
            let mut expected = 0;
            for (index, line) in lines.iter().enumerate() {
                let Some(cause) = line.strip_prefix("// error: ") else { continue };
                let at_fault = (index..).find(|&next| !lines[next].starts_with("//")).unwrap();
                let place = format!("test.mlir:{}:", at_fault + 1);
                let reports = |line: &str| line.starts_with(&place) && line.contains(cause);
                assert!(
                    message.lines().any(reports),
                    "{file}: expected {place} {cause}, found {message}"
                );
                expected += 1;
            }
            assert_eq!(message.lines().count(), expected, "{file}: {message}");
        }
    }
}

#[test]
fn damaged_programs_never_panic() {
    const NUMBERS: [&str; 6] = ["0", "1", "2", "-1", "4294967296", "9223372036854775807"];
    let mut random = fastrand::Rng::with_seed(4);
    for (_, text) in programs("values") {
        for function in text.split("func.func @").skip(1) {
            for _ in 0..20 {
                let mut bytes = format!("func.func @{function}").into_bytes();
                let digits = (0..bytes.len()).filter(|&i| bytes[i].is_ascii_digit());
                let digit = random.choice(Vec::from_iter(digits)).unwrap();
                let anywhere = random.usize(..bytes.len());
                match random.u8(..6) {
                    0 => bytes.truncate(anywhere),
                    1 => bytes[anywhere] = random.u8(..128),
                    _ => drop(
                        bytes.splice(digit..=digit, NUMBERS[random.usize(..NUMBERS.len())].bytes()),
                    ),
                }
                super::check_program(&bytes);
            }
        }
    }
}
