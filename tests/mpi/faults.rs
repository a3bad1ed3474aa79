//! Launches that fail, and what the group can do afterwards.

use std::time::Duration;

use hlostream::ErrorKind::*;
use hlostream::*;

use crate::programs::*;
use crate::ranks::{self, *};
use crate::support::{fails, int, live_bytes, until};

/// Kinds of launch that never end: in short or long exchanges, computing alone, or parked.
fn endless_programs() -> [String; 4] {
    [summing_ids(), summing_long(ALL), spin(), sum_infeed()]
}

in_ranks! {
    3: async fn a_cancellation_or_a_deadline_on_one_rank_ends_the_launch_on_all(rank) {
        for (culprit, text) in [0, 1, 2, 1].into_iter().zip(endless_programs()) {
            let program = rank.compile(&text).await?;
            let blame = format!("rank {culprit}: ");
            let blame = if rank.number == culprit { "" } else { &blame };

            let mut run = program.call().args([ENDLESS]).launch()?;
            let _open = run.infeed();
            if rank.number == culprit {
                tokio::time::sleep(Duration::from_millis(30)).await;
                run.cancel();
            }
            fails(run.await, Cancelled, &[blame, "cancelled"]);

            let mut call = program.call().args([ENDLESS]);
            if rank.number == culprit {
                call = call.timeout(Duration::from_millis(30));
            }
            let mut run = call.launch()?;
            let _open = run.infeed();
            fails(run.await, DeadlineExceeded, &[blame, "deadline"]);

            rank.check_next_launch().await?;
            until(|| live_bytes(&rank.client) == 0).await;
        }
    }

    3: async fn a_failure_on_one_rank_reaches_all_even_those_that_have_finished(rank) {
        let number = rank.number;
        let fickle = HostFunction::new(move |call| async move {
            let fails = number == 2 && call.arguments[0].scalar::<i32>()? == 5;
            if fails { Err("no answer".into()) } else { Ok(call.arguments) }
        });
        let asking = rank.compile(&sum_answers()).await?.with_function("ask", fickle);
        fails(asking.call().args([[0, ENDLESS, 6][number]]).await, Callback, &["no answer"]);
        rank.check_next_launch().await?;
    }

    2: async fn a_launch_that_one_rank_refuses_fails_on_all(rank) {
        let program = rank.compile(&summing_ids()).await?;
        let argument = if rank.number == 1 { Literal::from(2.0f32) } else { Literal::from(2) };
        fails(program.call().args([argument]).await, InvalidArgument, &["found tensor<f32>"]);
        rank.check_next_launch().await?;
    }

    2: async fn a_launch_that_one_rank_has_not_specialised_fails_on_all(rank) {
        let identity = "func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> { return %x : tensor<?xi32> }";
        let argument = Literal::from(vec![1, 2]);
        let mut program = rank.compile(identity).await?;
        if rank.number == 0 {
            program = program.specialise([argument.shape().clone()]).await?;
        }
        fails(program.call().args([argument]).await, InvalidArgument, &["must be specialised"]);
        rank.check_next_launch().await?;
    }

    3: async fn ranks_that_launch_different_programs_get_an_error(rank) {
        for other in [summing_long(ALL), spin()] {
            let own = if rank.number == 2 { other } else { summing_ids() };
            let outcome = rank.compile(&own).await?.call().args([3]).await;
            fails(outcome, InvalidArgument, &["ranks 0 and 2", "different programs"]);
        }
        rank.check_next_launch().await?;
    }

    3: async fn a_rank_that_skips_a_collective_is_named(rank) {
        let program = rank.compile(&summing_long(ALL)).await?;
        let outcome = program.call().args([[4, 3, 4][rank.number]]).await;
        fails(outcome, InvalidProgram, &["device 1 did not reach"]);
        rank.check_next_launch().await?;
    }

    2: async fn a_deadline_holds_although_the_partner_has_not_launched(rank) {
        let program = rank.compile(&summing_long(ALL)).await?;
        if rank.number == 0 {
            let late = program.call().args([1]).timeout(Duration::from_millis(50)).await;
            fails(late, DeadlineExceeded, &[]);
            rank.group.send(1, Vec::new()).await?;
        } else {
            rank.group.receive(0).await?;
            fails(program.call().args([1]).await, DeadlineExceeded, &["rank 0"]);
        }
        rank.check_next_launch().await?;
    }

    3: async fn ranks_agree_however_cancellations_fall(rank) {
        let programs = [rank.compile(&summing_ids()).await?, rank.compile(&summing_long(ALL)).await?];
        let mut random = fastrand::Rng::with_seed(rank.number as u64);
        let mut successes = Vec::new();
        for round in 0..150 {
            let run = programs[round % 2].call().args([4]).launch()?;
            if random.usize(..5) == 0 {
                std::thread::sleep(Duration::from_micros(random.u64(..1500)));
                run.cancel();
            }
            match run.await {
                Ok(outputs) => {
                    assert_eq!(int(&outputs[0]).await?, 12);
                    successes.push(round as u8);
                }
                Err(error) => assert_eq!(error.kind(), Cancelled, "{error}"),
            }
        }

        assert!(successes.len() > 30 && successes.len() < 150, "{}", successes.len());
        let next = rank.group.send((rank.number + 1) % 3, successes.clone());
        let ((), previous) = tokio::try_join!(next, rank.group.receive((rank.number + 2) % 3))?;
        assert_eq!(successes, previous);
    }

    3: async fn a_rank_that_exits_fails_the_launches_of_the_others(rank) {
        let parked = rank.compile(&sum_infeed()).await?;
        rank.check_next_launch().await?;
        if rank.number != 1 {
            for _ in 0..3 {
                let mut run = parked.call().args([1]).launch()?;
                let _open = run.infeed()?;
                fails(run.await, Closed, &["has left the group"]);
            }
        }
    }
}

