//! Reads arbitrary bytes as text, an artifact or an export. It imports, prints and evaluates them,
//! and runs their generated code in guarded memory. From the project's root:
//!
//!     mkdir -p fuzz/corpus
//!     cargo fuzz run --sanitizer none program fuzz/corpus tests/programs tests/loading/programs \
//!         -- -max_total_time=900
#![no_main]

mod agreement;

use std::sync::{Arc, LazyLock};

use agreement::Agreement;
use hlostream::{Client, Config, Executable, Literal, Program, Result};
use hlostream_guarded::{GuardedAllocator, POISON, guarded};
use hlostream_ir::Module;
use hlostream_stablehlo::fuzz;

/// Their memory starts out with other bytes, so they differ if any is read before it is written.
static CLIENTS: LazyLock<[Client; 2]> = LazyLock::new(|| {
    [POISON, 1].map(|poison| {
        // Folding would hand the work to the evaluator. Printing adds dimensions and regions.
        let settings = "threads = 2\nlimits = { folded_constant_bytes = 0, rank = 1024 }";
        let builder = Client::builder(Config::from_toml(settings).unwrap());
        builder.allocator(move |_| Arc::new(GuardedAllocator::new(poison))).build().unwrap()
    })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz::quick_modules(bytes, &Config::default().limits).into_iter().for_each(check);
});

fn check(mut module: Module) {
    let graph = &module.graph;
    if graph.main().results.is_empty() {
        let values = graph.main().nodes.iter().flat_map(|&id| graph.node(id).results.clone());
        module.graph = graph.clone().with_results(values.collect());
    }
    let arguments = fuzz::arguments(&module.graph);
    let expected = hlostream_linalg::evaluate(&module.graph, &arguments).unwrap();
    if module.replicas * module.partitions > 1 {
        return;
    }

    let text = module.to_string();
    let [found, again] = CLIENTS.each_ref().map(|client| {
        let outcome = client.block_on(async {
            run(client.compile(Program::text(text.clone())).await?, &arguments).await
        });
        outcome.unwrap_or_else(|error| panic!("{error} in\n{text}"))
    });
    assert!(found == again, "a result depends on what its memory held, in\n{text}");
    for (at, agreement) in Agreement::of_results(&module.graph).into_iter().enumerate() {
        let (found, expected) = (&found[at], &expected[at]);
        let holds = agreement.holds(found, expected);
        assert!(holds, "result {at} is {found:?}, not {expected:?}, in\n{text}");
    }
}

async fn run(executable: Executable, arguments: &[Literal]) -> Result<Vec<Literal>> {
    let mut results = Vec::new();
    for buffer in executable.call().args(arguments.iter().map(guarded)).await? {
        results.push(buffer.download().await?);
    }
    Ok(results)
}
