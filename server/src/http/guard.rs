//! Middleware for every request: origin checks and authentication.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::PeerAddress;
use super::problem::Problem;
use crate::service::{Caller, Service};

/// JDBC stops sending its password once it holds a cookie of this name.
const COOKIE: &str = "hive.server2.auth";

const CONTENT_POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'";

#[derive(Debug, Clone, Copy)]
pub(super) struct ListenerProperties {
    pub is_loopback: bool,
    pub is_secure: bool,
}

/// Whether the request contained credentials.
#[derive(Debug, Clone, Copy)]
pub(super) struct HasCredentials(pub bool);

/// Rejects cross-origin requests, and DNS rebinding to a loopback address.
pub(super) async fn check_origin(
    State(site): State<ListenerProperties>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let host = get_header(request.headers(), header::HOST).unwrap_or_default();
    if site.is_loopback && !is_loopback_host(host) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "The Host header must be localhost or a loopback address"));
    }
    let is_same_origin = |origin: &HeaderValue| {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        authority.is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
    };
    if !request.headers().get_all(header::ORIGIN).iter().all(is_same_origin) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "Requests from another origin are not allowed"));
    }
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(CONTENT_POLICY));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn is_loopback_host(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

/// Identifies the [`Caller`] by Basic authentication, or by the cookie from an earlier Thrift call.
pub(super) async fn authenticate(
    State((service, site)): State<(Arc<Service>, ListenerProperties)>,
    Extension(PeerAddress(address)): Extension<PeerAddress>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let is_thrift = get_header(request.headers(), header::CONTENT_TYPE) == Some("application/x-thrift");
    let (mut user, mut ticket) = (None, None);
    if let Some((name, password)) = parse_basic_credentials(request.headers()) {
        let mut caller = Caller { user: name, address: address.clone() };
        let login = service.log_in(&mut caller, &password).await;
        ticket = login.map_err(|error| Problem::new(StatusCode::UNAUTHORIZED, error.message))?;
        user = Some(caller.user);
    } else if is_thrift {
        user = get_auth_cookie(request.headers()).and_then(|ticket| service.authenticator.get_ticket_user(ticket));
    }
    if user.is_none() && service.authenticator.is_required() {
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "This server needs a user name and password"));
    }
    request.extensions_mut().insert(HasCredentials(user.is_some()));
    request.extensions_mut().insert(Caller { user: user.unwrap_or_else(|| "anonymous".into()), address });
    let mut response = next.run(request).await;
    let secure = if site.is_secure { "; Secure" } else { "" };
    let cookie =
        ticket.filter(|_| is_thrift).map(|ticket| format!("{COOKIE}={ticket}; HttpOnly; SameSite=Strict{secure}"));
    response
        .headers_mut()
        .extend(cookie.and_then(|cookie| cookie.try_into().ok()).map(|value| (header::SET_COOKIE, value)));
    Ok(response)
}

fn parse_basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = get_header(headers, header::AUTHORIZATION)?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    (scheme.eq_ignore_ascii_case("basic") && !user.is_empty()).then(|| (user.into(), password.into()))
}

fn get_auth_cookie(headers: &HeaderMap) -> Option<&str> {
    let all = headers.get_all(header::COOKIE).into_iter().filter_map(|value| value.to_str().ok());
    all.flat_map(|value| value.split([';', ','])).find_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='))
}

pub(super) fn get_header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
