//! A client, and programs that return their arguments.

use std::fmt::Debug;

use hlostream::{Buffer, Call, Client, Config, Executable, Literal, Program, Result};

pub type Outcome = anyhow::Result<()>;

pub fn client(devices: usize) -> Client {
    Client::new(Config::from_toml(&format!("devices = {devices}\nthreads = 2")).unwrap()).unwrap()
}

/// A program that returns its arguments, which have these names and this type.
pub async fn echo(client: &Client, names: &[&str], tensor: &str) -> Result<Executable> {
    let list =
        |item: &dyn Fn(usize) -> String| Vec::from_iter((0..names.len()).map(item)).join(", ");
    let parameters = list(&|index| format!("%{index}: {tensor} loc({:?})", names[index]));
    let types = list(&|_| tensor.to_owned());
    let values = list(&|index| format!("%{index}"));
    let text =
        format!("func.func @main({parameters}) -> ({types}) {{ return {values} : {types} }}");
    client.compile(Program::text(text)).await
}

pub async fn results(call: Call<'_>) -> Result<Vec<Literal>> {
    futures::future::try_join_all(call.await?.iter().map(Buffer::download)).await
}

/// Asserts that `outcome` is an error whose message has all of `words`.
#[track_caller]
pub fn fails<T: Debug>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.expect_err("it should fail").to_string();
    for word in words {
        assert!(message.contains(word), "`{word}` is not in: {message}");
    }
}
