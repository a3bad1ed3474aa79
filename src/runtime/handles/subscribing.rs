//! Joining an outfeed receiver to clients and to executables.

use std::sync::Arc;

use super::client::Client;
use super::executable::Executable;
use super::receiver::OutfeedReceiver;
use crate::config::OutfeedConfig;
use crate::error::{Result, ensure, err};
use crate::outfeed::{Filter, Hub, Subscription};

impl OutfeedReceiver {
    /// Starts a receiver over `clients`, which it does not keep alive. Its callbacks run under the
    /// host lock of the first.
    ///
    /// Fails if there is no client, one is given twice, or one has shut down.
    pub fn start(clients: &[Client], config: &OutfeedConfig) -> Result<Self> {
        let first = clients.first();
        let first = first.ok_or_else(|| err!(InvalidArgument, "a receiver needs a client"))?;
        let hub = Hub::new(config, first.references().clone());
        for (index, client) in clients.iter().enumerate() {
            let repeated = clients[..index].contains(client);
            ensure!(!repeated, InvalidArgument, "client {index} was already given");
            let state = client.state();
            state.check_open()?;
            hub.listen(&state.switchboard, state.gates.len(), &state.runtime);
        }
        let clients = clients.iter().map(|client| Arc::downgrade(client.state())).collect();
        Ok(Self { hub, clients })
    }

    /// The messages for `consumer` from now on, from every execution of `executable` and of the
    /// handles bound from it.
    ///
    /// Fails if the program has no such consumer, or belongs to a client that this does not hear.
    pub fn subscribe_to(&self, executable: &Executable, consumer: u32) -> Result<Subscription> {
        let state = Arc::as_ptr(executable.client().state());
        let heard = self.clients.iter().any(|client| client.as_ptr() == state);
        ensure!(heard, InvalidArgument, "the receiver does not hear this executable's client");
        if !executable.is_symbolic() {
            let known = executable.consumers()?.iter().any(|known| known.id == consumer);
            ensure!(known, InvalidArgument, "the program has no outfeed consumer {consumer}");
        }
        Ok(self.hub.subscribe(Filter::Consumer { executable: executable.id(), consumer }))
    }
}
