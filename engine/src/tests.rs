//! Every statement asks the authorizer once, before it changes anything, and listings obey it.

use std::sync::Arc;

use arrow::array::AsArray;
use futures::TryStreamExt;
use parking_lot::Mutex;
use skep_catalog::{Access, Authorizer, Resource};
use skep_types::{Error, Result};

use crate::{Config, Engine, Job, Session};

/// Records each request, denies the user `stranger` everything, and hides the table `secret` from that user.
#[derive(Debug, Default)]
struct RecordingAuthorizer(Mutex<Vec<String>>);

impl Authorizer for RecordingAuthorizer {
    fn authorize(&self, user: &str, accesses: &[&Access]) -> Result<()> {
        let format_access = |access: &&Access| match &access.resource {
            Resource::Server => format!("{:?} server", access.privilege),
            Resource::Database(name) => format!("{:?} {name}", access.privilege),
            Resource::Table(key) => format!("{:?} {key}", access.privilege),
            Resource::Path(uri) => format!("{:?} /{}", access.privilege, uri.rsplit('/').next().unwrap()),
        };
        self.0.lock().push(accesses.iter().map(format_access).collect::<Vec<_>>().join(", "));
        if user == "stranger" && !accesses.is_empty() { Err(Error::semantic("Permission denied")) } else { Ok(()) }
    }

    fn is_visible(&self, user: &str, resource: &Resource) -> bool {
        user != "stranger" || !matches!(resource, Resource::Table(key) if key.name == "secret")
    }
}

/// Returns the first column, which must be text if there are rows.
async fn run_statement(session: &Arc<Session>, sql: &str) -> Result<Vec<String>> {
    let Some(rows) = session.prepare(sql, &[], Job::new()).await?.run().await?.rows else { return Ok(Vec::new()) };
    let batches: Vec<_> = rows.try_collect().await?;
    Ok(batches.iter().flat_map(|batch| batch.column(0).as_string_view().iter().flatten()).map(String::from).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_declare_their_privileges() {
    let (directory, authorizer) = (tempfile::tempdir().unwrap(), Arc::new(RecordingAuthorizer::default()));
    let config =
        Config { data_dir: directory.path().into(), authorizer: Some(authorizer.clone()), ..Config::default() };
    let engine = Engine::open(config).await.unwrap();
    let (owner, stranger) = (Session::new(&engine, "owner"), Session::new(&engine, "stranger"));
    for (sql, expected) in [
        ("create database d", "Create server"),
        ("create table secret (s string)", "Create default"),
        ("insert into secret values ('x')", "Insert default.secret"),
        ("create table d.t as select * from secret", "Select default.secret, Create d"),
        ("create view v as select s from secret", "Select default.secret, Create default"),
        ("with c as (select s from v) select s from c where s in (select s from d.t)", "Select d.t, Select default.v"),
        ("explain select s from secret", "Select default.secret"),
        ("insert overwrite table d.t select s from v", "Select default.v, Insert d.t, Delete d.t"),
        ("insert overwrite directory '/out' select 'x'", "Insert /out, Delete /out"),
        ("load data inpath '/out' into table d.t", "Insert d.t, Select /out, Delete /out"),
        ("create table e (s string) location '/e'", "Create default, Select /e, Insert /e, Delete /e"),
        ("analyze table secret compute statistics for columns", "Select default.secret, Alter default.secret"),
        ("truncate table d.t columns (s)", "Delete d.t"),
        ("describe secret", "Describe default.secret"),
        ("alter table d.t rename to t", "Alter d.t, Create default"),
        ("dfs -ls /", "Administer server"),
        ("drop table t", "Drop default.t"),
    ] {
        // The stranger goes first: had the denied statement taken effect, many of the owner's would fail.
        let denial = run_statement(&stranger, sql).await.unwrap_err();
        assert!(denial.message.contains("Permission denied"), "{sql}: {denial}");
        run_statement(&owner, sql).await.unwrap();
        assert_eq!(std::mem::take(&mut *authorizer.0.lock()), [expected; 2], "{sql}");
    }
    assert_eq!(run_statement(&owner, "select s from secret").await.unwrap(), ["x"]);
    assert_eq!(run_statement(&stranger, "show tables").await.unwrap(), ["e", "v"]);
    let misspelled = async |session| run_statement(session, "select * from secrets").await.unwrap_err().to_string();
    assert!(misspelled(&owner).await.contains("Did you mean"));
    assert!(!misspelled(&stranger).await.contains("Did you mean"));
}
