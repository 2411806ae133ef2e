//! The connection parameters of one bucket, from Hadoop's settings.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use object_store::aws::AwsCredential;
use skep_types::{Error, Result};

/// S3 accepts no smaller part, except for the last.
const MIN_PART_BYTES: u64 = 5 << 20;
const MAX_PART_BYTES: u64 = 64 << 20;
/// The most that S3 copies in one request.
const MAX_COPIED_BYTES: u64 = 5 << 30;

/// What one of Hadoop's connectors calls its settings, after `fs.<scheme>.` or `fs.<scheme>.bucket.<bucket>.`.
struct Dialect {
    scheme: &'static str,
    key_id: &'static str,
    secret: &'static str,
    token: &'static str,
    endpoint: &'static str,
    region: &'static str,
    uses_tls: &'static str,
    encryption: &'static [&'static str],
}

const DIALECTS: &[Dialect] = &[
    Dialect {
        scheme: "s3a",
        key_id: "access.key",
        secret: "secret.key",
        token: "session.token",
        endpoint: "endpoint",
        region: "endpoint.region",
        uses_tls: "connection.ssl.enabled",
        encryption: &["encryption.algorithm", "server-side-encryption-algorithm"],
    },
    Dialect {
        scheme: "cosn",
        key_id: "userinfo.secretId",
        secret: "userinfo.secretKey",
        token: "userinfo.sessionToken",
        endpoint: "bucket.endpoint_suffix",
        region: "bucket.region",
        uses_tls: "useHttps",
        encryption: &["server-side-encryption.algorithm"],
    },
    Dialect {
        scheme: "oss",
        key_id: "accessKeyId",
        secret: "accessKeySecret",
        token: "securityToken",
        endpoint: "endpoint",
        region: "region",
        uses_tls: "connection.secure.enabled",
        encryption: &["server-side-encryption-algorithm"],
    },
];
const PATH_STYLE: &str = "path.style.access";
const ROLE: &str = "assumed.role.arn";
const PROVIDER: &str = "aws.credentials.provider";
const ANONYMOUS_PROVIDERS: &[&str] = &[".AnonymousAWSCredentialsProvider", ".AnonymousCredentialsProvider"];
const ACL: &str = "acl.default";
const REQUESTER_PAYS: &str = "requester.pays.enabled";
/// The values of `x-amz-acl`. Hadoop spells them in camel case.
const CANNED_ACLS: &[&str] = &[
    "private",
    "public-read",
    "public-read-write",
    "authenticated-read",
    "aws-exec-read",
    "log-delivery-write",
    "bucket-owner-read",
    "bucket-owner-full-control",
];
/// With a region, this endpoint represents that region's own.
const CENTRAL_ENDPOINT: &str = "s3.amazonaws.com";

pub(crate) struct Config {
    /// Such as `s3a://bucket`.
    pub store: String,
    pub bucket: String,
    /// The URL that keys are appended to, after a slash.
    pub url: String,
    pub region: String,
    /// `None` to send requests unsigned.
    pub credential: Option<AwsCredential>,
    /// The canned ACL of new objects.
    pub acl: Option<&'static str>,
    pub is_requester_pays: bool,
    pub part_bytes: u64,
    /// Larger objects are copied in parts.
    pub copied_bytes: u64,
    pub retries: u32,
    pub initial_backoff: Duration,
    pub timeout: Duration,
}

