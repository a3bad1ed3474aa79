//! The memory that the whole process takes, as the operating system counts it.
#![cfg(target_os = "linux")]

use hlostream::*;

use crate::devices::check_all_reduce;
use crate::kernels::Kernel;
use crate::process::alone;
use crate::support::*;

/// A size from the kernel's account of this process.
pub fn status_bytes(key: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// Code that is paged in, threads' stacks and their small scratch space.
const OVERHEAD_BYTES: usize = 24 << 20;

/// The most by which the process grows during `work`.
async fn growth_bytes(work: impl Future<Output = Outcome>) -> anyhow::Result<usize> {
    let before = status_bytes("VmHWM");
    work.await?;
    Ok(status_bytes("VmHWM") - before)
}

#[test]
fn an_all_reduce_on_512_devices_takes_memory_in_proportion_to_its_data() {
    alone(async || {
        // The devices' tensors take 2 MiB together, and a gibibyte if each gathers them all.
        let client = cpu_client("devices = 512");
        let growth = growth_bytes(check_all_reduce(&client, 512, 1000)).await?;
        assert!(growth < 96 << 20, "{growth}");
        Ok(())
    });
}

#[test]
fn an_op_that_the_evaluator_runs_takes_no_more_than_is_counted() {
    alone(async || {
        let client = cpu_client("");
        let program = Kernel::endless_rows(8 << 20).load(&client).await?;
        let growth = growth_bytes(async {
            let call = program.call().discard_outfeed().timeout(std::time::Duration::from_secs(1));
            fails(call.await, ErrorKind::DeadlineExceeded, &[]);
            Ok(())
        });
        let growth = growth.await?;
        let counted = client.statistics().devices[0].memory.unwrap().peak_bytes;
        assert!(growth < counted + OVERHEAD_BYTES, "{growth} of {counted}");
        Ok(())
    });
}

#[test]
fn a_sort_takes_no_more_than_is_counted_and_is_refused_if_that_is_too_much() {
    alone(async || {
        // The result takes 16 MiB.
        let kernel = Kernel::sort(4 << 20);
        let program = kernel.load(&cpu_client("memory.limit_bytes = '24 MiB'")).await?;
        fails(program.call().discard_outfeed().await, ErrorKind::OutOfMemory, &["limit"]);

        let client = cpu_client("");
        let program = kernel.load(&client).await?;
        let growth = growth_bytes(async { Ok(program.call().discard_outfeed().await.map(drop)?) });
        let growth = growth.await?;
        let counted = client.statistics().devices[0].memory.unwrap().peak_bytes;
        assert!(growth < counted + OVERHEAD_BYTES, "{growth} of {counted}");
        Ok(())
    });
}

#[test]
fn folding_stops_making_constants_when_it_has_made_many() {
    alone(async || {
        // Folding it all would make 80 MiB, though a run needs only one vector at a time.
        const VECTOR: &str = "tensor<512xcomplex<f64>>";
        let op = |n| format!("%v{} = stablehlo.add %v{n}, %v0 : {VECTOR}\n", n + 1);
        let body: String = (0..10_000).map(op).collect();
        let text = format!(
            "func.func @main() -> {VECTOR} {{
               %v0 = stablehlo.iota dim = 0 : {VECTOR}
               {body}
               return %v10000 : {VECTOR}
             }}"
        );
        let client = cpu_client("");
        let growth = growth_bytes(async {
            let sums = compile(&client, text).await?.call().await?[0].download().await?;
            assert_eq!(sums.as_slice::<num_complex::Complex64>()?[511].re, 511.0 * 10_001.0);
            Ok(())
        });
        let growth = growth.await?;
        assert!(growth < (40 << 20) + OVERHEAD_BYTES, "{growth}");
        Ok(())
    });
}
