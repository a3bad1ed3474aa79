//! Python's numbers as devices and durations.

use std::time::Duration;

use hlostream::Device;
use pyo3::prelude::*;

use crate::error::invalid_argument;

pub fn device(client: &hlostream::Client, ordinal: usize) -> PyResult<Device> {
    let devices = client.devices();
    let count = devices.len();
    let missing = || invalid_argument(format!("there is no device {ordinal}: there are {count}"));
    devices.into_iter().nth(ordinal).ok_or_else(missing)
}

pub fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| invalid_argument(format!("expected a timeout in seconds, found {seconds}")))
}
