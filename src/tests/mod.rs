//! The whole optimised path against the reference evaluator, on seeded random programs, at every
//! SIMD level that this machine has. On the CPU, memory has guard pages and starts out poisoned.

mod accuracy;
mod attention;
mod bodies;
mod bytes;
mod dequantising;
mod elementwise;
mod factorisations;
mod generator;
mod lookups;
mod patterns;
mod plans;
mod products;
mod programs;
mod threads;
mod totals;

use std::sync::Arc;

#[cfg(unix)]
use hlostream_guarded::{GuardedAllocator, POISON, guarded};

use crate::compile::plan::Plan;
use crate::compile::{optimise, plan};
use crate::ir::eval::Scalar;
use crate::ir::{Graph, Module};
use crate::runtime::HostParts;
use crate::{Client, Config, Literal, Platform, Program, Shape, Simd};

/// A client for each way in which this machine can run programs.
fn clients() -> Vec<Client> {
    let backend =
        std::env::var("HLOSTREAM_TEST_BACKEND").map_or(Platform::Cpu, |name| name.parse().unwrap());
    if backend != Platform::Cpu {
        return vec![Client::new(Config { backend, ..Config::default() }).unwrap()];
    }
    let ways = [
        (Simd::Avx512, 2, true),
        (Simd::Avx2, 3, true),
        (Simd::Neon, 3, true),
        (Simd::Auto, 64, false),
        (Simd::Portable, 1, false),
    ];
    let client = |(simd, threads, machine_code)| cpu_client(simd, threads, machine_code);
    ways.into_iter().filter_map(client).collect()
}

/// `None` if the processor lacks the instructions.
fn cpu_client(simd: Simd, threads: usize, machine_code: bool) -> Option<Client> {
    let mut config = Config { threads: Some(threads), ..Config::default() };
    config.cpu.simd = simd;
    config.cpu.machine_code = machine_code;
    let builder = Client::builder(config);
    #[cfg(unix)]
    let builder = builder.allocator(|_| Arc::new(GuardedAllocator::new(POISON)));
    builder.build().ok()
}

/// How many random programs a test tries.
fn program_count() -> u64 {
    std::env::var("HLOSTREAM_TEST_PROGRAMS").map_or(200, |count| count.parse().unwrap())
}

fn module(graph: Graph) -> Module {
    let parameter_names = vec![None; graph.main().parameters.len()];
    Module {
        name: "test".into(),
        graph,
        parameter_names,
        aliases: Vec::new(),
        replicas: 1,
        partitions: 1,
    }
}

/// The plan that the CPU would run.
fn cpu_plan(module: &Module) -> Plan {
    let limits = Config::default().limits;
    plan(&optimise(module, &limits).unwrap(), &hlostream_cpu::TARGET, &limits, &[]).unwrap()
}

#[cfg(not(unix))]
fn guarded(tensor: &Literal) -> Literal {
    tensor.clone()
}

fn run(client: &Client, module: &Module, arguments: &[Literal]) -> Vec<Literal> {
    let outcome = client.block_on(async {
        let executable =
            client.compile(Program::module(Arc::new(module.clone()), HostParts::default())).await?;
        let results = executable.call().args(arguments.iter().map(guarded)).await?;
        futures::future::try_join_all(results.iter().map(|result| result.download())).await
    });
    outcome.unwrap_or_else(|error| panic!("{error}\n{module}"))
}

fn literal(shape: Shape, mut element: impl FnMut() -> Scalar) -> Literal {
    let kind = shape.element_type();
    let count = shape.element_count();
    let fill = |bytes: &mut [u8]| {
        (0..count).for_each(|index| element().store(kind, bytes, index));
        Ok(())
    };
    Literal::build(shape, fill).unwrap()
}

/// Whole numbers so small that sums of their products are exact in any order.
fn small_integers(random: &mut fastrand::Rng, shape: Shape) -> Literal {
    let is_integer = !shape.element_type().is_float() && !shape.element_type().is_complex();
    literal(shape, || match random.i8(-3..4) {
        value if is_integer => Scalar::Int(value.into()),
        value => Scalar::Float(value.into()),
    })
}

/// Asserts that every client agrees with the evaluator: to within `tolerance` of the larger of the
/// element and `floor` for real floats, and otherwise exactly.
fn check(
    clients: &[Client],
    what: &str,
    module: &Module,
    arguments: &[Literal],
    (tolerance, floor): (f64, f64),
) {
    let expected = hlostream_linalg::evaluate(&module.graph, arguments).unwrap();
    for client in clients {
        for (number, (got, want)) in
            run(client, module, arguments).iter().zip(&expected).enumerate()
        {
            assert_eq!(got.shape(), want.shape());
            if got == want {
                continue;
            }
            let element = want.shape().element_type().real();
            for index in 0..want.as_bytes().len() / element.size_bytes() {
                let [a, b] =
                    [got, want].map(|literal| Scalar::load(element, literal.as_bytes(), index));
                let agree = match (a, b) {
                    (Scalar::Float(a), Scalar::Float(b)) => {
                        a == b
                            || a.is_nan() && b.is_nan()
                            || b.is_finite() && (a - b).abs() <= tolerance * b.abs().max(floor)
                    }
                    _ => a.int() == b.int(),
                };
                let level = client.config().cpu.simd;
                assert!(
                    agree,
                    "{what} on {level:?}: element {index} of result {number} is {a:?}, not {b:?}\n{module}"
                );
            }
        }
    }
}

const EXACT: (f64, f64) = (0.0, 0.0);
