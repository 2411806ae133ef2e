//! Retrying requests, and sending those that object_store has no call for.

use std::time::Duration;

use bytes::Bytes;
use object_store::HeaderValue;
use object_store::aws::AwsAuthorizer;
use object_store::client::{HttpRequest, HttpRequestBody};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use skep_types::{Error, Result};

use super::{ACL_HEADER, Bucket};

const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// The characters that request signing escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_KEYS: &AsciiSet = &ESCAPED.remove(b'/');

pub(super) enum RequestError {
    /// A retry may succeed.
    Transient(String),
    Permanent(String),
}

impl Bucket {
    /// Retries a call with exponential backoff. object_store's own retries are disabled, because they do not cover
    /// truncated responses.
    pub(super) async fn run_with_retries<T, F>(&self, key: &str, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, RequestError>>,
    {
        let (mut retries, mut backoff) = (0, self.config.initial_backoff);
        let cause = loop {
            match call().await {
                Ok(value) => return Ok(value),
                Err(RequestError::Transient(_)) if retries < self.config.retries => {
                    tokio::time::sleep(backoff.min(MAX_BACKOFF).mul_f64(rand::random_range(0.5..1.5))).await;
                    (retries, backoff) = (retries + 1, backoff.saturating_mul(2));
                }
                Err(RequestError::Transient(cause)) => break format!("{cause} (tried {} times)", retries + 1),
                Err(RequestError::Permanent(cause)) => break cause,
            }
        };
        Err(Error::execution(format!("{}/{key}: {}", self.config.store, self.config.redact_secrets(&cause))))
    }

    /// Sends a signed request without a body, and returns the response body.
    pub(super) async fn send(
        &self,
        method: &str,
        key: &str,
        query: &[(&str, &str)],
        headers: &[(&'static str, &str)],
    ) -> Result<Bytes, RequestError> {
        let invalid = |error: &dyn std::error::Error| RequestError::Permanent(error.to_string());
        let mut url = format!("{}/{}", self.config.url, escape_key(key));
        for (index, (name, value)) in query.iter().enumerate() {
            url += &format!("{}{name}={}", if index == 0 { '?' } else { '&' }, utf8_percent_encode(value, ESCAPED));
        }
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = method.parse().map_err(|error| invalid(&error))?;
        *request.uri_mut() = url.parse().map_err(|error| invalid(&error))?;
        for (name, value) in headers.iter().chain((method == "PUT").then_some(&("content-length", "0"))) {
            request.headers_mut().insert(*name, value.parse().map_err(|error| invalid(&error))?);
        }
        // A part belongs to an upload that already has its ACL.
        if let Some(acl) = self.config.acl.filter(|_| method == "PUT" && query.is_empty()) {
            request.headers_mut().insert(ACL_HEADER, HeaderValue::from_static(acl));
        }
        if let Some(credential) = &self.config.credential {
            AwsAuthorizer::new(credential, "s3", &self.config.region)
                .with_request_payer(self.config.is_requester_pays)
                .try_authorize(&mut request, None)
                .map_err(|error| invalid(&error))?;
        }
        let broken = |error| RequestError::Transient(format_root_cause(&error));
        let response = self.http.execute(request).await.map_err(broken)?;
        let status = response.status();
        let body = response.into_body().bytes().await.map_err(broken)?;
        if status.is_success() || (method == "DELETE" && status.as_u16() == 404) {
            return Ok(body);
        }
        let cause = parse_error_message(&String::from_utf8_lossy(&body)).unwrap_or_else(|| status.to_string());
        let is_transient = status.is_server_error() || [408, 429].contains(&status.as_u16());
        Err(if is_transient { RequestError::Transient(cause) } else { RequestError::Permanent(cause) })
    }
}

pub(super) fn escape_key(key: &str) -> String {
    utf8_percent_encode(key, ESCAPED_IN_KEYS).to_string()
}

impl From<object_store::Error> for RequestError {
    fn from(error: object_store::Error) -> Self {
        let cause = parse_error_message(&error.to_string()).unwrap_or_else(|| format_root_cause(&error));
        if matches!(error, object_store::Error::Generic { .. }) {
            Self::Transient(cause)
        } else {
            Self::Permanent(cause)
        }
    }
}

/// Returns the text of the element `name` directly under the root of `xml`.
pub(super) fn parse_child_text(xml: &str, name: &str) -> Option<String> {
    // S3 sends white space ahead of a slow response, to keep the connection open.
    let document = roxmltree::Document::parse(xml.trim_start()).ok()?;
    Some(document.root_element().children().find(|child| child.tag_name().name() == name)?.text()?.into())
}

/// Returns the code and message of the S3 error document in `text`, without the rest, which repeats the request.
fn parse_error_message(text: &str) -> Option<String> {
    let xml = &text[text.find("<Error>")?..];
    let xml = xml.split_inclusive("</Error>").next()?;
    Some(format!("{}: {}", parse_child_text(xml, "Code")?, parse_child_text(xml, "Message").unwrap_or_default()))
}

fn format_root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
