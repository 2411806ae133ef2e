//! These run on SQLite. The end-to-end tests run the whole server on Postgres as well.

use std::io::ErrorKind;

use super::*;

async fn store_with_table() -> (tempfile::TempDir, Metastore, Table) {
    let directory = tempfile::Builder::new().prefix("odd ?#% name").tempdir().unwrap();
    let store = Metastore::open_sqlite(&directory.path().join("metastore.db")).await.unwrap();
    let table = Table {
        key: TableKey::new("d", "t"),
        location: "/w/t".into(),
        partition_keys: vec![Field::new("a", "string"), Field::new("b", "string")],
        ..Table::default()
    };
    let partitions = [("1", "x"), ("1", "X"), ("1-", "x"), ("10", "x/y"), ("2", "x")]
        .map(|(a, b)| Partition::new(&table, partition_name::format_name([("a", a), ("b", b)])));
    let changes = [
        Change::CreateDatabase(Database { name: "d".into(), ..Database::default() }),
        Change::CreateTable(table.clone().into()),
        Change::AddPartitions(table.key, partitions.to_vec()),
    ];
    store.apply(&changes).await.unwrap();
    let table = store.find_table("d", "t", "").await.unwrap().unwrap();
    (directory, store, table)
}

#[tokio::test]
async fn partitions_are_narrowed_by_any_key() {
    let (_directory, store, table) = store_with_table().await;
    let names = async |a: Option<&str>, b: Option<&str>| {
        store.list_partition_names(&table, &[a.map(Into::into), b.map(Into::into)]).await.unwrap()
    };
    assert_eq!(names(None, None).await.len(), 5);
    assert_eq!(names(Some("1"), None).await, ["a=1/b=X", "a=1/b=x"]);
    assert_eq!(names(None, Some("x")).await, ["a=1-/b=x", "a=1/b=x", "a=2/b=x"]);
    assert_eq!(names(Some("10"), Some("x/y")).await, ["a=10/b=x%2Fy"]);
    assert!(names(Some("3"), None).await.is_empty());
    let fetched = store.get_partitions(&table, &["a=2/b=x".into(), "a=9/b=x".into()]).await.unwrap();
    assert_eq!(fetched.iter().map(|partition| partition.location.as_str()).collect::<Vec<_>>(), ["/w/t/a=2/b=x"]);
}

#[tokio::test]
async fn a_failed_batch_changes_nothing() {
    let (_directory, store, table) = store_with_table().await;
    let changes =
        [Change::DropPartitions(table.key.clone(), vec!["a=2/b=x".into()]), Change::CreateTable(table.clone().into())];
    assert_eq!(store.apply(&changes).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(store.list_partition_names(&table, &[]).await.unwrap().len(), 5);
    assert!(store.apply(&[Change::DropDatabase("d".into())]).await.unwrap_err().to_string().contains("not empty"));
}

#[tokio::test]
async fn a_temporary_table_hides_a_permanent_one_in_its_scope_only() {
    let (_directory, store, mut table) = store_with_table().await;
    table.key.scope = "process/session".into();
    store.apply(&[Change::CreateTable(table.into())]).await.unwrap();
    let is_temporary = async |scope| store.find_table("d", "t", scope).await.unwrap().unwrap().is_temporary();
    assert!(is_temporary("process/session").await && !is_temporary("process/other").await);
    assert_eq!(store.list_table_entries("d", "process/session").await.unwrap().len(), 1);
    store.apply(&[Change::DropScopes("process/".into())]).await.unwrap();
    assert!(!is_temporary("process/session").await);
}

#[tokio::test]
async fn tenants_are_found_by_whole_directory_names() {
    let (_directory, store, _) = store_with_table().await;
    assert_eq!(store.list_location_owners("/w/t/a=1").await.unwrap().len(), 2);
    assert_eq!(store.list_location_owners("/").await.unwrap().len(), 6);
}

#[tokio::test]
async fn an_abandoned_intent_cannot_complete() {
    let (_directory, store, table) = store_with_table().await;
    store.record_intent("lost", "me", "plan").await.unwrap();
    assert_eq!(store.abandon_intent("lost").await.unwrap().as_deref(), Some("plan"));
    assert!(store.complete_intent("lost", &[Change::DropTable(table.key.clone())]).await.is_err());
    store.record_intent("won", "me", "plan").await.unwrap();
    store.complete_intent("won", &[Change::DropTable(table.key)]).await.unwrap();
    assert_eq!(store.abandon_intent("won").await.unwrap(), None);
    assert_eq!(store.list_intents().await.unwrap(), [("lost".into(), "me".into())]);
}
