//! Authentication by password file or LDAP.

mod ldap;
pub mod password_file;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use skep_types::{Error, Result};
use tokio::sync::Semaphore;

pub use self::ldap::LdapConfig;

/// How long a verified password is cached. HTTP clients send it with every request, and hashing is deliberately slow.
const TICKET_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub enum Authentication {
    /// The user name is trusted without verification.
    None,
    PasswordFile(PathBuf),
    Ldap(LdapConfig),
}

pub(crate) struct Authenticator {
    method: Authentication,
    key: [u8; 32],
    tickets: Mutex<HashMap<String, Ticket>>,
    /// Limits concurrent hashing, because each hash uses one core and 19 MB.
    hashing_permits: Semaphore,
}

struct Ticket {
    user: String,
    issued: Instant,
    /// A change to the password file invalidates every ticket.
    file_version: Option<SystemTime>,
}

impl Authenticator {
    pub fn new(method: Authentication) -> Result<Self> {
        match &method {
            Authentication::None => {}
            Authentication::PasswordFile(file) => drop(password_file::list_users(file)?),
            Authentication::Ldap(config) if config.user_patterns.iter().all(|pattern| pattern.contains("%s")) => {}
            Authentication::Ldap(_) => return Err(Error::execution("The LDAP user pattern must contain %s")),
        }
        Ok(Self { method, key: rand::random(), tickets: Mutex::default(), hashing_permits: Semaphore::new(2) })
    }

    pub fn is_required(&self) -> bool {
        !matches!(self.method, Authentication::None)
    }

    /// Returns the user whom the name `login` identifies.
    pub fn normalize_user_name<'a>(&self, login: &'a str) -> &'a str {
        if let Authentication::Ldap(config) = &self.method { config.strip_domain(login) } else { login }
    }

    /// Verifies a password. Returns a ticket that is valid for `TICKET_LIFETIME`, or `None` if authentication is
    /// disabled.
    pub async fn log_in(&self, user: &str, password: &str) -> Result<Option<String>> {
        check_user_name(user)?;
        if !self.is_required() {
            return Ok(None);
        }
        let inner = Sha256::digest([&self.key[..], user.as_bytes(), b"\0", password.as_bytes()].concat());
        let ticket = hex::encode(Sha256::digest([&self.key[..], &inner[..]].concat()));
        if self.get_ticket_user(&ticket).is_some() {
            return Ok(Some(ticket));
        }
        let file_version = self.get_file_version();
        // LDAP accepts an empty password as an anonymous bind.
        if password.is_empty() || !self.verify_password(user, password).await? {
            return Err(Error::execution("Error validating the login: the user name or password is wrong"));
        }
        let mut tickets = self.tickets.lock();
        tickets.retain(|_, ticket| ticket.issued.elapsed() < TICKET_LIFETIME);
        tickets.insert(ticket.clone(), Ticket { user: user.into(), issued: Instant::now(), file_version });
        Ok(Some(ticket))
    }

    /// Returns the user of `ticket`, if it is still valid.
    pub fn get_ticket_user(&self, ticket: &str) -> Option<String> {
        let file_version = self.get_file_version();
        let is_valid =
            |ticket: &&Ticket| ticket.issued.elapsed() < TICKET_LIFETIME && ticket.file_version == file_version;
        self.tickets.lock().get(ticket).filter(is_valid).map(|ticket| ticket.user.clone())
    }

    async fn verify_password(&self, user: &str, password: &str) -> Result<bool> {
        let result = match &self.method {
            Authentication::None => Ok(true),
            Authentication::Ldap(config) => config.verify_password(user, password).await,
            Authentication::PasswordFile(file) => {
                let _permit = self.hashing_permits.acquire().await;
                let (file, user, password) = (file.clone(), user.to_string(), password.to_string());
                skep_warehouse::run_blocking(move || password_file::verify_password(&file, &user, &password)).await
            }
        };
        result.map_err(|error| {
            tracing::error!("cannot check a password: {}", error.message);
            Error::execution("Error validating the login: the server cannot check passwords now")
        })
    }

    fn get_file_version(&self) -> Option<SystemTime> {
        let Authentication::PasswordFile(file) = &self.method else { return None };
        file.metadata().and_then(|metadata| metadata.modified()).ok()
    }
}

/// User names appear in logs, in the password file and in the paths of home directories.
pub(crate) fn check_user_name(user: &str) -> Result<()> {
    let is_forbidden = |c: char| c.is_control() || c == ':' || c == '/';
    if user.is_empty() || user.len() > 256 || user.starts_with('.') || user.contains(is_forbidden) {
        return Err(Error::execution(
            "A user name has 1 to 256 bytes, no ':', '/' or control character, and no leading '.'",
        ));
    }
    Ok(())
}
