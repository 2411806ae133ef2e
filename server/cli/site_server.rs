//! Server options from HiveServer2's settings, which apply where no flag is given.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use skep_settings::{Settings, parse_millis};
use skep_types::{Error, Result};
use skep_warehouse::with_path_context;

use crate::configuration::Configuration;

pub struct SiteServer<'a>(pub &'a Settings);

impl SiteServer<'_> {
    pub fn get_bind_address(&self) -> Result<IpAddr> {
        let resolve = |host: &str| {
            // Java prefers a name's IPv4 address when it has one.
            (host, 0).to_socket_addrs().ok()?.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6)
        };
        Ok(self
            .parse_setting("hive.server2.thrift.bind.host", "a known host", resolve)?
            .unwrap_or(Ipv4Addr::LOCALHOST.into()))
    }

    pub fn get_port(&self, key: &str, default: u16) -> Result<u16> {
        Ok(self.parse_setting(key, "a port", |text| text.parse().ok())?.unwrap_or(default))
    }

    /// Returns `flag`, in seconds, or else the setting `key`, where a bare number is milliseconds and 0 means no
    /// timeout.
    pub fn get_timeout(&self, flag: Option<u32>, key: &str) -> Result<Option<Duration>> {
        if let Some(seconds) = flag {
            return Ok(Some(Duration::from_secs(seconds.into())));
        }
        let millis = |text: &str| text.parse().ok().or(parse_millis(text));
        let duration =
            |millis| if millis == 0 { Duration::from_secs(u32::MAX.into()) } else { Duration::from_millis(millis) };
        Ok(self.parse_setting(key, "a duration", millis)?.map(duration))
    }

    pub fn get_thrift_path(&self) -> Result<Option<String>> {
        let is_plain = |path: &&str| path.chars().all(|c| c.is_ascii_alphanumeric() || "/_-.".contains(c));
        self.parse_setting("hive.server2.thrift.http.path", "a plain path outside REST's", |text| {
            let path = Some(text.trim_matches(['/', '*'])).filter(is_plain);
            path.filter(|path| !path.starts_with("api/v1")).map(|path| format!("/{path}"))
        })
    }

    /// The script that each session runs first, if there is one.
    pub fn find_init_file(&self, configuration: &Configuration) -> Option<PathBuf> {
        match self.0.get("hive.server2.global.init.file.location").map(Path::new).filter(|path| path.exists()) {
            Some(directory) if directory.is_dir() => Some(directory.join(".hiverc")).filter(|file| file.exists()),
            Some(file) => Some(file.into()),
            None => configuration.find_files(".hiverc").pop(),
        }
    }

    fn parse_setting<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let value = |text| parse(text).ok_or_else(|| Error::execution(format!("{key}={text} is not {expected}")));
        self.0.get(key).filter(|text| !text.is_empty()).map(value).transpose()
    }
}

pub fn read_init_statements(file: &Path) -> Result<Vec<String>> {
    Ok(skep_client::shell::statements(&std::fs::read_to_string(file).map_err(with_path_context(file))?))
}
