//! The one error type of the engine, carrying the code and SQLSTATE that Hive's clients match on.

use std::fmt;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error, which determines what the caller does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The text is not HiveQL.
    Parse,
    /// The statement parses but names something missing or breaks a rule.
    Semantic,
    /// Valid in Hive, and rejected by name here.
    Unsupported,
    /// The statement is valid, but failed on data, a file or the metastore.
    Execution,
    Cancelled,
    /// A bug in Skep.
    Internal,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    /// The number in Hive's `[Error N]`, where Hive has one for this case.
    pub code: Option<i32>,
    pub message: String,
    /// The byte offset of the offending token in the statement.
    pub offset: Option<usize>,
    /// Advice, shown after Hive's wording.
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, code: None, message: message.into(), offset: None, hint: None }
    }

    pub fn semantic(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Semantic, message)
    }

    /// A semantic error with one of Hive's numbers.
    pub fn coded(code: i32, message: impl Into<String>) -> Self {
        Self { code: Some(code), ..Self::semantic(message) }
    }

    /// Rejects a feature by name: "`feature` is not supported".
    pub fn unsupported(feature: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, format!("{feature} is not supported"))
    }

    pub fn execution(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Execution, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "Query was cancelled")
    }

    /// Sets the offset in the statement, unless a more exact one is already set.
    pub fn with_offset(mut self, offset: usize) -> Self {
        self.offset.get_or_insert(offset);
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Adds "Did you mean …?" when one of `candidates` is close to `name`.
    pub fn with_suggestion<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match find_nearest_name(name, candidates) {
            Some(nearest) => self.with_hint(format!("Did you mean '{nearest}'?")),
            None => self,
        }
    }

    /// Adds the operation that failed, such as which file was being read.
    pub fn context(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    pub fn vendor_code(&self) -> i32 {
        match self.kind {
            ErrorKind::Parse | ErrorKind::Semantic | ErrorKind::Unsupported => self.code.unwrap_or(40000),
            ErrorKind::Execution | ErrorKind::Internal => self.code.unwrap_or(1),
            ErrorKind::Cancelled => 0,
        }
    }

    pub fn sql_state(&self) -> &'static str {
        match (self.kind, self.code) {
            (_, Some(10001 | 10073)) => "42S02",
            (ErrorKind::Parse | ErrorKind::Semantic | ErrorKind::Unsupported, _) => "42000",
            (ErrorKind::Execution | ErrorKind::Internal, _) => "08S01",
            (ErrorKind::Cancelled, _) => "01000",
        }
    }
}

/// The message in HiveServer2's format, followed by the hint.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const COMPILING: &str = "Error while compiling statement: FAILED:";
        const PROCESSING: &str = "Error while processing statement: FAILED:";
        match self.kind {
            ErrorKind::Parse => write!(f, "{COMPILING} ParseException ")?,
            ErrorKind::Semantic | ErrorKind::Unsupported => write!(f, "{COMPILING} SemanticException ")?,
            ErrorKind::Execution => write!(f, "{PROCESSING} Execution Error. ")?,
            ErrorKind::Internal => write!(f, "{PROCESSING} Internal error in Skep. ")?,
            ErrorKind::Cancelled => {}
        }
        if let Some(code) = self.code {
            write!(f, "[Error {code}]: ")?;
        }
        f.write_str(&self.message)?;
        self.hint.as_ref().map_or(Ok(()), |hint| write!(f, "\n{hint}"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|other| Self::execution(other.to_string()))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => {
                inner.downcast::<Self>().map_or_else(|other| Self::execution(other.to_string()), |ours| *ours)
            }
            other => Self::execution(other.to_string()),
        }
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub fn find_nearest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let max_edits = (name.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| *candidate != name && candidate.len().abs_diff(name.len()) <= max_edits)
        .map(|candidate| (strsim::osa_distance(name, candidate), candidate))
        .filter(|(edits, _)| *edits <= max_edits && *edits < name.len())
        .min()
        .map(|(_, candidate)| candidate)
}
