//! Thrift over HTTP: one call in each POST, with no SASL and no frames.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use skep_wire::Framing;

use super::guard::HasCredentials;
use super::problem::Problem;
use crate::service::{Caller, Service};
use crate::thrift::Peer;

#[derive(Deserialize)]
pub(super) struct Parameters {
    #[serde(rename = "doAs")]
    do_as: Option<String>,
}

pub(super) async fn handle_call(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Extension(HasCredentials(has_name)): Extension<HasCredentials>,
    Query(parameters): Query<Parameters>,
    message: Bytes,
) -> Result<impl IntoResponse, Problem> {
    let mut peer = Peer::new(service, caller.address, has_name.then_some(caller.user));
    peer.proxy_user = parameters.do_as;
    let reply = peer
        .handle_message(&message, Framing::Unframed)
        .await
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))?;
    Ok(([(CONTENT_TYPE, "application/x-thrift")], reply))
}
