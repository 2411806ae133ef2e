//! The client's error.

use std::fmt;

use skep_wire::messages::{Status, StatusCode};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that the server reported, or a connection error, which has SQLSTATE `08S01` and code 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub message: String,
    pub sql_state: String,
    pub code: i32,
}

impl Error {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), sql_state: "08S01".into(), code: 0 }
    }

    pub(crate) fn check_status(status: Status) -> Result<()> {
        if [StatusCode::SUCCESS, StatusCode::SUCCESS_WITH_INFO].contains(&status.code) {
            return Ok(());
        }
        Err(Self {
            message: status.message.unwrap_or_else(|| "The server gave no reason".into()),
            sql_state: status.sql_state.unwrap_or_default(),
            code: status.error_code.unwrap_or_default(),
        })
    }
}

/// Matches Beeline's format.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, advice) = self.message.split_at(self.message.find('\n').unwrap_or(self.message.len()));
        write!(f, "{first} (state={},code={}){advice}", self.sql_state, self.code)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}
