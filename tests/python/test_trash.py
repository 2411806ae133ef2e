"""Restoring from the trash after later statements, and what PURGE deletes from it."""

import pytest
from harness import run_skep

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(params=["disk", "s3"])
def server(request, start_skep):
    if request.param == "disk":
        return start_skep()
    bucket = request.getfixturevalue("bucket")
    return start_skep(*bucket.arguments, "--hiveconf", f"fs.defaultFS={bucket.uri}")


def list_entries(server):
    """Returns the ID and description of each restorable entry."""
    lines = run_skep("trash", "list", *server.options, *server.arguments).stdout.splitlines()
    return [(line.split("  ")[0], line.split("  ")[2]) for line in lines]


def restore_entry(server, entry):
    """Returns the error message, which is empty on success."""
    return run_skep("trash", "restore", entry[0], *server.options, *server.arguments).stderr


def read_rows(server, table):
    return sorted(server.run(f"select * from {table}"))


def find_stored_text(server, text):
    """Returns the files in the data directory, apart from the catalog, that contain `text`."""
    paths = [*server.data.glob("trash/**/*"), *server.data.glob("fs/**/*")]
    return [path for path in paths if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("truncate table t", [1, 2, 8, 9]),
        ("insert overwrite table t select 0 where false", [1, 2, 8, 9]),
        ("insert overwrite table t values (3)", [1, 2, 8, 9]),
        ("dfs -rm /user/hive/warehouse/t/000000_0", [1, 2, 8, 9]),
    ],
)
def test_restore_keeps_rows_inserted_under_the_same_file_names(server, statement, expected):
    server.run("create table t(n int)", "insert into t values (1)", "insert into t values (2)", statement)
    server.run("insert into t values (8)", "insert into t values (9)")
    before = read_rows(server, "t")
    assert restore_entry(server, list_entries(server)[0]) == ""
    assert read_rows(server, "t") == [(n,) for n in expected]
    for entry in list_entries(server):
        assert restore_entry(server, entry) == ""
        assert read_rows(server, "t") == before


def test_restore_follows_a_file_that_an_earlier_restore_renamed(server):
    server.run("create table t as select 1 n", "insert overwrite table t values (2)", "truncate table t")
    server.run("insert into t values (3)")
    overwrite, truncate = list_entries(server)
    assert f"Restore the entry {truncate[0]} first" in restore_entry(server, overwrite)
    assert restore_entry(server, truncate) == restore_entry(server, overwrite) == ""
    assert read_rows(server, "t") == [(1,), (3,)]


@pytest.mark.parametrize("location", ["", "location '/fixed'"])
@pytest.mark.parametrize(
    "statement",
    [
        "insert overwrite table t partition (p=1) values (7)",
        "truncate table t",
        "alter table t drop partition (p=1)",
        "alter table t concatenate",
    ],
)
def test_restore_follows_a_renamed_table(server, statement, location):
    server.run(f"create table t(n int) partitioned by (p int) {location}", "insert into t values (1, 1), (2, 2)")
    server.run("insert into t values (3, 1)", statement, "alter table t rename to u")
    server.run("create table t(n int) partitioned by (p int)", "insert into t values (9, 1)")
    assert restore_entry(server, list_entries(server)[0]) == ""
    assert read_rows(server, "u") == [(1, 1), (2, 2), (3, 1)]
    assert read_rows(server, "t") == [(9, 1)]


def test_restore_follows_a_renamed_and_exchanged_partition(server):
    server.run("create table t(n int) partitioned by (p int)", "create table u like t", "insert into t values (1, 1)")
    server.run(
        "alter table t set fileformat orc",
        "insert overwrite table t values (2, 1)",
        "alter table t partition (p=1) rename to partition (p=5)",
        "alter table u exchange partition (p=5) with table t",
    )
    assert restore_entry(server, list_entries(server)[0]) == ""
    assert read_rows(server, "u") == [(1, 5)] and server.run("show partitions t") == []


def test_restore_names_the_drop_that_must_be_restored_first(server):
    server.run("create table t as select 1 n", "truncate table t", "drop table t")
    truncate, drop = list_entries(server)
    assert f"Restore the entry {drop[0]} first" in restore_entry(server, truncate)
    assert restore_entry(server, drop) == restore_entry(server, truncate) == ""
    assert read_rows(server, "t") == [(1,)]


def test_restore_does_not_mix_formats_in_a_partition(skep):
    skep.run("create table t(n int) partitioned by (p int)", "insert into t values (1, 1)")
    skep.run(
        "alter table t set fileformat orc", "insert overwrite table t values (2, 1)", "insert into t values (3, 1)"
    )
    assert "another storage format" in restore_entry(skep, list_entries(skep)[0])
    assert read_rows(skep, "t") == [(2, 1), (3, 1)]


def test_restore_reverts_archive_and_unarchive(skep):
    skep.run("create table t(n int) partitioned by (p int)", "insert into t values (1, 1)")
    skep.run(
        "set hive.archive.enabled=true", *(f"alter table t {verb} partition (p=1)" for verb in ["archive", "unarchive"])
    )
    for entry in reversed(list_entries(skep)):
        assert restore_entry(skep, entry) == ""
        assert read_rows(skep, "t") == [(1, 1)]
    assert skep.run("insert into t values (2, 1)", "select count(*) from t") == [(2,)]


def test_purging_a_table_deletes_its_earlier_entries_only(skep):
    skep.run(
        "create table u as select 'predecessor' s",
        "drop table u",
        "create table other as select 'unrelated' s",
        "create table t(s string) partitioned by (p int)",
        "alter table t add partition (p=3) location '/elsewhere'",
        "insert into t values ('secret', 1), ('secret', 2), ('secret', 3)",
        "from (select 'new' s) x insert overwrite table other select s insert overwrite table t select s, 1",
        "insert overwrite table t values ('secret', 2)",
        "alter table t drop partition (p>1)",
        "insert overwrite directory '/incoming' select 'secret', 4",
        "load data inpath '/incoming' into table t",
        "alter table t rename to u",
        "drop table u purge",
    )
    assert find_stored_text(skep, "secret") == []
    drop, overwrite = list_entries(skep)
    assert restore_entry(skep, overwrite) == restore_entry(skep, drop) == ""
    assert read_rows(skep, "other") == [("unrelated",)] and read_rows(skep, "u") == [("predecessor",)]


def test_purging_a_partition_leaves_the_others_restorable(server, request):
    server.run("create table t(s string) partitioned by (p int)", "insert into t values ('secret', 1), ('old', 2)")
    server.run("insert overwrite table t values ('new', 1), ('new', 2), ('new', 3)")
    server.run("alter table t drop partition (p=1), partition (p=3) purge", "insert into t values ('now', 1)")
    assert find_stored_text(server, "secret") == []
    if server.arguments:
        bucket = request.getfixturevalue("bucket")
        assert not [key for key in bucket.list_keys() if "staging" not in key and b"secret" in bucket.get(key)]
    assert restore_entry(server, list_entries(server)[0]) == ""
    assert read_rows(server, "t") == [("now", 1), ("old", 2)]
