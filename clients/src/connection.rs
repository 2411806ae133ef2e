//! A session on a server, and the statements that run in it.

use std::io::{Read, Write};

use skep_wire::messages::{self as wire, FETCH_KIND_LOG, FETCH_KIND_ROWS, OperationState, ProtocolVersion};
use skep_wire::{Framing, MessageHeader, TSerializable, TYPE_NAMES};

use crate::transport::Transport;
use crate::{Column, Error, Result, Rows, Url};

const FETCH_ROWS: i64 = 10_000;

/// One session. Dropping it closes the session.
pub struct Connection {
    transport: Transport,
    sequence: i32,
    /// Its ID is empty until the session is open.
    session: wire::SessionHandle,
    /// Set after a transport error, because the next bytes might belong to the reply to an earlier call.
    is_broken: bool,
    /// The number of outstanding replies that must be read and discarded.
    pending_discards: usize,
}

/// A statement that has compiled. Dropping it stops the statement and frees its result.
pub struct Operation<'a> {
    connection: &'a mut Connection,
    handle: wire::OperationHandle,
}

/// The status of a statement that has not failed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Status {
    pub is_finished: bool,
    /// The completed fraction of the work, and the server's summary of it.
    pub progress: Option<(f64, String)>,
    pub modified_rows: Option<u64>,
}

impl Connection {
    pub fn open(url: &Url) -> Result<Self> {
        let context = |error: Error| Error {
            message: format!("Could not connect to {}: {}", url.address(), error.message),
            ..error
        };
        Transport::open(url).and_then(|transport| Self::start(transport, url)).map_err(context)
    }

    /// Opens a session over a stream that is already connected, without SASL.
    pub fn over(stream: impl Read + Write + Send + 'static, url: &Url) -> Result<Self> {
        Self::start(Transport::from_stream(Box::new(stream), Framing::Unframed), url)
    }

    fn start(transport: Transport, url: &Url) -> Result<Self> {
        let mut connection = Self {
            transport,
            sequence: 0,
            session: wire::SessionHandle::new(wire::HandleId::new(Vec::new(), Vec::new())),
            is_broken: false,
            pending_discards: 0,
        };
        let mut configuration = url.configuration.clone();
        configuration.insert("use:database".into(), url.database.clone());
        let request = wire::OpenSessionRequest {
            protocol: ProtocolVersion::V10,
            user: Some(url.user.clone()),
            password: Some(url.password.clone()),
            configuration: Some(configuration),
        };
        let response: wire::OpenSessionResponse = connection.call("OpenSession", &request)?;
        Error::check_status(response.status)?;
        if response.protocol < ProtocolVersion::V6 {
            return Err(Error::new("Servers older than Hive 0.13 are not supported"));
        }
        connection.session = response.session.ok_or_else(|| Error::new("The server opened no session"))?;
        Ok(connection)
    }

