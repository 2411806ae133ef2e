//! The TCLIService front end. Both transports pass each call to [`Peer::handle_message`].

pub(crate) mod binary;
mod operations;
mod rows;
mod sessions;

use std::io;
use std::sync::{Arc, Weak};

use skep_types::{Error, Result};
use skep_wire::messages::*;
use skep_wire::{ApplicationErrorKind, Framing, MessageHeader};
use uuid::Uuid;

use crate::service::metadata::Call;
use crate::service::{self, Caller, Operation, Service, Session, format_error};

/// The client at the other end of a connection or an HTTP request.
pub(crate) struct Peer {
    service: Arc<Service>,
    address: String,
    /// `None` without SASL, until an OpenSession request has authenticated the client.
    user: Option<String>,
    /// The user to impersonate, from the HTTP transport's `doAs` parameter.
    pub proxy_user: Option<String>,
    /// The sessions opened through this peer.
    opened_sessions: Vec<Weak<Session>>,
}

impl Peer {
    pub fn new(service: Arc<Service>, address: String, user: Option<String>) -> Self {
        Self { service, address, user, proxy_user: None, opened_sessions: Vec::new() }
    }

    /// Returns the reply to `message`, or an error if it has no valid Thrift header.
    pub async fn handle_message(&mut self, mut message: &[u8], framing: Framing) -> io::Result<Vec<u8>> {
        let call = MessageHeader::read(&mut message)?;
        let reply = self.dispatch_call(&call, message, framing).await;
        reply.or_else(|error| call.encode_exception(ApplicationErrorKind::ProtocolError, error.to_string(), framing))
    }

    async fn dispatch_call(&mut self, call: &MessageHeader, body: &[u8], framing: Framing) -> io::Result<Vec<u8>> {
        let reply_with_status =
            |result: Result<()>| call.encode_reply(&StatusResponse::new(to_status(&result)), framing);
        let reply_with_operation = |result: Result<OperationHandle>| {
            call.encode_reply(&OperationResponse::new(to_status(&result), result.ok()), framing)
        };
        match call.method() {
            "OpenSession" => call.encode_reply(&self.open_session(call.decode_body(body)?).await, framing),
            "CloseSession" => reply_with_status(self.close_session(call.decode_body(body)?).await),
            "SetClientInfo" => {
                reply_with_status(self.get_session(&call.decode_body::<SessionRequest>(body)?.session).map(drop))
            }
            "GetInfo" => call.encode_reply(&self.get_info(call.decode_body(body)?), framing),
            "ExecuteStatement" => reply_with_operation(self.execute_statement(call.decode_body(body)?).await),
            "GetOperationStatus" => {
                call.encode_reply(&self.get_operation_status(call.decode_body(body)?).await, framing)
            }
            "GetResultSetMetadata" => call.encode_reply(&self.get_result_schema(call.decode_body(body)?), framing),
            "FetchResults" => self.fetch_results(call.decode_body(body)?, call, framing).await,
            "CancelOperation" => reply_with_status(self.cancel_operation(call.decode_body(body)?).await),
            "CloseOperation" => {
                let operation = self.get_operation(&call.decode_body::<OperationRequest>(body)?.operation);
                reply_with_status(operation.map(|operation| self.service.close_operation(&operation)))
            }
            "GetQueryId" => {
                let id = parse_guid(&call.decode_body::<OperationRequest>(body)?.operation.id).to_string();
                call.encode_reply(&QueryIdResponse { id }, framing)
            }
            method => match decode_metadata_call(call, body)? {
                Some((session, kind, request)) => {
                    reply_with_operation(self.execute_metadata_call(&session, kind, request).await)
                }
                // impyla and PyHive probe for methods of other servers, and expect this exception.
                None => {
                    let message = format!("Invalid method name: '{method}'");
                    call.encode_exception(ApplicationErrorKind::UnknownMethod, message, framing)
                }
            },
        }
    }

