//! The parts of a URL, as `java.net.URL` finds them: nothing is decoded or normalized.

use skep_types::Result;

use crate::call::Call;
use crate::function::Function as F;
use crate::generator::bind_tuple;
use crate::{TableCall, TypedExpr};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "parse_url(string url, string part[, string key])",
        "The HOST, PATH, QUERY, REF, PROTOCOL, FILE, AUTHORITY or USERINFO, or one key's value in the QUERY.",
        "parse_url('http://example.com/a?k=v', 'QUERY', 'k') => v",
        parse,
    ),
    F::table(
        "parse_url_tuple(string url, string part, ...)",
        "A table function: one row with each part. `QUERY:key` is one key's value.",
        "parse_url_tuple('http://example.com/a?k=v', 'HOST', 'QUERY:k') => example.com, v",
        parse_several,
    ),
];

/// A URL of any other protocol is malformed to Java.
const PROTOCOLS: [&str; 6] = ["http", "https", "ftp", "file", "jar", "mailto"];

struct Url<'a> {
    protocol: &'static str,
    authority: Option<&'a str>,
    user: Option<&'a str>,
    host: &'a str,
    /// The path and the query.
    file: &'a str,
    fragment: Option<&'a str>,
}

/// What precedes a separator, and what follows it if it is there.
fn split_at_delimiter(text: &str, separator: u8) -> (&str, Option<&str>) {
    memchr::memchr(separator, text.as_bytes()).map_or((text, None), |index| (&text[..index], Some(&text[index + 1..])))
}

impl<'a> Url<'a> {
    fn parse(url: &'a str) -> Option<Self> {
        let (protocol, rest) = split_at_delimiter(url.trim_matches(|c| c <= ' '), b':');
        let protocol = PROTOCOLS.into_iter().find(|candidate| candidate.eq_ignore_ascii_case(protocol))?;
        let (file, fragment) = split_at_delimiter(rest?, b'#');
        let Some(rest) = file.strip_prefix("//").filter(|rest| !rest.starts_with("//")) else {
            return Some(Self { protocol, authority: None, user: None, host: "", file, fragment });
        };
        let (authority, file) = rest.split_at(memchr::memchr2(b'/', b'?', rest.as_bytes()).unwrap_or(rest.len()));
        let (user, address) = match split_at_delimiter(authority, b'@') {
            (_, Some(address)) if address.contains('@') => (None, ""),
            (user, Some(address)) => (Some(user), address),
            (address, None) => (None, address),
        };
        let host_length =
            if address.starts_with('[') { address.find(']')? + 1 } else { split_at_delimiter(address, b':').0.len() };
        let (host, port) = address.split_at(host_length);
        let is_port = |port: &str| port.parse::<i32>().is_ok_and(|port| port >= -1);
        let is_valid = matches!(port, "" | ":") || port.strip_prefix(':').is_some_and(is_port);
        is_valid.then_some(Self { protocol, authority: Some(authority), user, host, file, fragment })
    }

    fn get_part(&self, name: &str) -> Option<&'a str> {
        match name {
            "HOST" => Some(self.host),
            "PATH" => Some(split_at_delimiter(self.file, b'?').0),
            "QUERY" => split_at_delimiter(self.file, b'?').1,
            "REF" => self.fragment,
            "PROTOCOL" => Some(self.protocol),
            "FILE" => Some(self.file),
            "AUTHORITY" => self.authority,
            "USERINFO" => self.user,
            _ => None,
        }
    }

    fn get_query_parameter(&self, key: &str) -> Option<&'a str> {
        self.get_part("QUERY")?.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
}

fn parse(call: Call) -> Result<TypedExpr> {
    call.bind_substring(|row| match (Url::parse(row.str(0))?, row.str(1)) {
        (url, part) if row.width() == 2 => url.get_part(part),
        (url, "QUERY") => url.get_query_parameter(row.str(2)),
        _ => None,
    })
}

fn parse_several(call: Call) -> Result<TableCall> {
    bind_tuple(call, |row, columns| {
        let url = Url::parse(row.str(0))?;
        for (column, index) in columns.iter_mut().zip(1..) {
            let part = row.if_not_null(index).map_or("", |row| row.str(index));
            column.push_option(
                part.strip_prefix("QUERY:").map_or_else(|| url.get_part(part), |key| url.get_query_parameter(key)),
            );
        }
        Some(())
    })
}
