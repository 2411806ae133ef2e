//! The canonical names of stores.

use skep_types::{Error, Result};

pub(crate) const DEFAULT_HDFS_PORT: &str = "8020";

/// Returns the canonical name of a store, such as `s3a://bucket`, so that equal locations have equal paths.
pub fn normalize_store_name(scheme: &str, host: &str) -> Result<String> {
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        "s3" | "s3a" | "s3n" => "s3a",
        "cosn" => "cosn",
        "oss" => "oss",
        "hdfs" => "hdfs",
        _ => {
            let hint = "The file systems are file:, s3a:, s3:, cosn:, oss: and hdfs:.";
            return Err(Error::unsupported(format!("The file system '{scheme}:'")).with_hint(hint));
        }
    };
    // The host is not repeated, since it might be `key:secret@bucket`.
    let (name, port) = host.split_once(':').filter(|_| scheme == "hdfs").unwrap_or((host, DEFAULT_HDFS_PORT));
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if !is_name || port.parse::<u16>().is_err() {
        let what = if scheme == "hdfs" { "a NameNode or name service" } else { "a bucket" };
        return Err(Error::semantic(format!("{scheme}:// must be followed by {what}, without credentials")));
    }
    Ok(format!("{scheme}://{}", if port == DEFAULT_HDFS_PORT { name } else { host }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_store_has_one_name() {
        for (scheme, host, name) in [
            ("S3", "logs", "s3a://logs"),
            ("s3n", "a.b-c", "s3a://a.b-c"),
            ("hdfs", "nn:8020", "hdfs://nn"),
            ("hdfs", "nn:9000", "hdfs://nn:9000"),
        ] {
            assert_eq!(normalize_store_name(scheme, host).unwrap(), name);
        }
        for host in ["", "..", "key:hush@bucket", "elsewhere.example#", "a?b", "bucket:80"] {
            assert!(!normalize_store_name("s3a", host).unwrap_err().message.contains("hush"), "{host}");
        }
        assert!(normalize_store_name("gs", "bucket").unwrap_err().message.contains("'gs:'"));
    }
}
