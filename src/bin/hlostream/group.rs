//! The processes of a run: one, or with `--group mpi` one for each device.

use std::ops::Range;

use anyhow::Result;
use clap::ValueEnum;
use hlostream::{ClientBuilder, Executable};

/// Long data goes from process to process in messages of this size.
const MESSAGE_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, ValueEnum)]
pub enum GroupKind {
    Mpi,
}

#[cfg(feature = "mpi")]
#[derive(Clone)]
pub struct Group(hlostream::MpiGroup);

#[cfg(feature = "mpi")]
impl Group {
    pub fn join(GroupKind::Mpi: GroupKind) -> Result<Self> {
        Ok(Self(hlostream::MpiGroup::join()?))
    }

    pub fn admit(&self, client: ClientBuilder) -> ClientBuilder {
        client.mpi_group(&self.0)
    }

    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    pub fn size(&self) -> usize {
        self.0.size()
    }

    pub async fn send_to_first(&self, message: Vec<u8>) -> hlostream::Result<()> {
        self.0.send(0, message).await
    }

    pub async fn receive(&self, from: usize) -> hlostream::Result<Vec<u8>> {
        self.0.receive(from).await
    }
}

/// A build without MPI has no groups.
#[cfg(not(feature = "mpi"))]
#[derive(Clone)]
pub struct Group(std::convert::Infallible);

#[cfg(not(feature = "mpi"))]
impl Group {
    pub fn join(GroupKind::Mpi: GroupKind) -> Result<Self> {
        anyhow::bail!("--group mpi: this build has no MPI; install hlostream with `--features mpi`")
    }

    pub fn admit(&self, _: ClientBuilder) -> ClientBuilder {
        match self.0 {}
    }

    pub fn rank(&self) -> usize {
        match self.0 {}
    }

    pub fn size(&self) -> usize {
        match self.0 {}
    }

    pub async fn send_to_first(&self, _: Vec<u8>) -> hlostream::Result<()> {
        match self.0 {}
    }

    pub async fn receive(&self, _: usize) -> hlostream::Result<Vec<u8>> {
        match self.0 {}
    }
}

impl Group {
    /// Sends bytes of any length to rank 0, which knows that length.
    pub async fn send_long(&self, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(MESSAGE_BYTES) {
            self.send_to_first(part.to_vec()).await?;
        }
        Ok(())
    }

    pub async fn receive_long(&self, from: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            bytes.extend(self.receive(from).await?);
        }
        Ok(bytes)
    }
}

/// The places, among a program's devices, of those that this process runs.
pub fn own_devices(executable: &Executable) -> Result<Range<usize>> {
    let ids = executable.logical_ids()?;
    let first = ids[0].replica * executable.partitions()? + ids[0].partition;
    Ok(first..first + ids.len())
}
