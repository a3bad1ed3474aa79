//! Cancellation, deadlines and priorities in the middle of a kernel.
//!
//! Each kernel here would take minutes, so a test that has to wait for one fails as a hang. A GPU's
//! kernels cannot be interrupted, so these always run on the CPU.

use std::time::Duration;

use hlostream::ErrorKind::{Cancelled, DeadlineExceeded};
use hlostream::*;

use crate::kernels::*;
use crate::programs::*;
use crate::support::*;

fn long_kernels() -> Vec<Kernel> {
    vec![
        Kernel::product(ElementType::F32, 6144),
        Kernel::product(ElementType::F64, 4096),
        Kernel::product(ElementType::I32, 4096),
        Kernel::products(8, 2048),
        Kernel::convolution(192),
        Kernel::sort(50_000_000),
        Kernel::ordered_reduction(1 << 40),
        Kernel::endless_reduction(),
    ]
}

scenarios! {
    async fn an_urgent_run_passes_a_long_kernel_which_can_then_be_cancelled() {
        for threads in [1, 2] {
            let client = cpu_client(&format!("threads = {threads}"));
            let spin = compile(&client, spin()).await?;
            for kernel in long_kernels() {
                let program = kernel.load(&client).await?;
                let mut runs = Vec::new();
                for _ in 0..threads {
                    runs.push(begin(&program, Priority::Normal).await?);
                }
                let urgent = spin.call().args([100]).priority(Priority::High).await?;
                assert_eq!(int(&urgent[0]).await?, spun(100));
                for run in runs {
                    assert!(!run.token().is_ready(), "{}", kernel.name);
                    run.cancel();
                    fails(run.await, Cancelled, &[]);
                }
                drop((urgent, program));
                until(|| live_bytes(&client) == 0).await;
            }
        }
    }

    async fn a_deadline_ends_a_long_kernel() {
        let client = cpu_client("");
        for kernel in long_kernels() {
            let program = kernel.load(&client).await?;
            let call = program.call().discard_outfeed().timeout(Duration::from_millis(20));
            fails(call.await, DeadlineExceeded, &[]);
        }
    }

    async fn a_run_that_waits_behind_a_long_kernel_can_be_cancelled() {
        let client = cpu_client("threads = 1");
        let spin = compile(&client, spin()).await?;
        let program = Kernel::endless_reduction().load(&client).await?;
        let _long = begin(&program, Priority::High).await?;
        let waiting = spin.call().args([1]).priority(Priority::Low).timeout(Duration::from_millis(5));
        fails(waiting.await, DeadlineExceeded, &[]);
    }

    async fn a_kernel_that_gives_way_to_an_endless_run_still_gets_its_turns() {
        let client = cpu_client("threads = 1");
        let spin = compile(&client, spin()).await?;
        let program = Kernel::product(ElementType::F32, 384).load(&client).await?;
        let long = begin(&program, Priority::Low).await?;
        let _endless = spin.call().args([ENDLESS]).priority(Priority::High).launch()?;
        long.await?;
    }

    async fn a_thread_that_helps_with_a_long_kernel_leaves_it_for_any_other_run() {
        let client = cpu_client("threads = 2");
        let spin = compile(&client, spin()).await?;
        let program = Kernel::product(ElementType::F32, 6144).load(&client).await?;
        let long = begin(&program, Priority::High).await?;
        spin.call().args([100]).priority(Priority::Low).await?;
        assert!(!long.token().is_ready());
    }

    async fn weights_whose_packing_was_cut_short_are_not_kept() {
        let client = cpu_client("threads = 1");
        let program = compile(&client, "
            func.func @main(%x: tensor<1x3x3x512xf32>, %w: tensor<3x3x512x512xf32>)
                -> tensor<1x1x1x512xf32> {
              %y = stablehlo.convolution(%x, %w)
                dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}
                {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
                : (tensor<1x3x3x512xf32>, tensor<3x3x512x512xf32>) -> tensor<1x1x1x512xf32>
              return %y : tensor<1x1x1x512xf32>
            }").await?;
        let ones = |dims: [usize; 4]| Literal::new(dims, vec![1.0f32; dims.iter().product()]);
        let weights = client.default_device().upload(ones([3, 3, 512, 512])?).await?;
        let program = program.bind_arg(0, ones([1, 3, 3, 512])?)?.bind_arg(1, weights)?;
        let mut timeout = Duration::from_micros(500);
        let outputs = loop {
            match program.call().timeout(timeout).await {
                Ok(outputs) => break outputs,
                late => fails(late, DeadlineExceeded, &[]),
            };
            timeout *= 2;
        };
        assert_eq!(outputs[0].download().await?.as_slice::<f32>()?, [4608.0; 512]);
    }

    async fn a_run_that_is_cancelled_in_its_last_kernel_says_so() {
        let client = cpu_client("");
        let program = Kernel::product(ElementType::F32, 256).load(&client).await?;
        for _ in 0..20 {
            let mut run = program.call().stream()?;
            run.next().await.transpose()?;
            run.cancel();
            let had_ended = client.statistics().devices[0].running == 0;
            match run.await {
                Ok(_) => assert!(had_ended),
                cancelled => _ = fails(cancelled, Cancelled, &[]),
            }
        }
    }

    async fn an_endless_body_on_constants_is_not_folded() {
        let text = format!(
            "func.func @main() -> tensor<i32> {{
               %zeros = stablehlo.constant dense<0> : tensor<4xi32>
               %zero = stablehlo.constant dense<0> : tensor<i32>
               %y = {}
               return %y : tensor<i32>
             }}",
            endless_reduction("%zeros", "%zero")
        );
        let program = compile(&cpu_client(""), text).await?;
        fails(program.call().timeout(Duration::from_millis(5)).await, DeadlineExceeded, &[]);
    }
}

