//! Settings: the table of known [`keys`], and the values that a server or session has assigned.

pub mod keys;
#[cfg(test)]
mod manual;
pub mod site;
pub mod variables;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use skep_codec::Codec;
use skep_types::{Error, Result, TimeZone};

/// One known setting. This entry alone defines it for SET, `--hiveconf` and the manual.
#[derive(Debug)]
pub struct Setting {
    pub key: &'static str,
    /// Older names for the same setting.
    pub aliases: &'static [&'static str],
    pub kind: Kind,
    pub default: &'static str,
    pub scope: Scope,
    pub effect: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Flag,
    Integer,
    /// Bytes, with an optional unit such as `mb`.
    Size,
    /// With an optional unit such as `ms` or `h`; seconds without one.
    Duration,
    OneOf(&'static [&'static str]),
    /// Like `OneOf`, but Hive accepts any other value, and treats it as not matching.
    Mode(&'static [&'static str]),
    Codec,
    Zone,
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Session,
    /// Fixed when the server starts.
    Server,
    /// Validated and stored, but without effect.
    Ignored,
}

/// Assigned values over the defaults. Cloning is cheap.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// A known setting is stored under its current key, whichever alias set it.
    assigned: Arc<BTreeMap<String, String>>,
    /// The keys whose values users may not see, besides those that are named like secrets.
    hidden: Arc<BTreeSet<String>>,
}

impl Setting {
    pub fn find(key: &str) -> Option<&'static Self> {
        static BY_NAME: LazyLock<HashMap<&str, &Setting>> = LazyLock::new(|| {
            keys::ALL.iter().flat_map(|setting| setting.names().map(move |name| (name, *setting))).collect()
        });
        BY_NAME.get(key).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.key).chain(self.aliases.iter().copied())
    }

    pub fn is_valid(&self, value: &str) -> bool {
        let valid = match self.kind {
            Kind::Flag => value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false"),
            Kind::Integer => value.parse::<i64>().is_ok(),
            Kind::Size => parse_size(value).is_some(),
            Kind::Duration => parse_millis(value).is_some(),
            Kind::OneOf(choices) | Kind::Mode(choices) => {
                choices.iter().any(|choice| choice.eq_ignore_ascii_case(value))
            }
            Kind::Codec => Codec::from_class_name(value).is_some(),
            Kind::Zone => parse_zone(value).is_ok(),
            Kind::Text => true,
        };
        valid || value == self.default
    }

    /// Rejects the values that Hive's SET rejects. It validates no boolean, and none of Hadoop's keys.
    fn validate(&self, value: &str) -> Result<()> {
        let is_validated = match self.kind {
            Kind::Flag | Kind::Mode(_) | Kind::Codec => false,
            _ => self.key.starts_with("hive.") || self.key.starts_with("skep.") || self.scope == Scope::Server,
        };
        if !is_validated || self.is_valid(value) {
            return Ok(());
        }
        let key = self.key;
        Err(Error::execution(format!("'SET {key}={value}' FAILED because {key} expects {}.", self.kind.description())))
    }
}

impl Kind {
    pub fn description(self) -> String {
        match self {
            Self::Flag => "true or false".into(),
            Self::Integer => "a whole number".into(),
            Self::Size => "a size, such as 256000000 or 256mb".into(),
            Self::Duration => "a duration, such as 30s or 2h".into(),
            Self::OneOf(choices) | Self::Mode(choices) => format!("one of {}", choices.join(", ")),
            Self::Codec => {
                let classes: Vec<_> = Codec::ALL.iter().map(|codec| codec.class_name()).collect();
                format!("one of the codecs {}", classes.join(", "))
            }
            Self::Zone => "a time zone, such as UTC or Asia/Shanghai, or LOCAL".into(),
            Self::Text => "text".into(),
        }
    }
}