    /// Starts one statement, and returns once it has compiled.
    pub fn execute(&mut self, sql: &str) -> Result<Operation<'_>> {
        let request = wire::ExecuteRequest {
            session: self.session.clone(),
            statement: sql.into(),
            overlay: None,
            run_async: Some(true),
            timeout_seconds: None,
        };
        let response = self.call("ExecuteStatement", &request)?;
        self.create_operation(response)
    }

    /// Runs a statement to completion, and returns all rows as text, with `NULL` for NULL.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut operation = self.execute(sql)?;
        operation.wait()?;
        let mut all = Vec::new();
        while let Some(rows) = operation.fetch()? {
            all.extend(
                (0..rows.len()).map(|row| (0..rows.0.len()).map(|column| rows.get(row, column).to_string()).collect()),
            );
        }
        Ok(all)
    }

    /// JDBC's `getTables`, for a pattern of names with `%` and `_`.
    pub fn tables(&mut self, pattern: &str) -> Result<Operation<'_>> {
        let request = wire::MetadataRequest {
            session: self.session.clone(),
            schema: None,
            name: Some(pattern.into()),
            table_types: None,
        };
        let response = self.call("GetTables", &request)?;
        self.create_operation(response)
    }

    /// JDBC's `getColumns`, for the tables whose names match a pattern.
    pub fn columns(&mut self, table: &str) -> Result<Operation<'_>> {
        let request = wire::ColumnsRequest {
            session: self.session.clone(),
            schema: None,
            table: Some(table.into()),
            column: None,
        };
        let response = self.call("GetColumns", &request)?;
        self.create_operation(response)
    }

    /// JDBC's `getPrimaryKeys`.
    pub fn primary_keys(&mut self, table: &str) -> Result<Operation<'_>> {
        let request = wire::MetadataRequest {
            session: self.session.clone(),
            schema: None,
            name: Some(table.into()),
            table_types: None,
        };
        let response = self.call("GetPrimaryKeys", &request)?;
        self.create_operation(response)
    }

    fn create_operation(&mut self, response: wire::OperationResponse) -> Result<Operation<'_>> {
        Error::check_status(response.status)?;
        let handle = response.operation.ok_or_else(|| Error::new("The server started no operation"))?;
        Ok(Operation { connection: self, handle })
    }

    fn call<T: TSerializable>(&mut self, method: &str, request: &impl TSerializable) -> Result<T> {
        let message = self.encode(method, request)?;
        self.with_transport(|transport| transport.send(&[message]))?;
        self.receive()
    }

    fn encode(&mut self, method: &str, request: &impl TSerializable) -> Result<Vec<u8>> {
        self.sequence = self.sequence.wrapping_add(1);
        Ok(MessageHeader::new_call(method, self.sequence).encode(request, self.transport.framing())?)
    }

    fn receive<T: TSerializable>(&mut self) -> Result<T> {
        for _ in 0..std::mem::take(&mut self.pending_discards) {
            self.with_transport(Transport::receive)?;
        }
        let mut reply = &self.with_transport(Transport::receive)?[..];
        Ok(MessageHeader::read(&mut reply)?.decode_body(reply)?)
    }

    fn with_transport<T>(&mut self, work: impl FnOnce(&mut Transport) -> Result<T>) -> Result<T> {
        if self.is_broken {
            return Err(Error::new("The connection was lost"));
        }
        let result = work(&mut self.transport);
        self.is_broken = result.is_err() && matches!(self.transport, Transport::Socket { .. });
        result
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.session.id.guid.is_empty() {
            let _ = self
                .call::<wire::StatusResponse>("CloseSession", &wire::SessionRequest { session: self.session.clone() });
        }
    }
}

