use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;

use skep_metastore::{Change, Database, Table, TableKey};

use crate::journal::Operation;
use crate::*;

async fn open(directory: &Path) -> Arc<Warehouse> {
    let config = WarehouseConfig {
        data_dir: directory.join("data"),
        allow_local: vec![directory.join("open")],
        trash_lifetime: Duration::from_secs(60),
        ..WarehouseConfig::default()
    };
    Warehouse::open(config).await.unwrap()
}

async fn write(
    warehouse: &Arc<Warehouse>,
    directory: &str,
    text: &str,
    replace: bool,
    changes: Vec<Change>,
) -> Result<()> {
    let directory = warehouse.locate(directory)?;
    let staging = warehouse.create_staging(&directory)?;
    let files = vec![staging.write("000000_0.gz", |file| Ok(file.write_all(text.as_bytes())?))?];
    let step = if replace { Step::Replace { files, directory } } else { Step::Add { files, directory } };
    warehouse.commit(Commit { staging: vec![staging], steps: vec![step], changes, ..Commit::default() }).await
}

fn list(warehouse: &Warehouse, directory: &str) -> Vec<DataFile> {
    warehouse.list_files(&warehouse.locate(directory).unwrap()).unwrap()
}

fn texts(files: &[DataFile]) -> Vec<String> {
    let text = |file: &DataFile| String::from_utf8(file.open().unwrap().read(0..file.size()).unwrap().into()).unwrap();
    files.iter().map(text).collect()
}

#[tokio::test]
async fn listed_files_outlive_overwrite_rename_and_purge() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = open(directory.path()).await;
    write(&warehouse, "/w/t", "one", false, vec![]).await.unwrap();
    write(&warehouse, "/w/t", "two", false, vec![]).await.unwrap();
    let first = list(&warehouse, "/w/t");
    assert_eq!(first.iter().map(DataFile::name).collect::<Vec<_>>(), ["000000_0.gz", "000000_0_copy_1.gz"]);
    write(&warehouse, "/w/t", "new", true, vec![]).await.unwrap();
    let second = list(&warehouse, "/w/t");
    let (from, to) = (warehouse.locate("/w/t").unwrap(), warehouse.locate("/w/u").unwrap());
    warehouse.commit(Commit { steps: vec![Step::Move { from, to: to.clone() }], ..Commit::default() }).await.unwrap();
    warehouse.commit(Commit { steps: vec![Step::Trash(to)], purge: true, ..Commit::default() }).await.unwrap();
    assert!(list(&warehouse, "/w").is_empty());
    assert_eq!((texts(&first), texts(&second)), (vec!["one".into(), "two".into()], vec!["new".into()]));
}

async fn worker(directory: &Path, allowed: &str) -> Arc<Warehouse> {
    let (data_dir, allow_local) = (directory.join("worker"), vec![directory.join(allowed)]);
    Warehouse::open(WarehouseConfig { data_dir, allow_local, ..WarehouseConfig::default() }).await.unwrap()
}

fn sent<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

#[tokio::test]
async fn a_worker_reads_what_was_listed_if_it_is_allowed_to() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = open(directory.path()).await;
    write(&warehouse, "/t", "old", false, vec![]).await.unwrap();
    let listed = list(&warehouse, "/t");
    let description = sent(&listed[0].describe());
    write(&warehouse, "/t", "new", true, vec![]).await.unwrap();
    assert_eq!(texts(&[worker(directory.path(), "data").await.files().restore_data_file(&description)]), ["old"]);
    for allowed in ["open", "data/fs"] {
        let error =
            worker(directory.path(), allowed).await.files().restore_data_file(&description).open().err().unwrap();
        assert!(error.message.contains("--allow-local"));
    }
}

#[tokio::test]
async fn only_the_attempts_that_are_handed_back_are_committed() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = open(directory.path()).await;
    let worker = worker(directory.path(), "data").await;
    let target = warehouse.locate("/t").unwrap();
    let (staging, mut files) = (warehouse.create_staging(&target).unwrap(), Vec::new());
    for text in ["first", "second", "lost"] {
        let attempt = worker.files().create_attempt_staging(&sent(&staging.describe())).unwrap();
        files.push(sent(&attempt.write("0/000000_0", |file| Ok(file.write_all(text.as_bytes())?)).unwrap()));
        attempt.persist_for_commit().await.unwrap();
    }
    files.pop();
    assert!(files.iter().all(|file| staging.contains(file)) && !staging.contains(&staging.path().join("../other")));
    let steps = vec![Step::Add { files, directory: target }];
    warehouse.commit(Commit { staging: vec![staging], steps, ..Commit::default() }).await.unwrap();
    assert_eq!(texts(&list(&warehouse, "/t")), ["first", "second"]);
    assert!(list_children(&warehouse.scratch_directory()).unwrap().is_empty());
}

#[tokio::test]
async fn a_refused_catalog_change_puts_the_files_back() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = open(directory.path()).await;
    write(&warehouse, "/w/t", "old", false, vec![]).await.unwrap();
    let changes = vec![Change::DropTable(TableKey::new("no", "such"))];
    assert!(write(&warehouse, "/w/t", "new", true, changes).await.is_err());
    assert_eq!(texts(&list(&warehouse, "/w/t")), ["old"]);
    assert!(
        list_children(&warehouse.scratch_directory()).unwrap().is_empty()
            && warehouse.list_trash_entries().unwrap().is_empty()
    );
}