impl Settings {
    /// Assigns any key, as the server's own configuration may. An unknown key is kept.
    pub fn assign(&mut self, key: &str, value: &str) -> Result<()> {
        let definition = Setting::find(key);
        if let Some(setting) = definition {
            setting.validate(value)?;
        }
        Arc::make_mut(&mut self.assigned).insert(definition.map_or(key, |setting| setting.key).into(), value.into());
        Ok(())
    }

    /// Assigns a key on a user's behalf, who may repeat a server-wide value but not change it.
    pub fn assign_in_session(&mut self, key: &str, value: &str) -> Result<()> {
        let is_fixed = Setting::find(key).is_some_and(|setting| setting.scope == Scope::Server)
            || skep_storage::is_store_setting(key);
        if (is_fixed || self.is_listed_in(&keys::RESTRICTED, key)) && self.get_visible(key) != Some(value) {
            let message = format!("Cannot modify {key} at runtime. It is fixed when the server starts.");
            return Err(Error::execution(message).with_hint(format!("Start the server with --hiveconf {key}=…")));
        }
        self.assign(key, value)
    }

    /// Resets `key` to its value in `defaults`.
    pub fn reset(&mut self, key: &str, defaults: &Self) {
        let key = get_canonical_key(key);
        let assigned = Arc::make_mut(&mut self.assigned);
        match defaults.assigned.get(key) {
            Some(value) => assigned.insert(key.into(), value.clone()),
            None => assigned.remove(key),
        };
    }

    pub fn assigned(&self) -> &Arc<BTreeMap<String, String>> {
        &self.assigned
    }

    /// The value of any key, known or not.
    pub fn get(&self, key: &str) -> Option<&str> {
        match Setting::find(key) {
            Some(setting) => Some(self.get_text(setting)),
            None => self.assigned.get(key).map(String::as_str),
        }
    }

    /// What users may see of a value: nothing, when it is a secret or its key suggests one.
    pub fn get_visible(&self, key: &str) -> Option<&str> {
        self.get(key).filter(|_| {
            !suggests_secret(key)
                && !self.hidden.contains(get_canonical_key(key))
                && !self.is_listed_in(&keys::HIDDEN, key)
        })
    }

    /// Whether a list of keys names this one. As in Hive, an entry also names every key that begins with it.
    fn is_listed_in(&self, list: &Setting, key: &str) -> bool {
        let mut entries = self.get_text(list).split(',').map(str::trim).filter(|entry| !entry.is_empty());
        entries.any(|entry| get_canonical_key(key).starts_with(get_canonical_key(entry)))
    }

    /// The visible assigned values, and with `defaults` every known setting too, by key.
    pub fn list_visible(&self, defaults: bool) -> BTreeMap<&str, &str> {
        let default_keys = keys::ALL.iter().filter(|_| defaults).map(|setting| setting.key);
        let keys = default_keys.chain(self.assigned.keys().map(String::as_str));
        keys.filter_map(|key| Some((key, self.get_visible(key)?))).collect()
    }

    pub fn get_text(&self, setting: &Setting) -> &str {
        self.assigned.get(setting.key).map_or(setting.default, String::as_str)
    }

    pub fn has_value(&self, setting: &Setting, value: &str) -> bool {
        self.get_text(setting).eq_ignore_ascii_case(value)
    }

    /// A malformed value counts as the default, as in Hadoop's `getBoolean`.
    fn get_valid_text(&self, setting: &Setting) -> &str {
        self.assigned.get(setting.key).filter(|value| setting.is_valid(value)).map_or(setting.default, String::as_str)
    }

    pub fn get_flag(&self, setting: &Setting) -> bool {
        self.get_valid_text(setting).eq_ignore_ascii_case("true")
    }

    pub fn get_integer(&self, setting: &Setting) -> i64 {
        self.get_valid_text(setting).parse().unwrap_or_default()
    }

    /// A negative size, which Hadoop uses for "not set", is 0.
    pub fn get_size(&self, setting: &Setting) -> u64 {
        parse_size(self.get_valid_text(setting)).unwrap_or_default()
    }

