//! The password file: a line of `name:hash` for each user, with Argon2id hashes. It is read at each login.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use skep_types::{Error, Result};
use skep_warehouse::with_path_context;

pub fn list_users(file: &Path) -> Result<Vec<String>> {
    Ok(read_hashes(file)?.into_keys().collect())
}

/// Adds a user or changes a password, creating the file if necessary.
pub fn set_password(file: &Path, user: &str, password: &str) -> Result<()> {
    super::check_user_name(user)?;
    if password.is_empty() {
        return Err(Error::execution("The password must not be empty"));
    }
    let hash = hash_password(password)?;
    update_hashes(file, |hashes| {
        hashes.insert(user.into(), hash);
        Ok(())
    })
}

pub fn remove_user(file: &Path, user: &str) -> Result<()> {
    update_hashes(file, |hashes| {
        hashes.remove(user).map(drop).ok_or_else(|| Error::execution(format!("There is no user {user}")))
    })
}

pub(super) fn verify_password(file: &Path, user: &str, password: &str) -> Result<bool> {
    let Some(stored) = read_hashes(file)?.remove(user) else {
        // Hashing anyway prevents timing from revealing whether the user exists.
        return hash_password(password).map(|_| false);
    };
    let stored =
        PasswordHash::new(&stored).map_err(|error| Error::execution(format!("The hash of {user}: {error}")))?;
    Ok(Argon2::default().verify_password(password.as_bytes(), &stored).is_ok())
}

fn hash_password(password: &str) -> Result<String> {
    let hash = Argon2::default().hash_password(password.as_bytes()).map(|hash| hash.to_string());
    hash.map_err(|error| Error::execution(format!("Cannot hash the password: {error}")))
}

fn read_hashes(file: &Path) -> Result<BTreeMap<String, String>> {
    let text = fs::read_to_string(file).map_err(with_path_context(file))?;
    let entries = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).map(|(line, number)| {
        let malformed = || Error::execution(format!("{}: line {number} is not name:hash", file.display()));
        line.split_once(':').map(|(user, hash)| (user.into(), hash.into())).ok_or_else(malformed)
    });
    entries.collect()
}

/// Replaces the file atomically, with mode 0600. A lock on its directory serializes concurrent updates.
fn update_hashes(file: &Path, change: impl FnOnce(&mut BTreeMap<String, String>) -> Result<()>) -> Result<()> {
    let file = &std::path::absolute(file).map_err(with_path_context(file))?;
    let directory = file.parent().unwrap_or(file);
    let lock =
        File::open(directory).and_then(|lock| lock.lock().map(|()| lock)).map_err(with_path_context(directory))?;
    let mut hashes = if file.exists() { read_hashes(file)? } else { BTreeMap::new() };
    change(&mut hashes)?;
    let replace = || {
        let mut new = tempfile::NamedTempFile::new_in(directory)?;
        hashes.iter().try_for_each(|(user, hash)| writeln!(new, "{user}:{hash}"))?;
        new.as_file().sync_all()?;
        new.persist(file)?;
        lock.sync_all()
    };
    replace().map_err(with_path_context(file))
}
