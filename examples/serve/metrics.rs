//! The runtime's statistics in Prometheus's text format.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use hlostream::{Client, Statistics};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn routes(client: Client) -> Router {
    let metrics =
        async move || ([(header::CONTENT_TYPE, CONTENT_TYPE)], render(&client.statistics()));
    Router::new().route("/metrics", get(metrics))
}

fn render(statistics: &Statistics) -> String {
    let Statistics { executions, devices, outfeed, .. } = statistics;
    let memory = || devices.iter().filter_map(|device| device.memory.as_ref());
    let counters = [
        ("succeeded", "Generations that ended well.", executions.succeeded),
        ("cancelled", "Generations cancelled, as by a disconnect.", executions.cancelled),
        ("failed", "Generations that ended in an error.", executions.failed),
        ("overloaded", "Requests refused for overload.", executions.overloaded),
        ("batched_products", "Products shared between runs.", executions.batched_products),
        ("tokens", "Tokens taken from running programs.", outfeed.delivered_messages),
        ("outfeed_pauses", "Times that a program waited for its reader.", outfeed.pauses),
    ];
    let gauges = [
        ("running", "Generations running.", devices.iter().map(|device| device.running).sum()),
        ("queued", "Generations waiting.", devices.iter().map(|device| device.queued).sum()),
        ("outfeed_queued_bytes", "Produced and not yet sent.", outfeed.queued_bytes),
        ("memory_live_bytes", "Device memory in use.", memory().map(|m| m.live_bytes).sum()),
        ("memory_limit_bytes", "Device memory allowed.", memory().map(|m| m.limit_bytes).sum()),
    ];
    let counters = counters
        .map(|(name, help, value)| metric("counter", &format!("{name}_total"), help, value));
    let gauges = gauges.map(|(name, help, value)| metric("gauge", name, help, value as u64));
    counters.concat() + &gauges.concat()
}

fn metric(kind: &str, name: &str, help: &str, value: u64) -> String {
    let name = format!("hlostream_{name}");
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n")
}
