//! One device.

use std::fmt;
use std::sync::Arc;

use super::client::Client;
use crate::error::Result;
use crate::host::fork;
use crate::runtime::state::admission::Slot;
use crate::runtime::state::client_state::ClientState;

/// One of a client's devices.
///
/// Its transfers run off the executor. Dropping the future of one loses only its result; the source
/// stays alive until the copy has ended.
///
/// ```
/// # use hlostream::*;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let client = Client::new(Config::default())?;
/// let device = client.default_device();
/// let matrix = Literal::new([2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?;
/// let copied = device.upload(matrix.clone()).await?;
/// let shared = device.share(matrix).await?;
/// assert_eq!(copied.download().await?, shared.download().await?);
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Device {
    client: Client,
    ordinal: usize,
}

impl Client {
    /// Its devices, by ordinal.
    pub fn devices(&self) -> Vec<Device> {
        (0..self.state().gates.len()).map(|ordinal| Device::new(self.clone(), ordinal)).collect()
    }

    /// Device 0.
    pub fn default_device(&self) -> Device {
        Device::new(self.clone(), 0)
    }
}

impl Device {
    pub(crate) fn new(client: Client, ordinal: usize) -> Self {
        Self { client, ordinal }
    }

    pub(crate) fn state(&self) -> &Arc<ClientState> {
        self.client.state()
    }

    /// The client that it belongs to.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Its number within the client, from 0.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// What hardware it is, in a few words.
    pub fn description(&self) -> String {
        self.state().backend.describe(self.ordinal)
    }

    /// Waits until the device can take another launch, in order of asking. Dropping the future
    /// gives up the place. Fails once the client shuts down.
    pub async fn reserve(&self) -> Result<Slot> {
        fork::check()?;
        self.state().gates[self.ordinal].reserve().await
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.client.platform(), self.ordinal)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
