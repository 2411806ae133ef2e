//! Checking a password by binding to an LDAP directory as its user.

use std::time::Duration;

use ldap3::{LdapConnAsync, LdapConnSettings, dn_escape};
use skep_types::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);
const INVALID_DN_SYNTAX: u32 = 34;
const INVALID_CREDENTIALS: u32 = 49;

#[derive(Debug, Clone)]
pub struct LdapConfig {
    pub url: String,
    /// The principals to try in order, with `%s` for the user name.
    pub user_patterns: Vec<String>,
    /// Whether a name with a domain, or a DN, is used as the principal even if it matches no pattern, as in Hive.
    pub accepts_any_principal: bool,
}

impl LdapConfig {
    pub(super) async fn verify_password(&self, user: &str, password: &str) -> Result<bool> {
        // Some servers truncate at NUL, and treat the empty password that remains as an anonymous bind.
        if password.starts_with('\0') {
            return Ok(false);
        }
        // Installs rustls's default provider. Calls after the first have no effect.
        let _ = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().install_default();
        let convert_error = |error| Error::execution(format!("LDAP: {error}"));
        let settings = LdapConnSettings::new().set_conn_timeout(TIMEOUT);
        let (connection, mut ldap) = LdapConnAsync::with_settings(settings, &self.url).await.map_err(convert_error)?;
        tokio::spawn(connection.drive());
        let mut result = Ok(false);
        for principal in self.list_principals(user) {
            let response = ldap.with_timeout(TIMEOUT).simple_bind(&principal, password).await.map_err(convert_error)?;
            if ![INVALID_CREDENTIALS, INVALID_DN_SYNTAX].contains(&response.rc) {
                result = response.success().map(|_| true).map_err(convert_error);
                break;
            }
        }
        let _ = ldap.unbind().await;
        result
    }

    /// Returns `user` without its domain if that is the configured one. Hive strips any domain, which would let
    /// `ada@other` use the sessions of `ada`.
    pub(super) fn strip_domain<'a>(&self, user: &'a str) -> &'a str {
        let mut domain_patterns = self.user_patterns.iter().filter(|pattern| is_domain_pattern(pattern));
        domain_patterns.find_map(|pattern| extract_user_name(pattern, user)).unwrap_or(user)
    }

    /// Returns the names to bind as, in order.
    fn list_principals(&self, user: &str) -> Vec<String> {
        if self.user_patterns.iter().any(|pattern| extract_user_name(pattern, user).is_some()) {
            return vec![user.into()];
        }
        let is_principal = self.accepts_any_principal && user.contains(['@', '=']);
        // A DN's attribute may itself hold an e-mail address, so DN patterns are tried after the name.
        let patterns = self.user_patterns.iter().filter(|pattern| !is_principal || pattern.contains('='));
        let substitute_user = |pattern: &String| match pattern.contains('=') {
            true => pattern.replace("%s", &dn_escape(user)),
            false => pattern.replace("%s", user),
        };
        is_principal.then(|| user.into()).into_iter().chain(patterns.map(substitute_user)).collect()
    }
}

fn is_domain_pattern(pattern: &str) -> bool {
    pattern.starts_with("%s@") && !pattern.contains('=')
}

/// Returns the part of `principal` that corresponds to `%s`, if it matches `pattern` without regard to case.
fn extract_user_name<'a>(pattern: &str, principal: &'a str) -> Option<&'a str> {
    let (prefix, suffix) = pattern.split_once("%s")?;
    let (actual_prefix, rest) = principal.split_at_checked(prefix.len())?;
    let (name, actual_suffix) = rest.split_at_checked(rest.len().checked_sub(suffix.len())?)?;
    let is_single_value = if pattern.contains('=') { !name.contains('=') } else { !name.contains('@') };
    let matches = actual_prefix.eq_ignore_ascii_case(prefix) && actual_suffix.eq_ignore_ascii_case(suffix);
    (matches && is_single_value && !name.is_empty()).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_config(patterns: &str, accepts_any_principal: bool) -> LdapConfig {
        let user_patterns = patterns.split(':').map(Into::into).collect();
        LdapConfig { url: String::new(), user_patterns, accepts_any_principal }
    }

    #[test]
    fn names_with_a_domain_or_dn_are_not_substituted() {
        for (patterns, accepts_any_principal, user, expected) in [
            ("%s@corp", false, "ada", "ada@corp"),
            ("%s@corp", false, "ada@CORP", "ada@CORP"),
            ("%s@corp", false, "ada@other", "ada@other@corp"),
            ("%s@corp", true, "ada@other", "ada@other"),
            ("%s", false, r"CORP\ada", r"CORP\ada"),
            ("%s", false, "uid=ada,o=x", "uid=ada,o=x"),
            ("uid=%s,o=x:uid=%s,o=y", false, "ada", "uid=ada,o=x:uid=ada,o=y"),
            ("uid=%s,o=x", false, "UID=ada,O=x", "UID=ada,O=x"),
            ("uid=%s,o=x", false, "uid=ada,ou=y,o=x", r"uid=uid\3dada\2cou\3dy\2co\3dx,o=x"),
            ("uid=%s,o=x", true, "ada@corp", "ada@corp:uid=ada@corp,o=x"),
        ] {
            assert_eq!(make_config(patterns, accepts_any_principal).list_principals(user).join(":"), expected);
        }
    }

    #[test]
    fn only_the_configured_domain_is_stripped() {
        let config = make_config("%s@corp", true);
        assert_eq!([config.strip_domain("ada@Corp"), config.strip_domain("ada@other")], ["ada", "ada@other"]);
    }
}
