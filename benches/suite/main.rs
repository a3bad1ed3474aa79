//! `cargo bench --bench suite [GROUP]...` prints the figures of `docs/performance.md`.

mod decoding;
mod kernels;
mod resources;
mod scheduling;
mod stress;
mod timing;

use anyhow::Result;
use hlostream::{Client, Config};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let client = Client::new(Config::default())?;
    println!("{}", client.default_device().description());
    macro_rules! groups {
        ($($module:ident::$group:ident),*) => {$(
            if wanted.is_empty() || wanted.iter().any(|name| name == stringify!($group)) {
                println!("\n{}", stringify!($group));
                $module::$group(&client).await?;
            }
        )*};
    }
    groups!(
        scheduling::launch,
        scheduling::outfeed,
        resources::garbage,
        resources::allocator,
        kernels::kernels,
        kernels::scaling,
        decoding::decoding,
        stress::interrupting,
        stress::batching,
        stress::ticker,
        resources::idle
    );
    Ok(())
}