impl Config {
    /// The keys come from the settings alone: never from the environment, a profile or an instance's metadata.
    pub fn new(scheme: &str, bucket: &str, settings: &BTreeMap<String, String>) -> Result<Self> {
        let dialect = DIALECTS.iter().find(|dialect| dialect.scheme == scheme);
        let dialect = dialect.ok_or_else(|| Error::internal(format!("{scheme} is not an object store")))?;
        let store = format!("{scheme}://{bucket}");
        let get = |name: &str| {
            let keys = [format!("fs.{scheme}.bucket.{bucket}.{name}"), format!("fs.{scheme}.{name}")];
            keys.iter().find_map(|key| settings.get(key)).map(|value| value.trim()).filter(|value| !value.is_empty())
        };
        let flag = |name: &str| get(name).map(|value| value.eq_ignore_ascii_case("true"));
        let invalid =
            |name: &str| Error::execution(format!("The value of fs.{scheme}.{name} is not valid for {store}"));
        let number = |name: &str, units: &[(&str, u64)], default: u64| {
            get(name).map_or(Ok(default), |value| parse_with_unit(value, units).ok_or_else(|| invalid(name)))
        };

        // Hadoop uses the first provider in the list that has credentials, and the anonymous one always does.
        let mut providers =
            get(PROVIDER).unwrap_or_default().split([',', '\n']).map(str::trim).filter(|name| !name.is_empty());
        let anonymous_index = providers.position(|name| ANONYMOUS_PROVIDERS.iter().any(|class| name.ends_with(class)));
        let credential = match get(dialect.key_id).zip(get(dialect.secret)) {
            Some((key_id, secret)) if anonymous_index != Some(0) => {
                let token = get(dialect.token).map(Into::into);
                Some(AwsCredential { key_id: key_id.into(), secret_key: secret.into(), token })
            }
            _ if anonymous_index.is_some() => None,
            _ => {
                let Dialect { key_id, secret, .. } = dialect;
                let hint = format!("Start the server with fs.{scheme}.{key_id} and fs.{scheme}.{secret} set.");
                return Err(
                    Error::semantic(format!("The server's configuration has no keys for {store}")).with_hint(hint)
                );
            }
        };
        // These go into headers.
        let is_printable = |name: &str| get(name).is_none_or(|value| value.chars().all(|c| c.is_ascii_graphic()));
        if let Some(name) = [dialect.key_id, dialect.token, dialect.region].into_iter().find(|name| !is_printable(name))
        {
            return Err(invalid(name));
        }
        if let Some(name) = dialect.encryption.iter().find(|name| get(name).is_some()) {
            let hint = "Make that the bucket's default encryption, and remove the setting.";
            return Err(Error::unsupported(format!("Encryption chosen by fs.{scheme}.{name}")).with_hint(hint));
        }

        if get(ROLE).is_some() {
            return Err(Error::unsupported(format!("Assuming the role in fs.{scheme}.{ROLE}")));
        }

        let endpoint = match (get(dialect.endpoint), scheme, get(dialect.region)) {
            (None | Some(CENTRAL_ENDPOINT), "s3a", Some(region)) => {
                format!("s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" })
            }
            (Some(endpoint), ..) => endpoint.into(),
            (None, "s3a", None) => format!("s3.{DEFAULT_REGION}.amazonaws.com"),
            (None, "cosn", Some(region)) => format!("cos.{region}.myqcloud.com"),
            (None, ..) => return Err(Error::semantic(format!("{store} needs fs.{scheme}.{}", dialect.endpoint))),
        };
        let default_protocol = if flag(dialect.uses_tls) == Some(false) { "http" } else { "https" };
        let (protocol, address) = endpoint.split_once("://").unwrap_or((default_protocol, &endpoint));
        let address = address.trim_end_matches('/');
        let (host, port) = address.rsplit_once(':').unwrap_or((address, "0"));
        let is_ip = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !["http", "https"].contains(&protocol) || !(is_ip || is_name) || port.parse::<u16>().is_err() {
            return Err(invalid(dialect.endpoint));
        }
        // As in Amazon's clients: an address has no names under it, and a certificate covers only one level of them.
        let url = match flag(PATH_STYLE) == Some(true) || is_ip || bucket.contains('.') {
            true => format!("{protocol}://{address}/{bucket}"),
            false => format!("{protocol}://{bucket}.{address}"),
        };

        let parse_acl = |value: &str| {
            let is_named = |acl: &&str| acl.replace('-', "").eq_ignore_ascii_case(&value.replace(['-', '_'], ""));
            CANNED_ACLS.iter().copied().find(is_named).ok_or_else(|| invalid(ACL))
        };
        let part_bytes = number("multipart.size", SIZES, 8 << 20)?.clamp(MIN_PART_BYTES, MAX_PART_BYTES);
        Ok(Self {
            region: get(dialect.region).or_else(|| parse_region(host)).unwrap_or(DEFAULT_REGION).into(),
            bucket: bucket.into(),
            url,
            credential,
            // In Alibaba's connector, `Default` is the bucket's ACL.
            acl: get(ACL).filter(|value| *value != "Default").map(parse_acl).transpose()?,
            is_requester_pays: flag(REQUESTER_PAYS) == Some(true),
            part_bytes,
            copied_bytes: number("multipart.threshold", SIZES, 128 << 20)?.clamp(MIN_PART_BYTES, MAX_COPIED_BYTES),
            retries: number("retry.limit", &[("", 1)], 7)?.min(100) as u32,
            initial_backoff: Duration::from_millis(number("retry.interval", MILLISECONDS, 100)?),
            timeout: Duration::from_millis(number("connection.timeout", MILLISECONDS, 200_000)?.max(1000)),
            store,
        })
    }

    /// Whether this setting holds a bucket's endpoint or credentials.
    pub fn is_known_key(key: &str) -> bool {
        DIALECTS.iter().any(|dialect| {
            let Dialect { scheme, key_id, secret, token, endpoint, region, uses_tls, encryption } = *dialect;
            let names =
                [key_id, secret, token, endpoint, region, uses_tls, PATH_STYLE, ROLE, PROVIDER, ACL, REQUESTER_PAYS];
            key.starts_with(&format!("fs.{scheme}."))
                && names.iter().chain(encryption).any(|name| key.ends_with(&format!(".{name}")))
        })
    }

    /// Stores repeat parts of a request in their errors.
    pub fn redact_secrets(&self, text: &str) -> String {
        let secrets =
            self.credential.iter().flat_map(|keys| [&keys.key_id, &keys.secret_key].into_iter().chain(&keys.token));
        secrets.fold(text.into(), |text, secret| text.replace(secret, "…"))
    }
}

