//! The security settings of Hive and Hadoop: each is either applied or rejected by name.

use skep_server::auth::{Authentication, LdapConfig};
use skep_settings::Settings;
use skep_types::{Error, Result};

/// A key, the values that request no protection, and the feature that Skep lacks.
type Rule = (&'static str, &'static [&'static str], &'static str);

const STORAGE: &[Rule] = &[
    ("hadoop.security.authentication", &["simple"], "Kerberos"),
    ("hadoop.security.credential.provider.path", &[], "Java credential stores"),
];

const SERVER: &[Rule] = &[
    ("hive.security.authorization.enabled", &["false"], "authorisation on tables"),
    ("hive.server2.enable.doAs", &["false"], "way to reach files as the user who logged in"),
    ("hive.server2.thrift.sasl.qop", &["auth"], "SASL protection, though it has TLS"),
    ("hive.server2.session.hook", &[], "Java hooks, by which Sentry and others check access"),
    ("hive.semantic.analyzer.hook", &[], "Java hooks, by which Sentry and others check access"),
    ("hive.server2.builtin.udf.whitelist", &[], "way to forbid functions"),
    ("hive.server2.webui.use.spnego", &["false"], "Kerberos"),
    ("hive.server2.webui.use.pam", &["false"], "PAM"),
];

const LDAP: &[Rule] = &[
    ("hive.server2.authentication.ldap.userFilter", &[], "LDAP filters"),
    ("hive.server2.authentication.ldap.groupFilter", &[], "LDAP filters"),
    ("hive.server2.authentication.ldap.userSearchFilter", &[], "LDAP filters"),
    ("hive.server2.authentication.ldap.groupSearchFilter", &[], "LDAP filters"),
    ("hive.server2.authentication.ldap.customLDAPQuery", &[], "LDAP filters"),
    ("hive.server2.authentication.ldap.binddn", &[], "LDAP search for a user's name"),
];

/// The functions that Skep never provides, and the commands that it cannot disable.
const UNAVAILABLE_FUNCTIONS: [&str; 5] = ["reflect", "reflect2", "java_method", "in_file", "empty_blacklist"];
const COMMANDS: [&str; 6] = ["set", "reset", "dfs", "add", "list", "delete"];

/// Rejects storage security settings that Skep does not support.
pub fn check_storage(settings: &Settings) -> Result<()> {
    reject_violations(find_violations(settings, STORAGE))
}

/// Rejects a configuration under which Hive would deny access that this server would allow.
pub fn check_server(settings: &Settings, has_tls: bool) -> Result<()> {
    let mut violations = find_violations(settings, SERVER);
    let list = |key| get_setting(settings, key).map(|list| list.split(',').map(|item| item.trim().to_lowercase()));
    let mut check =
        |key, is_violated: bool, missing_feature| violations.extend(is_violated.then_some((key, missing_feature)));

    let key = "hive.server2.builtin.udf.blacklist";
    let bans_more = list(key).is_some_and(|mut names| names.any(|name| !UNAVAILABLE_FUNCTIONS.contains(&&*name)));
    check(key, bans_more, "way to forbid functions");
    let key = "hive.security.command.whitelist";
    let bans = |command: &&str| list(key).is_some_and(|mut names| !names.any(|name| name == *command));
    check(key, COMMANDS.iter().any(bans), "way to forbid commands");
    let key = "hive.metastore.pre.event.listeners";
    check(key, list(key).is_some_and(|mut names| names.any(|name| name.contains("auth"))), "authorisation on tables");
    for key in ["hive.server2.use.SSL", "hive.server2.webui.use.ssl"] {
        let is_on = get_setting(settings, key).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        check(key, is_on && !has_tls, "Java key stores: specify --tls-cert and --tls-key");
    }
    reject_violations(violations)
}

/// Returns the method that `hive.server2.authentication` selects, or `None` if it disables authentication.
pub fn get_authentication(settings: &Settings) -> Result<Option<Authentication>> {
    const KEY: &str = "hive.server2.authentication";
    match get_setting(settings, KEY).map(str::to_uppercase).as_deref() {
        None | Some("NONE" | "NOSASL") => Ok(None),
        Some("LDAP") => get_ldap_authentication(settings).map(Some),
        Some(other) => Err(Error::unsupported(format!("{KEY}={other}"))
            .with_hint("Skep has no Kerberos, PAM, SAML, JWT or Java plug-ins. Choose a method with --auth.")),
    }
}

fn get_ldap_authentication(settings: &Settings) -> Result<Authentication> {
    reject_violations(find_violations(settings, LDAP))?;
    let get = |name| get_setting(settings, &format!("hive.server2.authentication.ldap.{name}"));
    let under_base = |base| format!("{}=%s,{base}", get("guidKey").unwrap_or("uid"));
    let user_pattern = (get("Domain").map(|domain| format!("%s@{domain}")))
        .or(get("userDNPattern").map(Into::into))
        .or(get("baseDN").map(under_base))
        .unwrap_or("%s".into());
    match get("url") {
        Some(url) if !url.contains(' ') => {
            let user_patterns = user_pattern.split(':').map(|pattern| pattern.trim().into()).collect();
            Ok(Authentication::Ldap(LdapConfig { url: url.into(), user_patterns, accepts_any_principal: true }))
        }
        _ => Err(Error::execution("hive.server2.authentication=LDAP needs exactly one ldap.url")
            .with_hint("Specify --ldap-url and --ldap-user-pattern.")),
    }
}

fn get_setting<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key).filter(|value| !value.is_empty())
}

fn find_violations(settings: &Settings, rules: &[Rule]) -> Vec<(&'static str, &'static str)> {
    let is_violated = |(key, allowed_values, _): &&Rule| {
        get_setting(settings, key)
            .is_some_and(|value| !allowed_values.iter().any(|word| word.eq_ignore_ascii_case(value)))
    };
    rules.iter().filter(is_violated).map(|(key, _, missing_feature)| (*key, *missing_feature)).collect()
}

fn reject_violations(violations: Vec<(&str, &str)>) -> Result<()> {
    if violations.is_empty() {
        return Ok(());
    }
    let lines: String =
        violations.iter().map(|(key, missing_feature)| format!("\n  {key}: Skep has no {missing_feature}")).collect();
    let overrides: Vec<_> = violations.iter().map(|(key, _)| format!("--hiveconf {key}=")).collect();
    Err(Error::execution(format!("The configuration enables security features that Skep lacks:{lines}"))
        .with_hint(format!("To run without it, add {}", overrides.join(" "))))
}