    /// A negative duration, which Hive uses for "never", is 0.
    pub fn get_duration(&self, setting: &Setting) -> std::time::Duration {
        std::time::Duration::from_millis(parse_millis(self.get_text(setting)).unwrap_or_default())
    }

    pub fn get_codec(&self, setting: &Setting) -> Option<Codec> {
        Codec::from_class_name(self.get_text(setting))
    }

    /// An unknown codec is an error only once a statement would compress with it, as in Hive.
    pub fn check_output_codec(&self) -> Result<()> {
        let setting = &keys::OUTPUT_CODEC;
        if self.get_flag(&keys::COMPRESS_OUTPUT) && self.get_codec(setting).is_none() {
            let (key, value, expected) = (setting.key, self.get_text(setting), setting.kind.description());
            return Err(Error::semantic(format!("Compression codec {value} was not found: {key} expects {expected}")));
        }
        Ok(())
    }

    /// Whether NULLs come first in a sort key that has no NULLS clause.
    pub fn sorts_nulls_first(&self, ascending: bool) -> bool {
        ascending != self.get_flag(&keys::NULLS_LAST)
    }

    pub fn get_time_zone(&self) -> Result<TimeZone> {
        parse_zone(self.get_text(&keys::TIME_ZONE))
    }

    /// Whether one of the `hive.strict.checks.*` applies. As in Hive, `hive.mapred.mode` overrules them when it is set.
    pub fn is_strict_check_enabled(&self, check: &Setting) -> bool {
        match self.get_text(&keys::MAPRED_MODE) {
            "" => self.get_flag(check),
            mode => mode.eq_ignore_ascii_case("strict"),
        }
    }
}

/// The key under which a setting is stored, whichever of its names is given.
fn get_canonical_key(key: &str) -> &str {
    Setting::find(key).map_or(key, |setting| setting.key)
}

/// In the name of a setting or property, these suggest that its value is a secret.
pub const SECRET_WORDS: [&str; 10] = [
    "password",
    "passwd",
    "pwd",
    "secret",
    "credential",
    "access.key",
    "accesskey",
    "account.key",
    "encryption.key",
    "token",
];

fn suggests_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    SECRET_WORDS.iter().any(|word| text.contains(word))
}

fn parse_zone(text: &str) -> Result<TimeZone> {
    static SYSTEM: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    if text.is_empty() || text.eq_ignore_ascii_case("local") { Ok(*SYSTEM) } else { TimeZone::parse(text) }
}

/// Bytes from `1000`, `64k` or `2GB`.
pub fn parse_size(text: &str) -> Option<u64> {
    parse_with_unit(text, |unit| {
        let power = ["", "k", "m", "g", "t", "p"].iter().position(|prefix| *prefix == unit.trim_end_matches('b'))?;
        Some(1 << (10 * power))
    })
}

/// Milliseconds from `30s` or `2h`, or from a bare number of seconds.
pub fn parse_millis(text: &str) -> Option<u64> {
    parse_with_unit(text, |unit| match unit {
        "ms" | "msec" => Some(1),
        "" | "s" | "sec" | "seconds" => Some(1000),
        "m" | "min" | "minutes" => Some(60_000),
        "h" | "hour" | "hours" => Some(3_600_000),
        "d" | "day" | "days" => Some(86_400_000),
        _ => None,
    })
}

fn parse_with_unit(text: &str, factor: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number: i64 = number.trim().parse().ok()?;
    u64::try_from(number).unwrap_or(0).checked_mul(factor(&unit.to_lowercase())?)
}

/// Hive's error for `what` under one of the strict checks.
pub fn strict_mode_error(what: &str, check: &Setting) -> Error {
    Error::semantic(format!(
        "{what} are disabled for safety reasons. If you know what you are doing, please set {} to false and make sure \
         that hive.mapred.mode is not set to 'strict' to proceed.",
        check.key
    ))
}
