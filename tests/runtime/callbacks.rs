//! Host functions.

use std::sync::{Arc, Mutex};

use hlostream::ErrorKind::{Callback, Cancelled, Unsupported};
use hlostream::*;
use tokio::sync::mpsc;

use crate::programs::*;
use crate::support::*;

const EVERY_KIND: &str = r#"
func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %t0 = stablehlo.after_all : !stablehlo.token
  %t1 = "stablehlo.send"(%x, %t0) {is_host_transfer = true,
    channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>}
    : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
  %y, %t2 = "stablehlo.recv"(%t1) {is_host_transfer = true,
    channel_handle = #stablehlo.channel_handle<handle = 2, type = 3>}
    : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
  %z = stablehlo.custom_call @xla_ffi_python_cpu_callback(%y)
    {has_side_effect = true, mhlo.backend_config = {index = 3 : ui64}}
    : (tensor<i32>) -> tensor<i32>
  %w = stablehlo.custom_call @mine(%z) : (tensor<i32>) -> tensor<i32>
  return %w : tensor<i32>
}"#;

/// Negates its argument, but first calls JAX callback 0 if that is negative. `before` comes first.
fn checked_negation(before: &str) -> String {
    format!(
        r#"func.func @main(%x: tensor<i32>) -> tensor<i32> {{
             {before}
             %zero = stablehlo.constant dense<0> : tensor<i32>
             %bad = stablehlo.compare LT, %x, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
             %y = "stablehlo.if"(%bad) ({{
               %reported = {CALLBACK}
               stablehlo.return %reported : tensor<i32>
             }}, {{
               stablehlo.return %x : tensor<i32>
             }}) : (tensor<i1>) -> tensor<i32>
             %z = stablehlo.negate %y : tensor<i32>
             return %z : tensor<i32>
           }}"#
    )
}

const CALLBACK: &str = "stablehlo.custom_call @xla_ffi_python_cpu_callback(%x)
    {has_side_effect = true, mhlo.backend_config = {index = 0 : ui64}}
    : (tensor<i32>) -> tensor<i32>";

fn mapping(map: fn(i32) -> i32) -> HostFunction {
    HostFunction::new(move |call| async move { Ok(vec![map(call.arguments[0].scalar()?).into()]) })
}

scenarios! {
    async fn every_kind_of_target_is_reported_until_it_is_bound() {
        let client = client("");
        let program = compile(&client, EVERY_KIND).await?;
        let all = ["send on channel 1", "recv on channel 2", "JAX callback 3", "@mine"];
        fails(program.call().args([1]).launch(), Unsupported, &all);

        let mailbox = Arc::new(Mutex::new(Vec::new()));
        let posted = mailbox.clone();
        let send = HostFunction::locked(client.references(), move |call| {
            *posted.lock().unwrap() = call.arguments;
            Ok(Vec::new())
        });
        let recv = HostFunction::new(move |_| std::future::ready(Ok(mailbox.lock().unwrap().clone())));
        let program = program
            .with_function(HostTarget::Send(1), send)
            .with_function(HostTarget::Recv(2), recv)
            .with_function(HostTarget::Callback(3), mapping(|x| x + 1));
        let outputs = program.call().args([4]).function("mine", mapping(|x| x * 10)).await?;
        assert_eq!(int(&outputs[0]).await?, 50);
    }

    async fn an_unbound_callback_in_a_branch_fails_only_the_run_that_reaches_it() {
        let client = client("");
        let program = compile(&client, checked_negation("")).await?;
        assert_eq!(program.host_targets()?, [HostTarget::Callback(0)]);
        let reaching = program.call().args([-1]).launch()?;
        fails(reaching.await, Unsupported, &["<text>:6:", "JAX callback 0", "was reached"]);
        assert_eq!(int(&program.call().args([2]).await?[0]).await?, -2);
        let bound = program.with_function(HostTarget::Callback(0), mapping(|x| x * 10));
        assert_eq!(int(&bound.call().args([-1]).await?[0]).await?, 10);

        let always = compile(&client, checked_negation(&format!("%first = {CALLBACK}"))).await?;
        fails(always.call().args([2]).launch(), Unsupported, &["JAX callback 0"]);
    }

    async fn an_error_a_panic_or_a_wrong_shape_fails_only_that_run() {
        let client = client("");
        let sum = compile(&client, sum_answers()).await?;
        let run = |function| sum.call().args([3]).function("ask", function);
        let refusing = HostFunction::new(|_| async { Err(std::fmt::Error.into()) });
        let error = fails(run(refusing).await, Callback, &["<text>:", "@ask"]);
        assert!(error.downcast_ref::<std::fmt::Error>().is_some());
        fails(run(mapping(|_| panic!("on purpose"))).await, Callback, &["@ask", "on purpose"]);
        let locked = HostFunction::locked(client.references(), |_| panic!("on purpose"));
        fails(run(locked).await, Callback, &["@ask", "on purpose"]);
        for wrong in [vec![], vec![1.0f32.into()], vec![vec![1, 2].into()]] {
            let function = HostFunction::new(move |_| std::future::ready(Ok(wrong.clone())));
            fails(run(function).await, Callback, &["@ask", "expected (tensor<i32>)"]);
        }
        assert_eq!(int(&run(mapping(|x| x)).await?[0]).await?, 3);
    }

    async fn a_failure_reaches_its_dependants_and_nothing_else() {
        let client = client("");
        let sum = compile(&client, sum_answers()).await?;
        let add = compile(&client, ADD).await?;
        let refusing = HostFunction::new(|_| async { Err("no".into()) });
        let failed = sum.call().args([1]).function("ask", refusing).launch()?.outputs()?;
        let sum = sum.with_function("ask", mapping(|x| x));
        let mut previous = Token::ready();
        for _ in 0..100 {
            previous = sum.call().args([2]).after(previous).launch()?.token();
        }
        previous.await?;
        fails(add.call().args(&failed).arg(1, 1).await, Callback, &["no"]);
        fails(add.call().args([1, 1]).after(failed[0].token()).await, Callback, &["no"]);
        fails(failed[0].download().await, Callback, &["no"]);
    }

    async fn a_callback_runs_another_program_on_the_same_full_device() {
        let client = client("threads = 1\nscheduler = { max_running = 1, max_queued = 0 }");
        let inner = compile(&client, spin()).await?;
        let device = client.default_device();
        let nested = HostFunction::new(move |mut call| {
            let inner = inner.clone();
            let device = device.clone();
            async move {
                let input = device.upload(call.arguments.remove(0)).await?;
                let outputs = inner.call().args([input]).await?;
                Ok(vec![outputs[0].download().await?])
            }
        });
        let outer = compile(&client, sum_answers()).await?.with_function("ask", nested);
        let expected: i32 = (0..200).map(spun).sum();
        assert_eq!(int(&outer.call().args([200]).await?[0]).await?, expected);
    }

    async fn cancelling_aborts_the_callback() {
        let client = client("");
        let (sender, mut calls) = mpsc::unbounded_channel();
        let stuck = HostFunction::new(move |_| {
            let sender = sender.clone();
            async move {
                sender.send(())?;
                std::future::pending().await
            }
        });
        let sum = compile(&client, sum_answers()).await?;
        let run = sum.call().args([1]).function("ask", stuck).launch()?;
        calls.recv().await;
        run.cancel();
        fails(run.await, Cancelled, &[]);
        assert_eq!(calls.recv().await, None);
    }
}