fn signal_own_process(signal: &str) -> std::io::Result<()> {
    let kill = format!("kill {signal} {}", std::process::id());
    std::process::Command::new("sh").args(["-c", &kill]).status().map(drop)
}

/// Checks that a job has ended badly and by itself, with a message.
fn check_ended(output: Option<std::process::Output>, words: &str) {
    const TIMED_OUT: i32 = 124;
    if let Some(output) = output {
        assert!(!matches!(output.status.code(), Some(0 | TIMED_OUT)), "{}", text(&output));
        assert!(text(&output).contains(words), "{}", text(&output));
    }
}

/// Checks that a job ends if its rank 1 is sent `signal` within a launch.
fn check_job_ends(name: &str, signal: &'static str, words: &str) {
    let output = ranks::run(2, module_path!(), name, async move |rank: Rank| {
        let program = rank.compile(&summing_ids()).await?;
        rank.check_next_launch().await?;
        let run = program.call().args([ENDLESS]).timeout(Duration::from_secs(1)).launch()?;
        if rank.number == 1 {
            signal_own_process(signal)?;
        }
        Ok(run.await.map(drop)?)
    });
    check_ended(output, words);
}

#[test]
fn a_killed_rank_ends_the_job() {
    check_job_ends("a_killed_rank_ends_the_job", "-KILL", "rank 1");
}

#[test]
fn a_frozen_rank_ends_the_job_after_a_deadline() {
    check_job_ends("a_frozen_rank_ends_the_job_after_a_deadline", "-STOP", "deadline");
}

#[test]
fn a_rank_that_exits_does_not_wait_for_one_that_froze_between_launches() {
    let name = "a_rank_that_exits_does_not_wait_for_one_that_froze_between_launches";
    let output = ranks::run(2, module_path!(), name, async |rank: Rank| {
        rank.check_next_launch().await?;
        if rank.number == 1 {
            signal_own_process("-STOP")?;
        }
        tokio::time::timeout(Duration::from_secs(2), rank.group.receive(1)).await??;
        Ok(())
    });
    check_ended(output, "deadline has elapsed");
}
