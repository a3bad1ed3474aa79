//! Random programs that mix views, fusions, reductions, updates, products and control flow.

use super::generator::Generator;
use super::{
    EXACT, check, clients, cpu_client, literal, module, program_count, run, small_integers,
};
use crate::Simd;
use crate::ir::eval::Scalar;

/// `HLOSTREAM_TEST_PROGRAMS` asks for a longer run.
#[test]
fn random_programs_agree_with_the_evaluator() {
    let clients = clients();
    for seed in 0..program_count() {
        let mut program = module(Generator::program(seed).unwrap());
        let graph = &program.graph;
        let main = program.graph.main();
        let parameters = graph.shapes(&main.parameters);
        let results = graph.shapes(&main.results);
        let alias = |(result, shape)| {
            Some((parameters.iter().position(|parameter| parameter == shape)?, result))
        };
        program.aliases = results.iter().enumerate().find_map(alias).into_iter().collect();
        let mut random = fastrand::Rng::with_seed(seed);
        let arguments: Vec<_> =
            parameters.into_iter().map(|shape| small_integers(&mut random, shape)).collect();
        check(&clients, &format!("seed {seed}"), &program, &arguments, EXACT);
    }
}

/// With fractions, the order of every sum and each fused multiply-add shows in the last bits.
#[test]
fn the_interpreter_gives_the_bits_that_machine_code_gives() {
    for simd in [Simd::Avx512, Simd::Avx2, Simd::Neon] {
        let [Some(native), Some(interpreted)] =
            [true, false].map(|is_native| cpu_client(simd, 2, is_native))
        else {
            continue;
        };
        for seed in 0..program_count() / 4 {
            let program = module(Generator::untamed(seed).unwrap());
            let shapes = program.graph.shapes(&program.graph.main().parameters);
            let mut random = fastrand::Rng::with_seed(seed);
            let mut fractions = |shape| literal(shape, || Scalar::Float(random.f64() * 6.0 - 3.0));
            let arguments: Vec<_> = shapes.into_iter().map(&mut fractions).collect();
            let [a, b] = [&native, &interpreted].map(|client| run(client, &program, &arguments));
            assert!(a == b, "seed {seed} on {simd:?}\n{program}");
        }
    }
}
