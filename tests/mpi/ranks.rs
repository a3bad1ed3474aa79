//! Starting a test in several processes, and programs for them.

use std::process::{Command, Output};

use hlostream::{Client, Executable, MpiGroup, Result};

use crate::programs::repeat;
use crate::support::{self, Outcome};

const IN_RANK: &str = "HLOSTREAM_TEST_IN_RANK";

/// Declares async tests, each with its number of processes.
macro_rules! in_ranks {
    ($($size:literal: async fn $name:ident($rank:ident) $body:block)+) => {$(
        #[test]
        fn $name() {
            let test = async |$rank: crate::ranks::Rank| {
                $body
                Ok(())
            };
            if let Some(output) = crate::ranks::run($size, module_path!(), stringify!($name), test) {
                let text = crate::ranks::text(&output);
                assert!(output.status.success() && text.matches("1 passed").count() == $size, "{text}");
            }
        }
    )+};
}

/// One process's view of a test.
pub struct Rank {
    pub number: usize,
    pub group: MpiGroup,
    /// It has one compute thread, so a launch that failed to park would hold up all others.
    pub client: Client,
}

impl Rank {
    /// Compiles a function for as many replicas as there are processes.
    pub async fn compile(&self, function: &str) -> Result<Executable> {
        support::compile(&self.client, replicated(self.group.size(), function)).await
    }

    /// Checks that the processes are in step, by a launch that all take part in.
    pub async fn check_next_launch(&self) -> Outcome {
        let size = self.group.size() as i32;
        let outputs = self.compile(&summing_ids()).await?.call().args([3]).await?;
        assert_eq!(support::int(&outputs[0]).await?, 3 * size * (size - 1) / 2);
        Ok(())
    }
}

/// `mpirun`, which is ended if it has not ended by itself in two minutes.
pub fn mpirun() -> Command {
    let mut command = Command::new("timeout");
    command.args(["120", "mpirun", "--oversubscribe", "--allow-run-as-root"]);
    command
}

pub fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Runs `test` if this process is a rank. Otherwise it starts the ranks, and gives their output.
pub fn run<F: Future<Output = Outcome>>(
    size: usize,
    module: &str,
    name: &str,
    test: impl FnOnce(Rank) -> F + Send + 'static,
) -> Option<Output> {
    if std::env::var_os(IN_RANK).is_none() {
        let name = format!("{}::{name}", module.split_once("::").unwrap().1);
        let mut command = mpirun();
        command.args(["-n", &size.to_string()]).arg(std::env::current_exe().unwrap());
        return Some(command.args(["--exact", &name]).env(IN_RANK, "1").output().unwrap());
    }

    support::run(tokio::runtime::Builder::new_current_thread(), async || {
        let group = MpiGroup::join()?;
        let client = Client::builder(support::config("threads = 1")).mpi_group(&group).build()?;
        test(Rank { number: group.rank(), group, client }).await
    });
    None
}

pub fn replicated(size: usize, function: &str) -> String {
    format!("module attributes {{mhlo.num_replicas = {size} : i32}} {{ {function} }}")
}

/// Defines `%part` as the replica's id.
pub const ID: &str = "%id = stablehlo.replica_id : tensor<ui32>
    %part = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>\n";

/// All replicas, as one group.
pub const ALL: &str = "dense<> : tensor<0x0xi64>";

/// Defines `%to` as the sum of `%from`, which is of type `tensor`, over `groups`.
pub fn all_reduce(from: &str, to: &str, tensor: &str, groups: &str) -> String {
    format!(
        r#"%{to} = "stablehlo.all_reduce"(%{from}) ({{
           ^bb0(%p: tensor<i32>, %q: tensor<i32>):
             %s = stablehlo.add %p, %q : tensor<i32>
             stablehlo.return %s : tensor<i32>
           }}) {{replica_groups = {groups}}} : ({tensor}) -> {tensor}
        "#
    )
}

/// Sums the replicas' ids, as often as its argument says.
pub fn summing_ids() -> String {
    repeat(&(ID.to_owned() + &all_reduce("part", "term", "tensor<i32>", ALL)))
}

/// Like [`summing_ids`] over `groups`, in tensors that are too long for a roll call.
pub fn summing_long(groups: &str) -> String {
    repeat(&format!(
        "{ID}
         %long = stablehlo.broadcast_in_dim %part, dims = [] : (tensor<i32>) -> tensor<5000xi32>
         {}
         %term = stablehlo.reduce(%sums init: %zero) applies stablehlo.maximum
           across dimensions = [0] : (tensor<5000xi32>, tensor<i32>) -> tensor<i32>",
        all_reduce("long", "sums", "tensor<5000xi32>", groups)
    ))
}
