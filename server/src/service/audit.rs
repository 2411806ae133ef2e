//! The audit log: a line of JSON for each statement and each failed login.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::LazyLock;

use chrono::{SecondsFormat, Utc};
use regex::Regex;
use serde::Serialize;
use serde_json::json;
use skep_settings::SECRET_WORDS;
use skep_types::Result;
use skep_warehouse::with_path_context;

use super::{Caller, Operation, State};

/// The length of the statement prefix that is retained for the audit log and the console.
const MAX_STATEMENT_BYTES: usize = 16 << 10;

pub(super) struct AuditLog(Option<File>);

#[derive(Serialize)]
struct StatementEvent<'a> {
    time: String,
    event: &'a str,
    user: &'a str,
    login: &'a str,
    address: &'a str,
    database: &'a str,
    sql: &'a str,
    state: &'a str,
    millis: u64,
}

impl AuditLog {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let open =
            |path| File::options().append(true).create(true).mode(0o600).open(path).map_err(with_path_context(path));
        path.map(open).transpose().map(Self)
    }

    pub fn record_statement(&self, operation: &Operation, database: &str, state: &State) {
        self.write_event(&StatementEvent {
            time: format_current_time(),
            event: "statement",
            user: &operation.user,
            login: &operation.login.user,
            address: &operation.login.address,
            database,
            sql: &operation.sql,
            state: state.name(),
            millis: operation.elapsed().as_millis() as u64,
        });
    }

    pub fn record_failed_login(&self, caller: &Caller) {
        let login = &caller.user[..caller.user.floor_char_boundary(256)];
        self.write_event(
            &json!({"time": format_current_time(), "event": "failed_login", "login": login, "address": caller.address}),
        );
    }

    /// A single write to a file in append mode is not interleaved with those of other threads or servers.
    fn write_event(&self, event: &impl Serialize) {
        let Some(mut file) = self.0.as_ref() else { return };
        let mut line = Vec::with_capacity(512);
        let mut write = || {
            serde_json::to_writer(&mut line, event)?;
            line.push(b'\n');
            file.write_all(&line)
        };
        write().unwrap_or_else(|error| tracing::error!("cannot write the audit log: {error}"));
    }
}

fn format_current_time() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Returns a prefix of `sql` in which the value of each setting or property that may be a secret is masked.
pub(super) fn redact_statement(sql: &str) -> String {
    static ASSIGNMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let value = r#"'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?|[^\n]*"#;
        Regex::new(&format!(r#"(?i)((?:{})[a-z0-9_.-]*['"]?\s*=\s*)(?:{value})"#, SECRET_WORDS.join("|"))).ok()
    });
    let start = sql.trim();
    let start = &start[..start.floor_char_boundary(MAX_STATEMENT_BYTES)];
    let lower = start.to_ascii_lowercase();
    if !SECRET_WORDS.iter().any(|word| lower.contains(word)) {
        return start.into();
    }
    ASSIGNMENT.as_ref().map_or("***".into(), |regex| regex.replace_all(start, "$1***").into())
}

#[cfg(test)]
mod tests {
    use super::redact_statement;

    #[test]
    fn secrets_are_redacted() {
        assert_eq!(redact_statement("SET fs.s3a.secret.key = a b"), "SET fs.s3a.secret.key = ***");
        assert_eq!(redact_statement(r"('jdbc.Password'='a\'b', 'x'='y')"), "('jdbc.Password'=***, 'x'='y')");
        assert_eq!(redact_statement("select token from t"), "select token from t");
    }
}