    fn caller(&self) -> Caller {
        Caller { user: self.user.clone().unwrap_or_default(), address: self.address.clone() }
    }

    fn get_session(&self, SessionHandle { id }: &SessionHandle) -> Result<Arc<Session>> {
        let session = self.service.get_session(&self.caller(), parse_guid(id))?;
        if matches_secret(id, session.secret) { Ok(session) } else { Err(service::invalid_session_error(session.id)) }
    }

    fn get_operation(&self, OperationHandle { id, .. }: &OperationHandle) -> Result<Arc<Operation>> {
        let operation = self.service.get_operation(&self.caller(), parse_guid(id))?;
        if matches_secret(id, operation.secret) {
            Ok(operation)
        } else {
            Err(service::invalid_operation_error(operation.id))
        }
    }
}

/// Returns the session, operation kind and arguments of a metadata call, or `None` for any other method.
fn decode_metadata_call(call: &MessageHeader, body: &[u8]) -> io::Result<Option<(SessionHandle, OperationKind, Call)>> {
    let decode = |kind, convert: fn(MetadataRequest) -> Call| {
        call.decode_body::<MetadataRequest>(body).map(|request| Some((request.session.clone(), kind, convert(request))))
    };
    match call.method() {
        "GetTypeInfo" => decode(OperationKind::GET_TYPE_INFO, |_| Call::TypeInfo),
        "GetCatalogs" => decode(OperationKind::GET_CATALOGS, |_| Call::Catalogs),
        "GetSchemas" => decode(OperationKind::GET_SCHEMAS, |request| Call::Schemas { schema: request.schema }),
        "GetTables" => decode(OperationKind::GET_TABLES, |request| Call::Tables {
            schema: request.schema,
            table: request.name,
            types: request.table_types.unwrap_or_default(),
        }),
        "GetTableTypes" => decode(OperationKind::GET_TABLE_TYPES, |_| Call::TableTypes),
        "GetColumns" => {
            let ColumnsRequest { session, schema, table, column } = call.decode_body(body)?;
            Ok(Some((session, OperationKind::GET_COLUMNS, Call::Columns { schema, table, column })))
        }
        "GetFunctions" => decode(OperationKind::GET_FUNCTIONS, |request| Call::Functions { name: request.name }),
        "GetPrimaryKeys" => {
            decode(OperationKind::UNKNOWN, |request| Call::PrimaryKeys { schema: request.schema, table: request.name })
        }
        "GetCrossReference" => {
            let request: CrossReferenceRequest = call.decode_body(body)?;
            let parent = [request.parent_schema, request.parent_table];
            let foreign = [request.foreign_schema, request.foreign_table];
            Ok(Some((request.session, OperationKind::UNKNOWN, Call::CrossReference { parent, foreign })))
        }
        _ => Ok(None),
    }
}

fn create_handle_id(id: Uuid, secret: Uuid) -> HandleId {
    HandleId { guid: id.as_bytes().into(), secret: secret.as_bytes().into() }
}

fn parse_guid(handle: &HandleId) -> Uuid {
    Uuid::from_slice(&handle.guid).unwrap_or_default()
}

/// Compares the secrets as integers, in constant time.
fn matches_secret(handle: &HandleId, secret: Uuid) -> bool {
    Uuid::from_slice(&handle.secret).is_ok_and(|received| received.as_u128() ^ secret.as_u128() == 0)
}

const SUCCESS: Status = Status { code: StatusCode::SUCCESS, sql_state: None, error_code: None, message: None };

fn to_error_status(error: &Error) -> Status {
    Status {
        code: StatusCode::ERROR,
        sql_state: Some(error.sql_state().into()),
        error_code: Some(error.vendor_code()),
        message: Some(format_error(error)),
    }
}

fn to_status<T>(result: &Result<T>) -> Status {
    result.as_ref().err().map_or(SUCCESS, to_error_status)
}
