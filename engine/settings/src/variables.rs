//! `${…}` substitution.

use std::borrow::Cow;
use std::collections::BTreeMap;

use skep_types::{Error, Result};

use super::{Settings, keys};

/// The longest statement, after substitution.
pub const MAX_STATEMENT_BYTES: usize = 16 << 20;
/// How many times a value may name another variable, as with Hive's `hive.variable.substitute.depth`.
const MAX_DEPTH: usize = 40;

/// The values of `hivevar:`, `system:` and `env:` variables, by their prefixed names.
#[derive(Debug, Clone, Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Whether `name` is a variable's rather than a setting's.
    pub fn is_variable_name(name: &str) -> bool {
        name.starts_with("hivevar:") || name.starts_with("system:")
    }

    pub fn assign(&mut self, name: &str, value: &str) {
        self.0.insert(name.into(), value.into());
    }

    /// The variables that a bare SET lists, which omits the environment.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .filter(|(name, _)| Self::is_variable_name(name))
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Looks up a name as it is written between `${` and `}`.
    pub fn lookup<'a>(&'a self, name: &str, settings: &'a Settings) -> Option<&'a str> {
        if let Some(key) = name.strip_prefix("hiveconf:") {
            return settings.get_visible(key);
        }
        let variable = self.0.get(name).or_else(|| self.0.get(&format!("hivevar:{name}")));
        variable.map(String::as_str).or_else(|| settings.get_visible(name))
    }

    /// Replaces every known `${name}`, innermost first, and leaves unknown ones as they are, as Hive does.
    pub fn substitute<'a>(&self, sql: &'a str, settings: &Settings) -> Result<Cow<'a, str>> {
        check_length(sql)?;
        let mut text = Cow::Borrowed(sql);
        if !settings.get_flag(&keys::SUBSTITUTE) {
            return Ok(text);
        }
        for _ in 0..MAX_DEPTH {
            match self.substitute_once(&text, settings)? {
                Some(replaced) => text = Cow::Owned(replaced),
                None => return ensure_environment_substituted(&text).map(|()| text),
            }
        }
        Err(Error::semantic(format!("Variable substitution depth is deeper than {MAX_DEPTH}")))
    }

    fn substitute_once(&self, text: &str, settings: &Settings) -> Result<Option<String>> {
        let (mut replaced, mut copied) = (String::new(), 0);
        for (start, _) in text.match_indices("${") {
            let rest = &text[start + 2..];
            let Some(length) = rest.find(['}', '$', ' ']).filter(|end| rest[*end..].starts_with('}')) else { continue };
            let Some(value) = self.lookup(&rest[..length], settings) else { continue };
            replaced.push_str(&text[copied..start]);
            replaced.push_str(value);
            check_length(&replaced)?;
            copied = start + length + 3;
        }
        Ok((copied > 0).then(|| replaced + &text[copied..]))
    }
}

/// An unknown `${env:NAME}` is an error: left as text, it would end up in a partition name or a path.
fn ensure_environment_substituted(sql: &str) -> Result<()> {
    let code_lines = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
    let mut names = code_lines.flat_map(|line| line.split("${env:").skip(1)).filter_map(|rest| rest.split_once('}'));
    names.find(|(name, _)| !name.contains(['$', ' '])).map_or(Ok(()), |(name, _)| {
        let hint = format!(
            "Only the shell without a server reads its environment. Use --hivevar {name}=\"${name}\" and ${{hivevar:{name}}}."
        );
        Err(Error::semantic(format!("The environment variable in ${{env:{name}}} is not available")).with_hint(hint))
    })
}

fn check_length(sql: &str) -> Result<()> {
    if sql.len() > MAX_STATEMENT_BYTES {
        return Err(Error::semantic(format!("A statement may be at most {} MiB long", MAX_STATEMENT_BYTES >> 20)));
    }
    Ok(())
}
