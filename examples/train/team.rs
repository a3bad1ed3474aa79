//! The devices that train together: all in this process, or one in each that `mpirun` has started.

use anyhow::Result;
use hlostream::{Client, Config, Literal};

pub struct Team {
    pub client: Client,
    pub replicas: usize,
    /// The first replica that this process runs. The process of replica 0 keeps the checkpoint.
    pub first_replica: usize,
    #[cfg(feature = "mpi")]
    group: Option<hlostream::MpiGroup>,
}

impl Team {
    pub fn in_this_process(replicas: usize) -> Result<Self> {
        let mut config = Config::default();
        config.devices = Some(replicas);
        Ok(Self {
            client: Client::new(config)?,
            replicas,
            first_replica: 0,
            #[cfg(feature = "mpi")]
            group: None,
        })
    }

    pub fn leads(&self) -> bool {
        self.first_replica == 0
    }
}

#[cfg(feature = "mpi")]
impl Team {
    pub fn across_processes() -> Result<Self> {
        let group = hlostream::MpiGroup::join()?;
        Ok(Self {
            client: Client::builder(Config::default()).mpi_group(&group).build()?,
            replicas: group.size(),
            first_replica: group.rank(),
            group: Some(group),
        })
    }

    /// The leader's `tensors` in place of this process's, so that no other needs the checkpoint.
    pub async fn follow_leader(&self, mut tensors: Vec<Literal>) -> Result<Vec<Literal>> {
        let Some(group) = &self.group else { return Ok(tensors) };
        for tensor in &mut tensors {
            if self.leads() {
                for rank in 1..group.size() {
                    group.send(rank, tensor.as_bytes().to_vec()).await?;
                }
            } else {
                *tensor = Literal::from_bytes(tensor.shape().clone(), &group.receive(0).await?)?;
            }
        }
        Ok(tensors)
    }
}

#[cfg(not(feature = "mpi"))]
impl Team {
    pub fn across_processes() -> Result<Self> {
        anyhow::bail!("--mpi needs a build with `--features mpi`")
    }

    pub async fn follow_leader(&self, tensors: Vec<Literal>) -> Result<Vec<Literal>> {
        Ok(tensors)
    }
}