/// Multiplies matrices of small integers as `element`, and checks the result against a random
/// vector, which costs far less than another product.
async fn check_product(client: &Client, element: &str, [m, k, n]: [usize; 3]) -> Outcome {
    let text = format!(
        "func.func @main(%a: tensor<{m}x{k}xi32>, %b: tensor<{k}x{n}xi32>) -> tensor<{m}x{n}xi32> {{
           %x = stablehlo.convert %a : (tensor<{m}x{k}xi32>) -> tensor<{m}x{k}x{element}>
           %y = stablehlo.convert %b : (tensor<{k}x{n}xi32>) -> tensor<{k}x{n}x{element}>
           %z = stablehlo.dot %x, %y : (tensor<{m}x{k}x{element}>, tensor<{k}x{n}x{element}>)
             -> tensor<{m}x{n}x{element}>
           %c = stablehlo.convert %z : (tensor<{m}x{n}x{element}>) -> tensor<{m}x{n}xi32>
           return %c : tensor<{m}x{n}xi32>
         }}"
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let [a, b, probe] =
        [m * k, k * n, n].map(|count| (0..count).map(|_| rng.i32(-3..4)).collect::<Vec<_>>());
    let operands = [Literal::new([m, k], a.clone())?, Literal::new([k, n], b.clone())?];
    let c = ints(&compile(client, text).await?.call().args(operands).await?[0]).await?;
    let apply = |matrix: &[i32], vector: &[i32]| -> Vec<i32> {
        let dot = |row: &[i32]| row.iter().zip(vector).map(|(x, y)| x * y).sum();
        matrix.chunks(vector.len()).map(dot).collect()
    };
    assert!(apply(&c, &probe) == apply(&a, &apply(&b, &probe)), "{element}");
    Ok(())
}

#[test]
fn products_that_are_cut_along_every_side_are_right() {
    run(tokio::runtime::Builder::new_current_thread(), async || {
        let client = cpu_client("threads = 1");
        check_product(&client, "f32", [2101, 1530, 127]).await?;
        check_product(&client, "f64", [301, 2400, 299]).await?;
        check_product(&client, "i32", [471, 473, 470]).await
    });
}