const DEFAULT_REGION: &str = "us-east-1";
const SIZES: &[(&str, u64)] = &[("", 1), ("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30)];
const MILLISECONDS: &[(&str, u64)] = &[("", 1), ("ms", 1), ("s", 1000), ("m", 60_000)];

fn parse_with_unit(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    number.parse::<u64>().ok()?.checked_mul(units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?.1)
}

/// The region in the name of one of Amazon's, Tencent's or Alibaba's endpoints.
fn parse_region(host: &str) -> Option<&str> {
    let rest = [".amazonaws.com", ".amazonaws.com.cn", ".myqcloud.com", ".aliyuncs.com"];
    let last =
        rest.iter().find_map(|domain| host.strip_suffix(domain))?.trim_end_matches(".vpce").rsplit('.').next()?;
    let region = last.trim_start_matches("s3-").trim_start_matches("oss-").trim_end_matches("-internal");
    (region.contains('-') && region != "external-1").then_some(region)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(scheme: &str, bucket: &str, settings: &str) -> Result<Config> {
        let pairs = settings.split_whitespace().filter_map(|pair| pair.split_once('='));
        Config::new(scheme, bucket, &pairs.map(|(key, value)| (format!("fs.{scheme}.{key}"), value.into())).collect())
    }

    #[test]
    fn endpoints_and_regions_follow_hadoop() {
        let keys = "access.key=a secret.key=b userinfo.secretId=a userinfo.secretKey=b accessKeyId=a accessKeySecret=b";
        for (scheme, settings, url, region) in [
            ("s3a", "", "https://b.s3.us-east-1.amazonaws.com", "us-east-1"),
            ("s3a", "endpoint=s3.amazonaws.com", "https://b.s3.amazonaws.com", "us-east-1"),
            ("s3a", "endpoint=s3.eu-west-2.amazonaws.com", "https://b.s3.eu-west-2.amazonaws.com", "eu-west-2"),
            ("s3a", "endpoint.region=ap-south-1", "https://b.s3.ap-south-1.amazonaws.com", "ap-south-1"),
            ("s3a", "endpoint.region=cn-north-1", "https://b.s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            (
                "s3a",
                "endpoint=s3.cn-north-1.amazonaws.com.cn",
                "https://b.s3.cn-north-1.amazonaws.com.cn",
                "cn-north-1",
            ),
            (
                "s3a",
                "endpoint=s3.amazonaws.com endpoint.region=eu-west-1",
                "https://b.s3.eu-west-1.amazonaws.com",
                "eu-west-1",
            ),
            ("s3a", "endpoint=s3-external-1.amazonaws.com", "https://b.s3-external-1.amazonaws.com", "us-east-1"),
            ("s3a", "endpoint=http://127.0.0.1:9000/", "http://127.0.0.1:9000/b", "us-east-1"),
            ("s3a", "endpoint=m:9 path.style.access=true connection.ssl.enabled=false", "http://m:9/b", "us-east-1"),
            ("s3a", "endpoint=all bucket.b.endpoint=own bucket.c.endpoint=other", "https://b.own", "us-east-1"),
            ("cosn", "bucket.region=ap-beijing", "https://b.cos.ap-beijing.myqcloud.com", "ap-beijing"),
            ("oss", "endpoint=oss-cn-hangzhou.aliyuncs.com", "https://b.oss-cn-hangzhou.aliyuncs.com", "cn-hangzhou"),
        ] {
            let config = config(scheme, "b", &format!("{keys} {settings}")).unwrap();
            assert_eq!((&*config.url, &*config.region), (url, region));
        }
    }

    #[test]
    fn a_bucket_without_keys_is_refused() {
        let own_keys = "endpoint=m bucket.b.access.key=a bucket.b.secret.key=s";
        assert!(config("s3a", "b", own_keys).unwrap().credential.is_some());
        assert!(config("s3a", "c", own_keys).err().unwrap().message.contains("no keys for s3a://c"));
        let anonymous = "aws.credentials.provider=org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider";
        assert!(config("s3a", "b", anonymous).unwrap().credential.is_none());
    }

    #[test]
    fn credential_providers_apply_in_order() {
        let simple = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider";
        let anonymous = "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider";
        for (keys, providers, is_signed) in [
            ("access.key=a secret.key=b", [simple, anonymous], true),
            ("access.key=a secret.key=b", [anonymous, simple], false),
            ("", [simple, anonymous], false),
        ] {
            let settings = format!("{keys} aws.credentials.provider={}", providers.join(","));
            assert_eq!(config("s3a", "b", &settings).unwrap().credential.is_some(), is_signed, "{settings}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for setting in [
            "endpoint=ftp://m",
            "endpoint=u:hush@m",
            "multipart.size=big",
            "acl.default=Everyone",
            "encryption.algorithm=SSE-C",
        ] {
            let error = config("s3a", "b", &format!("access.key=a secret.key=b {setting}")).err().unwrap();
            assert!(error.message.contains(setting.split('=').next().unwrap()) && !error.message.contains("hush"));
        }
    }
}
