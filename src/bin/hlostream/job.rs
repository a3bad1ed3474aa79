//! What `run` and `bench` start from: a compiled program, with its arguments on its devices.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use hlostream::{Argument, Device, Executable, Program};

use crate::inputs::{self, Input};
use crate::options::ProgramOptions;
use crate::replicas;

pub struct Job {
    pub executable: Executable,
    pub arguments: Vec<Argument>,
    /// From the file to the executable, without the time spent on inputs.
    pub compile_time: Duration,
}

impl Job {
    /// Every input is checked before any is read, and tensors that no argument takes never are.
    pub async fn prepare(program: Program, options: &ProgramOptions) -> Result<Self> {
        let client = options.client.start()?;
        let start = Instant::now();
        let mut executable = client.compile(program).await?;
        let mut compile_time = start.elapsed();

        let inputs = options.inputs.find(&executable)?;
        if let Some(shapes) = inputs::shapes_to_specialise(&inputs)? {
            let start = Instant::now();
            executable = executable.specialise(shapes).await?;
            compile_time += start.elapsed();
        }

        let devices = executable.addressable_devices()?;
        let replicas = executable.replicas()?;
        inputs.iter().try_for_each(|input| input.check(replicas))?;
        let mut arguments = Vec::new();
        if let Some(executable) = options.inputs.load_quantised(&executable).await? {
            return Ok(Self { executable, arguments, compile_time });
        }
        for input in &inputs {
            let argument = load(input, &devices, replicas).await;
            arguments.push(argument.with_context(|| input.label.clone())?);
        }
        Ok(Self { executable, arguments, compile_time })
    }
}

/// `devices` has the partitions of replica 0, then those of replica 1, and so on.
async fn load(input: &Input, devices: &[Device], replicas: usize) -> Result<Argument> {
    // An argument that is ignored takes anything.
    let Some(tensor) = &input.tensor else { return Ok(false.into()) };
    if let [only] = devices {
        return Ok(only.load_tensor(tensor).await?.into());
    }
    let slices = replicas::split(tensor.read()?, replicas)?;
    let buffers =
        devices.chunks(devices.len() / replicas).zip(&slices).flat_map(|(partitions, slice)| {
            partitions.iter().map(|device| device.share(slice.clone()))
        });
    Ok(try_join_all(buffers).await?.into())
}
