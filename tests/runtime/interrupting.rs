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
        let program = compile(&cpu_client("scheduler.inline_cost_ns = 0"), text).await?;
        fails(program.call().timeout(Duration::from_millis(5)).await, DeadlineExceeded, &[]);
    }
}
