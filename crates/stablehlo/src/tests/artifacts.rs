//! Artifacts and exports as StableHLO and JAX write them. `export.py`, beside them, makes them.

use std::path::Path;

use hlostream_ir::error::ErrorKind;
use hlostream_ir::front_end::FrontEnd;
use hlostream_ir::{Op, UnaryOp};

use super::{ParsedProgram, default_limits, fuzz, import};

const VERSIONS: [&str; 7] = ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "0.15.0", "1.17.0", "1.27.0"];
const EXPORTS: [&str; 3] = ["affine.jaxexport", "top_k.jaxexport", "total.jaxexport"];

fn read(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/loading/programs");
    std::fs::read(folder.join(name)).unwrap()
}

fn artifact(version: &str) -> Vec<u8> {
    read(&format!("ops.{version}.mlirbc"))
}

fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let start = memchr::memmem::find(bytes, old).unwrap();
    [&bytes[..start], new, &bytes[start + old.len()..]].concat()
}

#[test]
fn every_version_gives_the_module_of_its_text() {
    let expected = import(read("ops.mlir")).unwrap();
    assert_eq!(fuzz::reprinted(&expected, &default_limits()).to_string(), expected.to_string());
    for version in VERSIONS {
        let module = import(artifact(version)).unwrap_or_else(|e| panic!("{version}: {e}"));
        assert_eq!(module.to_string(), expected.to_string(), "{version}");
        let source = ParsedProgram::parse(artifact(version), "ops", &default_limits()).unwrap();
        assert_eq!(
            source.interface("main").unwrap().result_names,
            [Some("result['y']".to_owned()), None]
        );
    }
}

#[test]
fn composites_become_their_fast_forms() {
    let graph = import(read("top_k.jaxexport")).unwrap().graph;
    assert!(graph.nodes().any(|node| node.op == Op::TopK { k: 2 }));
    assert!(graph.nodes().any(|node| node.op == Op::Unary(UnaryOp::Erf)));
    assert!(!graph.nodes().any(|node| matches!(node.op, Op::Sort { .. })));
}

#[test]
fn a_newer_version_is_refused_with_both_named() {
    let newest = artifact("1.27.0");
    import(replaced(&newest, b"v1.27.0", b"v1.27.9")).unwrap();
    for (old, new, words) in [
        (&b"v1.27.0"[..], &b"v1.28.0"[..], ["1.28.0", "1.27"]),
        (b"v1.27.0", b"v2.00.0", ["2.00.0", "1.27"]),
        (b"R\x0d", b"R\x0f", ["version 7", "up to 6"]),
    ] {
        let error = import(replaced(&newest, old, new)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    }
}

#[test]
fn an_op_of_an_artifact_keeps_its_number_as_its_place() {
    let graph = import(artifact("1.17.0")).unwrap().graph;
    let iota = graph.nodes().find(|node| matches!(node.op, Op::Iota { .. })).unwrap();
    assert_eq!(iota.origin.to_string(), "test.mlir:op 14");
}

#[test]
fn what_an_artifact_uses_that_is_unsupported_is_named_with_its_place() {
    let error = import(replaced(&artifact("1.17.0"), b"iota_v1", b"iata_v1")).unwrap_err();
    assert!(error.to_string().contains("mlir:op 14: unsupported op stablehlo.iata\n"), "{error}");
    let error = import(replaced(&artifact("1.17.0"), b"vhlo\0", b"func\0")).unwrap_err();
    assert!(error.to_string().contains("plain MLIR bytecode"), "{error}");
}

#[test]
fn every_truncation_is_an_error() {
    let whole = artifact("1.27.0");
    assert!(import(&whole[..3]).unwrap_err().to_string().contains("artifact is truncated"));
    for length in 4..whole.len() {
        assert_eq!(import(&whole[..length]).unwrap_err().kind(), ErrorKind::InvalidProgram);
    }
    // The end of an export describes nothing that is needed.
    let whole = read(EXPORTS[0]);
    let expected = import(&whole).unwrap();
    for length in 0..whole.len() {
        match import(&whole[..length]) {
            Ok(module) => assert!(module == expected),
            // One byte is as much text as anything else.
            Err(error) => {
                let says_so = error.to_string().contains("jax.export is truncated");
                assert!(says_so || length < 2, "{length}: {error}");
            }
        }
    }
}

#[test]
fn damaged_artifacts_never_panic() {
    let mut random = fastrand::Rng::with_seed(14);
    for whole in [artifact("0.9.0"), artifact("1.27.0")].into_iter().chain(EXPORTS.map(read)) {
        for _ in 0..300 {
            let mut bytes = whole.clone();
            let place = random.usize(..bytes.len());
            bytes[place] = match random.bool() {
                true => random.u8(..),
                false => bytes[place].wrapping_add(2),
            };
            super::check_program(&bytes);
        }
    }
}
