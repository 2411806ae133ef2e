//! Hive's JDBC URL: `jdbc:hive2://host:port/database;options?settings#variables`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Error, Result};

/// Where to connect, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: String,
    /// False with `auth=noSasl`.
    pub sasl: bool,
    /// Present with `transportMode=http`.
    pub http_path: Option<String>,
    pub tls: bool,
    /// `sslCertificate=`: a PEM file of the authorities to trust, in place of the system's.
    pub certificate: Option<PathBuf>,
    /// The initial session configuration, with keys such as `set:hiveconf:name` and `set:hivevar:name`.
    pub configuration: BTreeMap<String, String>,
}

impl Default for Url {
    fn default() -> Self {
        Self {
            host: "localhost".into(),
            port: 10000,
            database: "default".into(),
            user: "anonymous".into(),
            password: "anonymous".into(),
            sasl: true,
            http_path: None,
            tls: false,
            certificate: None,
            configuration: BTreeMap::new(),
        }
    }
}

impl Url {
    /// The URL without its options, which may hold a password.
    pub fn address(&self) -> String {
        format!("jdbc:hive2://{}:{}", self.host, self.port)
    }

    /// Returns the URL with the options needed to reconnect, except the password.
    pub fn without_password(&self) -> String {
        let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let options = [
            Some(format!(";user={}", encoded(&self.user))),
            (!self.sasl).then(|| ";auth=noSasl".into()),
            self.http_path.as_ref().map(|path| format!(";transportMode=http;httpPath={path}")),
            self.tls.then(|| ";ssl=true".into()),
            self.certificate.as_ref().map(|file| format!(";sslCertificate={}", encoded(&file.to_string_lossy()))),
        ];
        format!("{}/{}{}", self.address(), self.database, options.into_iter().flatten().collect::<String>())
    }

    fn set_option(&mut self, key: &str, value: String) -> Result<()> {
        match key.to_lowercase().as_str() {
            "user" => self.user = value,
            "password" => self.password = value,
            "ssl" => self.tls = value.eq_ignore_ascii_case("true"),
            "sslcertificate" => self.certificate = Some(value.into()),
            "auth" if value.eq_ignore_ascii_case("nosasl") => self.sasl = false,
            "hive.server2.proxy.user" => drop(self.configuration.insert(key.into(), value)),
            "principal" => return Err(Error::new("Kerberos (principal=) is not supported")),
            "servicediscoverymode" => return Err(Error::new("Discovery through ZooKeeper is not supported")),
            "ssltruststore" => {
                return Err(Error::new("A Java trust store is not supported: specify sslCertificate=FILE.pem"));
            }
            // As the JDBC driver does, this ignores options that it does not know.
            _ => {}
        }
        Ok(())
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Airflow passes the URL with quotes around it.
        let text = text.trim().trim_matches(['"', '\'']);
        let rest = text.strip_prefix("jdbc:hive2://");
        let rest = rest.ok_or_else(|| Error::new("The URL must look like jdbc:hive2://HOST:PORT/DATABASE"))?;
        let split = |text: &'_ str, separator: char| {
            text.split_once(separator).map_or((text.into(), String::new()), |(a, b)| (a.into(), b.into()))
        };
        let (rest, variables): (String, _) = split(rest, '#');
        let (rest, settings) = split(&rest, '?');
        let (rest, options) = split(&rest, ';');
        let (authority, database) = split(&rest, '/');

        let mut url = Self::default();
        let (host, port) =
            authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).unwrap_or((&authority, "10000"));
        url.port = port.parse().map_err(|_| Error::new(format!("'{port}' is not a port")))?;
        url.host = Some(host).filter(|host| !host.is_empty()).map_or(url.host, Into::into);
        url.database = Some(database).filter(|database| !database.is_empty()).unwrap_or(url.database);
        let option =
            |name: &str| parse_pairs(&options).find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        if option("transportMode").is_some_and(|mode| mode.eq_ignore_ascii_case("http")) {
            url.http_path = Some(option("httpPath").unwrap_or_default().trim_start_matches('/').into());
        }
        parse_pairs(&options).try_for_each(|(key, value)| url.set_option(key, value))?;
        url.configuration.extend(parse_pairs(&settings).map(|(key, value)| (format!("set:hiveconf:{key}"), value)));
        url.configuration.extend(parse_pairs(&variables).map(|(key, value)| (format!("set:hivevar:{key}"), value)));
        Ok(url)
    }
}

fn parse_pairs(list: &str) -> impl Iterator<Item = (&str, String)> {
    let pairs = list.split(';').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key, percent_decode_str(value).decode_utf8_lossy().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read() {
        let url: Url =
            "\"jdbc:hive2://[::1]:10001/web;transportMode=http;httpPath=/cli;user=a%20b?x=1;y=2#v=3\"".parse().unwrap();
        assert_eq!((url.host.as_str(), url.port, url.database.as_str()), ("[::1]", 10001, "web"));
        assert_eq!((url.http_path.as_deref(), url.user.as_str()), (Some("cli"), "a b"));
        assert_eq!(url.configuration.keys().collect::<Vec<_>>(), ["set:hiveconf:x", "set:hiveconf:y", "set:hivevar:v"]);
        assert_eq!("jdbc:hive2://localhost".parse::<Url>().unwrap(), Url::default());
    }
}