impl Operation<'_> {
    pub fn has_rows(&self) -> bool {
        self.handle.has_result_set
    }

    /// Polls the statement once. The server waits briefly before reporting that it is still running.
    pub fn poll(&mut self) -> Result<Status> {
        let request = wire::OperationStatusRequest { operation: self.handle.clone(), include_progress: Some(true) };
        let response: wire::OperationStatusResponse = self.connection.call("GetOperationStatus", &request)?;
        Error::check_status(response.status)?;
        let stopped = |message: &str, sql_state: &str| {
            Err(Error { message: message.into(), sql_state: sql_state.into(), code: 0 })
        };
        match response.state.unwrap_or(OperationState::RUNNING) {
            OperationState::INITIALIZED
            | OperationState::PENDING
            | OperationState::RUNNING
            | OperationState::FINISHED => {}
            OperationState::CANCELED => return stopped("Query was cancelled", "01000"),
            OperationState::TIMED_OUT => return stopped("Query timed out", "HYT00"),
            _ => {
                let (sql_state, error_code, message) = (response.sql_state, response.error_code, response.message);
                Error::check_status(wire::Status { code: wire::StatusCode::ERROR, sql_state, error_code, message })?;
            }
        }
        Ok(Status {
            is_finished: response.state == Some(OperationState::FINISHED),
            progress: response.progress.map(|progress| (progress.fraction.0, progress.summary)),
            modified_rows: response.modified_rows.and_then(|rows| rows.try_into().ok()),
        })
    }

    /// Waits until the statement has finished, or has rows to fetch.
    pub fn wait(&mut self) -> Result<Status> {
        loop {
            let status = self.poll()?;
            if status.is_finished {
                return Ok(status);
            }
        }
    }

    pub fn cancel(&mut self) -> Result<()> {
        Error::check_status(self.call::<wire::StatusResponse>("CancelOperation")?.status)
    }

    pub fn columns(&mut self) -> Result<Vec<Column>> {
        convert_columns(self.call("GetResultSetMetadata")?)
    }

    /// Returns the columns and the next rows of a statement that has a result set, in one round trip.
    pub fn columns_and_rows(&mut self) -> Result<(Vec<Column>, Option<Rows>)> {
        let (subject, next_rows) = (self.create_request(), self.create_fetch_request(FETCH_KIND_ROWS));
        let connection = &mut *self.connection;
        let messages =
            [connection.encode("GetResultSetMetadata", &subject)?, connection.encode("FetchResults", &next_rows)?];
        connection.with_transport(|transport| transport.send(&messages))?;
        let (schema, page) = (connection.receive(), connection.receive());
        Ok((convert_columns(schema?)?, convert_rows(page?)?))
    }

    /// The next rows, or `None` at the end.
    pub fn fetch(&mut self) -> Result<Option<Rows>> {
        if self.has_rows() { self.fetch_from(FETCH_KIND_ROWS) } else { Ok(None) }
    }

    /// The lines of the statement's log since the last call.
    pub fn log(&mut self) -> Result<Vec<String>> {
        let rows = self.fetch_from(FETCH_KIND_LOG)?;
        Ok(rows.iter().flat_map(|rows| (0..rows.len()).map(|row| rows.get(row, 0).to_string())).collect())
    }

    fn fetch_from(&mut self, kind: i16) -> Result<Option<Rows>> {
        convert_rows(self.connection.call("FetchResults", &self.create_fetch_request(kind))?)
    }

    fn create_fetch_request(&self, kind: i16) -> wire::FetchRequest {
        wire::FetchRequest {
            operation: self.handle.clone(),
            orientation: wire::FetchOrientation::NEXT,
            max_rows: FETCH_ROWS,
            kind: Some(kind),
        }
    }

    fn call<T: TSerializable>(&mut self, method: &str) -> Result<T> {
        self.connection.call(method, &self.create_request())
    }

    fn create_request(&self) -> wire::OperationRequest {
        wire::OperationRequest { operation: self.handle.clone() }
    }
}

/// Does not wait for the reply. The server handles calls in order, so the operation is closed before a later one
/// starts.
impl Drop for Operation<'_> {
    fn drop(&mut self) {
        let Ok(message) = self.connection.encode("CloseOperation", &self.create_request()) else { return };
        if self.connection.with_transport(|transport| transport.send(&[message])).is_ok() {
            self.connection.pending_discards += 1;
        }
    }
}

fn convert_columns(response: wire::SchemaResponse) -> Result<Vec<Column>> {
    Error::check_status(response.status)?;
    let column = |column: wire::ColumnDescription| {
        let id = column
            .data_type
            .entries
            .first()
            .and_then(|entry| entry.primitive.as_ref())
            .map_or(usize::MAX, |ty| ty.id as usize);
        Column { name: column.name, type_name: TYPE_NAMES.get(id).copied().unwrap_or("string") }
    };
    Ok(response.schema.into_iter().flat_map(|schema| schema.columns).map(column).collect())
}

fn convert_rows(response: wire::FetchResponse) -> Result<Option<Rows>> {
    Error::check_status(response.status)?;
    let columns = response.rows.and_then(|rows| rows.columns).unwrap_or_default();
    let rows = Rows(columns.into_iter().map(TryInto::try_into).collect::<Result<_>>()?);
    Ok(Some(rows).filter(|rows| !rows.is_empty()))
}
