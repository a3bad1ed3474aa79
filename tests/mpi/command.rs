//! `hlostream run --group mpi`.

use std::process::Output;

use hlostream::Literal;

use crate::programs::*;
use crate::ranks::*;
use crate::sandbox::Sandbox;

/// Runs each of `lines` as one rank.
fn run_ranks(sandbox: &Sandbox, lines: &[&str]) -> Output {
    let mut command = mpirun();
    for (rank, line) in lines.iter().enumerate() {
        command.args((rank > 0).then_some(":"));
        command.args(["-n", "1", env!("CARGO_BIN_EXE_hlostream")]).args(line.split(' '));
        command.args(["--group", "mpi"]);
    }
    command.current_dir(sandbox.path("")).output().unwrap()
}

/// Each device's lines in their order, one device after another.
fn by_device(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_by_key(|line| line.split(',').next());
    lines
}

/// Three replicas, each of which streams its turns and sums its own infeed with the others'.
fn fed_and_streaming(turns: [i32; 3], items: usize) -> Sandbox {
    let body = format!(
        r#"%part, %got = "stablehlo.infeed"(%token) {{infeed_config = ""}}
             : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
           {}
           {}
           %term = stablehlo.add %all, %part : tensor<i32>"#,
        outfeed(4, 3),
        all_reduce("part", "all", "tensor<i32>", ALL)
    );
    let sandbox = Sandbox::new(&replicated(3, &repeat(&body)));
    sandbox.save("in.npz", &[("arg0", turns.to_vec().into())]);

    let keys = Vec::from_iter((0..items).map(|item| item.to_string()));
    let item = |n: i32| Literal::from(vec![n, 10 * n, 100 * n]);
    sandbox.save("feed.npz", &Vec::from_iter(keys.iter().map(String::as_str).zip((0..).map(item))));
    sandbox
}

const RUN: &str = "run p.mlir --devices 3 --input in.npz --infeed feed.npz";

#[test]
fn rank_0_writes_what_one_process_would() {
    let sandbox = fed_and_streaming([200; 3], 200);
    sandbox.succeeds(&format!("{RUN} --output one.npz --outfeed one.jsonl"));
    let output =
        run_ranks(&sandbox, &[&format!("{RUN} --output all.npz --outfeed all.jsonl")[..]; 3]);
    assert!(output.status.success() && text(&output).is_empty(), "{}", text(&output));

    assert_eq!(sandbox.load("all.npz", "out0"), sandbox.load("one.npz", "out0"));
    assert_eq!(sandbox.text("all.jsonl").lines().count(), 600);
    assert_eq!(by_device(&sandbox.text("all.jsonl")), by_device(&sandbox.text("one.jsonl")));
}

#[test]
fn a_run_that_fails_keeps_every_ranks_messages_and_writes_no_results() {
    let sandbox = fed_and_streaming([5, 5, 4], 5);
    let output =
        run_ranks(&sandbox, &[&format!("{RUN} --output all.npz --outfeed all.jsonl")[..]; 3]);
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output).contains("device 2 did not reach"), "{}", text(&output));
    assert_eq!(sandbox.text("all.jsonl").lines().count(), 14);
    assert!(!sandbox.path("all.npz").exists());
}

#[test]
fn a_mistake_on_any_rank_ends_the_job_with_its_cause() {
    let sandbox = fed_and_streaming([5; 3], 5);
    sandbox.write("q.mlir", sandbox.text("p.mlir").replace("add %all", "subtract %all"));
    let missing_input = RUN.replace("in.npz", "absent.npz");
    let other_program = RUN.replace("p.mlir", "q.mlir");
    for (lines, words) in [
        (&[RUN, &missing_input, RUN][..], "absent.npz"),
        (&[RUN, RUN, &other_program], "different programs"),
        (&[RUN, RUN], "--devices is 3, and the size of the group is 2"),
    ] {
        let output = run_ranks(&sandbox, lines);
        assert_eq!(output.status.code(), Some(1), "{}", text(&output));
        assert!(text(&output).contains(words), "{}", text(&output));
    }
}

#[test]
fn a_program_for_one_device_is_run_once() {
    let sandbox = Sandbox::new(&emit(&[1]));
    sandbox.save("in.npz", &[("arg0", 2.into())]);
    let output = run_ranks(&sandbox, &["run p.mlir --input in.npz"; 2]);
    assert!(output.status.success());
    assert_eq!(output.stdout, sandbox.succeeds("run p.mlir --input in.npz").as_bytes());
    assert_eq!(text(&output).matches("rank 0 runs it alone").count(), 1, "{}", text(&output));
}