#[tokio::test]
async fn a_commit_cut_short_at_any_step_is_undone_at_the_next_start() {
    for done in 0..=2 {
        let directory = tempfile::tempdir().unwrap();
        let warehouse = open(directory.path()).await;
        write(&warehouse, "/t", "old", false, vec![]).await.unwrap();
        let staged = warehouse.scratch_directory().join("new");
        fs::write(&staged, "new").unwrap();
        let file = "fs/t/000000_0.gz";
        let text = serde_json::json!([{"Rename": [file, "trash/old"]}, {"Rename": [staged, file]}]).to_string();
        warehouse.metastore.record_intent("id", &warehouse.process, &text).await.unwrap();
        journal::perform(&warehouse.files, &serde_json::from_str::<Vec<Operation>>(&text).unwrap()[..done]).unwrap();
        drop(warehouse);
        assert_eq!(texts(&list(&*open(directory.path()).await, "/t")), ["old"]);
        assert!(!staged.exists());
    }
}

#[tokio::test]
async fn overwrites_are_restored_from_the_newest_back() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = open(directory.path()).await;
    write(&warehouse, "/t", "old", false, vec![]).await.unwrap();
    write(&warehouse, "/t", "new", true, vec![]).await.unwrap();
    // Files written within one tick of the file system's clock have the same time.
    tokio::time::sleep(Duration::from_millis(20)).await;
    write(&warehouse, "/t", "newer", true, vec![]).await.unwrap();
    let entries = warehouse.list_trash_entries().unwrap();
    assert!(warehouse.restore(&entries[0].id).await.unwrap_err().message.contains("later statement"));
    warehouse.restore(&entries[1].id).await.unwrap();
    warehouse.restore(&entries[0].id).await.unwrap();
    assert_eq!(texts(&list(&warehouse, "/t")), ["old"]);
}

#[tokio::test]
async fn an_entry_of_the_first_release_is_restored() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = open(directory.path()).await;
    let id = files::trash::new_entry_id(false);
    let manifest = serde_json::json!({
        "description": "TRUNCATE d.t", "tables": [], "moved": [["fs/t/000000_0", format!("trash/{id}/0")]],
        "trashed": [0], "added": [], "outside": [], "restoring_changes": [],
    });
    let entry = warehouse.data_dir.join("trash").join(&id);
    fs::create_dir(&entry).unwrap();
    fs::write(entry.join("manifest.json"), manifest.to_string()).unwrap();
    fs::write(entry.join("0"), "old").unwrap();
    warehouse.restore(&id).await.unwrap();
    assert_eq!(texts(&list(&warehouse, "/t")), ["old"]);
}

#[tokio::test]
async fn another_tables_nested_files_are_spared() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = open(directory.path()).await;
    let inner = Table { key: TableKey::new("d", "inner"), location: "/t/a/inner".into(), ..Table::default() };
    let database = Database { name: "d".into(), ..Database::default() };
    let changes = vec![Change::CreateDatabase(database), Change::CreateTable(inner.into())];
    write(&warehouse, "/t/a/inner", "inner", false, changes).await.unwrap();
    write(&warehouse, "/t/a", "outer", false, vec![]).await.unwrap();
    let outer = warehouse.locate("/t").unwrap();
    assert!(warehouse.check_export_target(&outer, false).await.unwrap_err().message.contains("d.inner"));
    warehouse.commit(Commit { steps: vec![Step::Trash(outer)], ..Commit::default() }).await.unwrap();
    assert_eq!(texts(&list(&warehouse, "/t")), ["inner"]);
}

#[tokio::test]
async fn paths_stay_inside_their_roots() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    let warehouse = open(&root).await;
    fs::create_dir(root.join("open")).unwrap();
    fs::write(root.join("closed"), "secret").unwrap();
    symlink(root.join("closed"), root.join("open/link")).unwrap();
    symlink(root.join("absent"), root.join("open/dangling")).unwrap();
    let resolve = |path: &str| warehouse.resolve(&format!("file://{}/{path}", root.display()), "me");
    for path in ["closed", "open/../closed", "open/link", "open/dangling/x", "opener"] {
        assert!(resolve(path).unwrap_err().message.contains("--allow-local"), "{path}");
    }
    assert!(warehouse.list_files(&resolve("open").unwrap()).unwrap_err().message.contains("--allow-local"));
    symlink("./loop", root.join("open/loop")).unwrap();
    assert!(resolve("open/loop").unwrap_err().message.contains("too many links"));
    symlink("absent/../../closed", root.join("open/relative")).unwrap();
    assert!(resolve("open/relative").unwrap_err().message.contains("--allow-local"));
    assert!(resolve("data/metastore.db").is_err() && warehouse.resolve("/../metastore.db", "me").is_err());
    assert_eq!(resolve("data/fs/a/./b/").unwrap().stored(), "/a/b");
    assert_eq!(warehouse.resolve("a", "me").unwrap().stored(), "/user/me/a");
    for protected in ["/", "/user", "/user/me"] {
        assert!(
            warehouse.check_export_target(&warehouse.locate(protected).unwrap(), false).await.is_err(),
            "{protected}"
        );
    }
}

#[tokio::test]
async fn transactional_directories_are_refused_and_hidden_files_skipped() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = open(directory.path()).await;
    write(&warehouse, "/t/_temporary", "hidden", false, vec![]).await.unwrap();
    write(&warehouse, "/t/base_camp", "seen", false, vec![]).await.unwrap();
    assert_eq!(texts(&list(&warehouse, "/t")), ["seen"]);
    write(&warehouse, "/t/delta_0000001_0000001_0000", "acid", false, vec![]).await.unwrap();
    assert!(warehouse.list_files(&warehouse.locate("/t").unwrap()).unwrap_err().message.contains("ACID"));
}
