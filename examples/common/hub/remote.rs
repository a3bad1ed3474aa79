//! A file on the Hub. Every function here blocks.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

/// How long the Hub may be silent.
const PATIENCE: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 10;

/// The error for a file that the repository does not have.
#[derive(Debug)]
pub struct NoSuchFile;

impl Display for NoSuchFile {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the Hub has no such file")
    }
}

impl std::error::Error for NoSuchFile {}

pub struct Remote {
    pub commit: String,
    /// A hash of the file's bytes.
    pub etag: String,
    size: Option<u64>,
    url: String,
    session: Session,
}

impl Remote {
    /// Asks which version of a file is the latest.
    pub fn find(endpoint: &str, token: Option<String>, mut path: String) -> Result<Self> {
        let session = Session::new(token);
        for _ in 0..MOST_REDIRECTS {
            let url = format!("{}{path}", endpoint.trim_end_matches('/'));
            let request = session.authorise(session.agent.head(&url));
            let response = checked(request.config().max_redirects(0).build().call()?)?;
            let header = |name| response.headers().get(name)?.to_str().ok();

            // A redirect within the Hub is to a new name. Any other is to the store of large files,
            // and describes the file in headers of its own.
            let is_redirect = response.status().is_redirection();
            if let Some(moved) = header("location").filter(|to| is_redirect && to.starts_with('/'))
            {
                path = moved.to_owned();
                continue;
            }
            let etag = header("x-linked-etag").or(header("etag"));
            let size =
                header("x-linked-size").or(header("content-length").filter(|_| !is_redirect));
            return Ok(Self {
                commit: hash(header("x-repo-commit")).context("the answer names no commit")?,
                etag: hash(etag).context("the answer has no ETag")?,
                size: size.and_then(|size| size.parse().ok()),
                url,
                session,
            });
        }
        bail!("there are too many redirects")
    }

    /// Appends the bytes that `partial` lacks. A broken transfer goes on while it makes progress.
    pub fn complete(&self, partial: &mut File, label: &str) -> Result<()> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
        let bar = ProgressBar::no_length().with_style(style).with_message(label.to_owned());
        self.size.inspect(|&size| bar.set_length(size));
        let mut furthest = partial.metadata()?.len();
        while Some(furthest) != self.size {
            let outcome = self.transfer(partial, &bar);
            let reached = partial.metadata()?.len();
            match outcome {
                Ok(()) => break,
                Err(error) if reached <= furthest => return Err(error),
                Err(_) => furthest = reached,
            }
        }
        bar.finish_and_clear();

        let length = partial.metadata()?.len();
        let size = self.size.unwrap_or(length);
        ensure!(length == size, "{length} bytes came, and the file has {size}");
        Ok(())
    }

    fn transfer(&self, partial: &mut File, bar: &ProgressBar) -> Result<()> {
        let held = partial.metadata()?.len();
        let mut request = self.session.authorise(self.session.agent.get(&self.url));
        if held > 0 {
            request = request.header("range", format!("bytes={held}-"));
        }
        let response = checked(request.call()?)?;
        let is_whole = response.status() != StatusCode::PARTIAL_CONTENT;
        let mut body = response.into_body().into_reader();
        if is_whole {
            io::copy(&mut body.by_ref().take(held), &mut io::sink())?;
        }
        bar.set_position(held);
        io::copy(&mut bar.wrap_read(body), partial)?;
        Ok(())
    }
}

struct Session {
    agent: Agent,
    token: Option<String>,
}

impl Session {
    fn new(token: Option<String>) -> Self {
        #[allow(deprecated, reason = "the other provider takes a minute to compile")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(PATIENCE))
            .timeout_per_read(Some(PATIENCE));
        Self { agent: config.build().new_agent(), token }
    }

    fn authorise(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }
}

fn checked(response: Response<Body>) -> Result<Response<Body>> {
    match response.status() {
        status if status.is_success() || status.is_redirection() => Ok(response),
        StatusCode::NOT_FOUND => bail!(NoSuchFile),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            bail!(
                "{status}: check the name, and set HF_TOKEN if the repository is gated or private"
            )
        }
        status => bail!("the Hub answered {status}"),
    }
}

/// The hash in a header. It becomes a file's name, so it may have only letters, digits and dashes.
fn hash(header: Option<&str>) -> Option<String> {
    let hash = header?.trim_start_matches("W/").trim_matches('"');
    let is_plain = hash.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    (is_plain && !hash.is_empty()).then(|| hash.to_owned())
}
