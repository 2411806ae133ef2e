"""Tables in S3-compatible stores, on a real server, checked through an independent client."""

import gzip
import io
import itertools
import os
import random
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
import requests
from harness import Skep, generate_numbers, run_skep, run_statements, wait_until
from object_store import KEY_ID, SECRET, Proxy, build_hiveconf_arguments
from pyhive import exc
from test_durability import SETUP_STATEMENTS, WRITES, restart_server, try_statement

pytestmark = pytest.mark.sqlite_only
WAREHOUSE = "user/hive/warehouse"
STAGING_ROOT = f"{WAREHOUSE}/.skep-work"


@pytest.fixture
def proxy(minio):
    server = Proxy(minio)
    yield server
    server.release.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def start(start_skep, bucket):
    """Starts a server whose default file system is the bucket."""

    def start(proxy=None, **settings):
        settings = {key.replace("_", "."): value for key, value in settings.items()}
        defaults = {"fs.defaultFS": bucket.uri, "fs.s3a.retry.interval": "1ms", "hive.archive.enabled": "true"}
        defaults["skep.storage.settling.time"] = "100ms"
        return start_skep(
            *(bucket.get_arguments(proxy.endpoint) if proxy else bucket.arguments),
            *build_hiveconf_arguments(defaults | settings),
        )

    return start


def get_error_message(skep, sql):
    with pytest.raises(exc.OperationalError) as caught:
        skep.run(sql)
    return caught.value.args[0].status.errorMessage


def run_dfs(skep, command):
    return [line for (line,) in skep.run(f"dfs {command}")]


def run_trash(skep, *arguments):
    completed = run_skep("trash", *arguments, *skep.options, *skep.arguments)
    assert completed.returncode == 0, completed.stderr
    return [line.split()[0] for line in completed.stdout.splitlines()]


def test_written_objects_use_the_hive_layout(start, bucket):
    skep = start()
    skep.run(
        "create table t(n int) partitioned by (p string) stored as parquet",
        "insert into t partition (p) values (1, 'a b'), (2, 'x/y+%'), (3, 'é&<')",
        "insert into t partition (p='a b') values (4)",
        "insert overwrite table t partition (p) select n * 10, p from t where p != 'a b'",
    )
    files = ["p=a b/000000_0", "p=a b/000000_0_copy_1", "p=x%2Fy+%25/000000_0", "p=é&</000000_0"]
    assert bucket.list_keys(f"{WAREHOUSE}/t") == files
    rows = [(1, "a b"), (4, "a b"), (20, "x/y+%"), (30, "é&<")]
    assert skep.run("select * from t order by n") == rows
    table = pyarrow.dataset.dataset(f"{bucket.name}/{WAREHOUSE}/t", filesystem=bucket.server.files, partitioning="hive")
    assert sorted((row["n"], row["p"]) for row in table.to_table().to_pylist()) == rows
    assert skep.query_scalar("select input__file__name from t where n = 1") == f"{bucket.uri}/{WAREHOUSE}/t/{files[0]}"
    assert not list(skep.data.glob("fs/*"))
    wait_until(lambda: not [key for key in bucket.list_keys(STAGING_ROOT) if "staging" in key])


@pytest.mark.parametrize("stored_as", ["textfile", "sequencefile", "rcfile", "orc", "parquet", "avro"])
def test_each_format_is_written_merged_and_archived(start, bucket, stored_as):
    skep = start()
    insert = f"insert into t partition (p=1) select n, concat('row ', n) from {generate_numbers(1000)}"
    skep.run(f"create table t(n int, s string) partitioned by (p int) stored as {stored_as}", insert, insert)
    check = "select count(*), sum(n), max(s) from t"
    for statement, files in [
        ("analyze table t compute statistics for columns", ["000000_0", "000000_0_copy_1"]),
        ("alter table t concatenate", ["000000_0"]),
        ("alter table t archive partition (p=1)", ["data.har/_index", "data.har/_masterindex", "data.har/part-0"]),
        ("alter table t unarchive partition (p=1)", ["000000_0"]),
    ]:
        assert skep.run(statement, check) == [(2000, 999_000, "row 999")]
        assert [key.removesuffix(".avro") for key in bucket.list_keys(f"{WAREHOUSE}/t/p=1")] == files


def test_external_changes_to_a_table_are_visible(start, bucket):
    skep = start()
    for day, name in [(1, "part-0"), (2, "nested/part-0"), (2, "_SUCCESS"), (3, ".hidden/part-0")]:
        bucket.put(f"logs/day={day}/{name}", f"{day}\n".encode())
    bucket.server.files.create_dir(f"{bucket.name}/logs/day=4")
    bucket.put("logs-old/day=1/part-0", b"99\n")
    bucket.put("logs/day=1/part-1.gz", gzip.compress(b"10\n"))
    skep.run(f"create external table t(n int) partitioned by (day int) location 's3://{bucket.name}/logs/'")
    assert len(skep.run("msck repair table t", "show partitions t")) == 4
    assert skep.run("select * from t") == [(1, 1), (10, 1), (2, 2)]
    bucket.put("logs/day=1/part-0", b"7\n")
    bucket.server.files.delete_dir(f"{bucket.name}/logs/day=2")
    assert skep.run("msck repair table t sync partitions", "show partitions t") == [(f"day={n}",) for n in (1, 3, 4)]
    assert skep.run("select * from t") == [(7, 1), (10, 1)]
    before = bucket.list_keys("logs")
    skep.run("drop table t")
    assert bucket.list_keys("logs") == before


def test_files_move_between_file_systems(start_skep, bucket, minio):
    other = minio.new_bucket()
    skep = start_skep(*bucket.arguments)
    (skep.local_directory / "local.txt").write_text("1\n")
    bucket.put("in/near.txt", b"2\n")
    other.put("in/far.txt", b"3\n")
    skep.run(
        f"create database d location '{bucket.uri}/d'",
        "create table d.t(n int) partitioned by (p int)",
        f"alter table d.t add partition (p=2) location '{other.uri}/p2' partition (p=3) location '/on/disk'",
        f"load data local inpath '{skep.local_directory}/local.txt' into table d.t partition (p=1)",
        f"load data inpath '{bucket.uri}/in/*.txt' into table d.t partition (p=1)",
        f"load data inpath '{other.uri}/in' into table d.t partition (p=1)",
        "insert into d.t partition (p) values (4, 2), (5, 3)",
        "create table copied as select n from d.t",
        f"insert overwrite directory '{other.uri}/out' select n from copied order by n",
    )
    upload = requests.post(f"{skep.http}/api/v1/databases/d/tables/t/data?partition=p%3D1&name=sent", data=b"6\n")
    assert upload.status_code == 200, upload.text
    assert bucket.list_keys("d/t") == ["p=1/far.txt", "p=1/local.txt", "p=1/near.txt", "p=1/sent"]
    assert bucket.list_keys("in") == other.list_keys("in") == [] and (skep.local_directory / "local.txt").exists()
    assert other.get("p2/000000_0") == b"4\n" and (skep.data / "fs/on/disk/000000_0").read_text() == "5\n"
    assert other.get("out/000000_0") == b"1\n2\n3\n4\n5\n"
    assert "another file system" in get_error_message(skep, "alter table copied rename to d.copied")
    assert "LOCAL" in get_error_message(skep, f"load data local inpath '{bucket.uri}/in' into table copied")
    assert "ADD FILE" in get_error_message(skep, f"add file {bucket.uri}/d/t/p=1/sent")

    skep.run("drop database d cascade")
    assert bucket.list_keys("d") == other.list_keys("p2") == [] and not (skep.data / "fs/on/disk").exists()
    run_trash(skep, "restore", run_trash(skep, "list")[-1])
    assert skep.query_scalar("select sum(n) from d.t") == 21


def test_the_file_shell(start, bucket):
    skep = start()
    (skep.local_directory / "a.txt").write_text("one\ntwo\n")
    skep.run(
        "dfs -mkdir -p /x/empty", f"dfs -put {skep.local_directory}/a.txt /x", "dfs -touchz /x/zero", "dfs -cp /x /y"
    )
    assert [(line[0], *line.split()[4::3]) for line in run_dfs(skep, "-ls /y")[1:]] == [
        ("-", "8", "/y/a.txt"),
        ("d", "0", "/y/empty"),
        ("-", "0", "/y/zero"),
    ]
    skep.run(
        "dfs -mv /y /z", "dfs -rm /x/a.txt /x/zero", "dfs -rmdir /x/empty", f"dfs -get /z {skep.local_directory}/back"
    )
    assert run_dfs(skep, "-ls /x") == [] and run_dfs(skep, "-ls -C /*/a*") == ["/z/a.txt"]
    assert run_dfs(skep, "-cat /z/a.txt") == ["one", "two"] == (skep.local_directory / "back/a.txt").read_text().split()
    assert run_dfs(skep, "-count /z")[0].split() == ["2", "2", "8", "/z"]
    assert bucket.list_keys("z") == ["a.txt", "zero"]
    assert "No such file" in get_error_message(skep, "dfs -ls -d /y")
    assert "File exists" in get_error_message(skep, "dfs -cp /z/a.txt /z/zero")
    assert "root" in get_error_message(skep, "dfs -rm -r /")
    assert "root" in get_error_message(skep, f"insert overwrite directory '{bucket.uri}' select 1")
    assert "belongs to the server" in get_error_message(skep, f"dfs -ls /{STAGING_ROOT}/trash")
    assert "climbs out" in get_error_message(skep, f"dfs -ls {bucket.uri}/../other")


def test_the_trash_restores_newest_first_and_purges(start, bucket):
    skep = start()
    skep.run("create table t(n int)", *(f"insert overwrite table t values ({n})" for n in (1, 2, 3)))
    older, newer = run_trash(skep, "list")
    assert "later statement" in run_skep("trash", "restore", older, *skep.options, *skep.arguments).stderr
    for entry, value in [(newer, 2), (older, 1)]:
        run_trash(skep, "restore", entry)
        assert skep.run("select * from t") == [(value,)]
    skep.run("drop table t purge")
    wait_until(lambda: bucket.list_keys(WAREHOUSE) == [])
    skep.run("create table t as select 1 n", "drop table t")
    skep.kill()
    assert (
        run_skep("fs", *skep.options, *skep.arguments, "--hiveconf", "fs.trash.interval=0", "-ls", "/").returncode == 0
    )
    assert bucket.list_keys() == []


@pytest.mark.parametrize("sql", ["drop table t purge", "alter table t drop partition (p=1) purge", "truncate table t"])
def test_purge_copies_no_object(start, bucket, proxy, sql):
    """An archived object can be deleted, but not copied."""
    skep = start(proxy)
    auto_purge = "truncate" in sql
    skep.run(f"create table t(n int) partitioned by (p int) tblproperties ('auto.purge'='{auto_purge}')")
    skep.run("insert into t values (1, 1)")
    proxy.fault = lambda method, target: "denied" if method == "PUT" and not target.endswith("/") else None
    skep.run(sql)
    assert bucket.list_keys(f"{WAREHOUSE}/t") == []


def test_a_query_keeps_its_snapshot_through_overwrite_rename_and_purge(start, bucket):
    skep = start()
    for part in range(80):
        bucket.put(f"{WAREHOUSE}/t/{part:03}", f"{part:03}\n".encode() * 300)
    skep.run("create table t(n string)")
    reader = skep.connect().cursor(arraysize=10)
    reader.execute("set skep.query.threads=1")
    reader.execute("select n from t")
    rows = reader.fetchmany(10)
    skep.run("alter table t rename to u", "insert overwrite table u select 'new' from u", "drop table u purge")
    for part in range(80):
        bucket.put(f"{WAREHOUSE}/t/{part:03}", b"bad\n" * 300)
    reader.arraysize = 10_000
    assert rows + reader.fetchall() == [(f"{part:03}",) for part in range(80) for _ in range(300)]


def test_listings_are_paged_and_shared_between_partitions(start, bucket, proxy):
    skep = start(proxy)
    keys = [(f"t/p={n % 150}/{n}", n) for n in range(1100)] + [("t/p=1-unregistered/0", 5000), ("t0/p=1/0", 5000)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: bucket.put(pair[0], f"{pair[1]}\n".encode()), keys))
    skep.run("create table t(n int) partitioned by (p int) location '/t'", "msck repair table t")
    for condition, expected in [("true", range(150)), ("p % 50 = 1", [1, 51, 101])]:
        proxy.requests.clear()
        values = [n for n in range(1100) if n % 150 in expected]
        assert skep.run(f"select count(*), sum(n) from t where {condition}") == [(len(values), sum(values))]
        assert len([target for _, target in proxy.requests if "list-type" in target]) <= 2
    skep.run("create external table flat(n int) location '/t'")
    assert skep.query_scalar("select count(*) from flat") == 1101


def test_large_files_use_multipart_uploads_and_only_projected_columns_are_fetched(start, bucket, proxy):
    skep = start(proxy, fs_s3a_multipart_size="5M", fs_s3a_multipart_threshold="5M")
    rng = random.Random(1)
    table = pa.table({"n": range(1100), "noise": [rng.randbytes(10_000) for _ in range(1100)]})
    pyarrow.parquet.write_table(table, skep.local_directory / "big", compression="none", use_dictionary=False)
    faults = iter(["503", "unanswered", "cut", "dropped"] * 2)
    proxy.fault = lambda _, target: next(faults, None) if "upload" in target and len(proxy.requests) % 2 else None
    skep.run("create table t(n bigint, noise binary) stored as parquet")
    skep.run(f"load data local inpath '{skep.local_directory}/big' into table t")
    assert pyarrow.parquet.read_table(io.BytesIO(bucket.get(f"{WAREHOUSE}/t/big"))) == table
    assert len({target for _, target in proxy.requests if "partNumber" in target}) == 6
    proxy.requests.clear()
    assert skep.query_scalar("select sum(n) from t") == 1099 * 550
    assert len([target for _, target in proxy.requests if target.endswith("/big")]) == 2
    assert skep.query_scalar("select sum(length(noise)) from t") == 11_000_000


def read_state(skep, bucket):
    """Returns each table's rows and partitions, and every object of the database."""
    tables = [name for (name,) in skep.run("show tables in d")]
    rows = {name: sorted(skep.run(f"select * from d.{name}")) for name in tables}
    return rows, skep.run("show partitions d.t") if "t" in tables else [], bucket.list_keys(f"{WAREHOUSE}/d.db")


@pytest.mark.parametrize("write", ["insert", "overwrite", "load", "rename", "drop", "purge"])
def test_a_kill_or_a_denial_at_each_request_is_atomic(start, bucket, proxy, write):
    skep = start(proxy)
    skep.run(*SETUP_STATEMENTS)
    old = read_state(skep, bucket)
    skep.run(WRITES[write])
    new = read_state(skep, bucket)
    skep.run(*SETUP_STATEMENTS)
    for fault in ["kill", "denied"]:
        for step in itertools.count():
            wait_until(lambda: not [key for key in bucket.list_keys(STAGING_ROOT) if "staging" in key])
            countdown = itertools.count(step, -1)

            def inject_fault(method, target, fault=fault, countdown=countdown):
                if method != "GET" and next(countdown) == 0:
                    return skep.kill() if fault == "kill" else fault

            proxy.fault = inject_fault
            acknowledged = try_statement(skep, WRITES[write])
            with proxy.lock:
                proxy.fault = lambda *_: None
            was_injected = next(countdown) < 0
            # Cleanup that failed after the commit is retried at the next start.
            if was_injected and (fault == "kill" or acknowledged):
                restart_server(skep)
            actual = read_state(skep, bucket)
            assert actual in ([new] if acknowledged else [old, new] if fault == "kill" else [old]), (fault, step)
            if actual == new:
                skep.run(*SETUP_STATEMENTS)
            if not was_injected:
                assert acknowledged and step > (0 if write == "purge" else 2)
                break


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_a_request_that_outlives_its_server_is_rolled_back_too(start, bucket, proxy, method):
    skep = start(proxy, skep_storage_settling_time="2s")
    skep.run(*SETUP_STATEMENTS)
    old = read_state(skep, bucket)
    wait_until(lambda: not [key for key in bucket.list_keys(STAGING_ROOT) if "staging" in key])

    def inject_fault(seen, target):
        if seen == method and ".skep-work" not in target:
            proxy.fault = lambda *_: None
            skep.kill()
            return "late"

    proxy.fault = inject_fault
    assert not try_statement(skep, WRITES["overwrite"])
    restart_server(skep)
    assert read_state(skep, bucket) == old
    time.sleep(1)
    assert read_state(skep, bucket) == old


def test_transient_failures_are_retried(start, bucket, proxy):
    skep = start(proxy, fs_s3a_retry_limit=20)
    states, kinds = [], ["503", "dropped", "unanswered", "cut"]
    for rate in (0, 0.3):
        rng = random.Random(1)
        proxy.fault = lambda *_, rng=rng, rate=rate: rng.choice(kinds) if rng.random() < rate else None
        skep.run(*SETUP_STATEMENTS, *(WRITES[write] for write in ["insert", "load", "overwrite", "ctas", "archive"]))
        states.append(read_state(skep, bucket))
    assert states[0] == states[1]
    assert states[1][0]["u"] == [(12, 1), (12, 2), (18, 3)]


@pytest.mark.parametrize("held", ["list-type", "/rows"])
@pytest.mark.parametrize("sql", ["select sum(n) from t", "insert into u select * from t", "dfs -cat /t/rows"])
def test_a_cancel_does_not_wait_for_an_unresponsive_store_or_fail_its_other_readers(start, bucket, proxy, sql, held):
    skep = start(proxy)
    bucket.put("t/rows", b"1\n2\n")
    skep.run("create external table t (n int) location '/t'", "create table u (n int)")
    proxy.requests.clear()
    proxy.fault = lambda method, target: "held" if method == "GET" and held in target else None
    with ThreadPoolExecutor() as pool:
        try:
            request = {"sql": sql, "timeout_seconds": 1}
            response = pool.submit(requests.post, f"{skep.http}/api/v1/query", json=request, timeout=30)
            wait_until(lambda: any(held in target for _, target in proxy.requests))
            other = pool.submit(skep.run, "select sum(n) from t")
            assert "timed out" in response.result().text
            wait_until(lambda: "skep_active_operations 1" in requests.get(f"{skep.http}/metrics").text)
            assert not other.done()
        finally:
            proxy.release.set()
        assert other.result() == [(3,)]
    assert skep.run("select * from u") == []


def test_a_commit_that_loses_its_store_is_rolled_back_after_recovery(start, bucket, proxy):
    skep = start(proxy, fs_s3a_retry_limit=1)
    skep.run(*SETUP_STATEMENTS)
    old = read_state(skep, bucket)
    wait_until(lambda: not [key for key in bucket.list_keys(STAGING_ROOT) if "staging" in key])
    proxy.requests.clear()
    proxy.fault = lambda *_: "503" if any(method == "POST" for method, _ in proxy.requests) else None
    assert "SlowDown" in get_error_message(skep, WRITES["overwrite"])
    assert "unfinished commit" in get_error_message(skep, "select * from d.t")
    proxy.fault = lambda *_: None
    assert read_state(skep, bucket) == old


def generate_statement(rng):
    table, other = rng.sample(["a", "b", "d.c"], 2)
    p, q, n = rng.randint(1, 2), rng.randint(1, 2), rng.randint(1, 99)
    partition, directory = f"partition (p={p}, q={q})", rng.choice(["/x", "/x/y", "/z"])
    return rng.choice(
        [
            *[f"create table {table}(n int) partitioned by (p int, q int)"] * 3,
            *[f"insert into {table} partition (p, q) values ({n}, {p}, {q}), ({n}, {q}, 1)"] * 4,
            f"insert overwrite table {table} partition (p, q) select n + 1, p, q from {table} order by n",
            f"insert overwrite table {table} {partition} select 0 where false",
            f"insert overwrite directory '{directory}' select {n}",
            f"load data inpath '{directory}' {rng.choice(['', 'overwrite'])} into table {table} {partition}",
            f"alter table {table} add partition (p={p}, q={q + 1})",
            f"alter table {table} drop partition (p={p})",
            f"alter table {table} {partition} rename to partition (p={q + 1}, q={p})",
            f"alter table {table} exchange {partition} with table {other}",
            f"alter table {table} rename to {other}",
            f"alter table {table} concatenate",
            f"truncate table {table}",
            f"msck repair table {table} sync partitions",
            f"drop table {table}",
            "create database d",
            "drop database d cascade",
            f"dfs -mkdir -p {directory}",
            f"dfs -rm -r {directory}",
            f"dfs {rng.choice(['-mv', '-cp'])} {directory} {rng.choice(['/x', '/z'])}",
            *["restore"] * 2,
        ]
    )


def test_random_statements_match_the_local_disk(start, tmp_path):
    (tmp_path / "disk").mkdir()
    servers, rng = [start(), Skep(tmp_path / "disk")], random.Random(os.environ.get("SKEP_SEED", "1"))

    def run_and_snapshot(skep, sql):
        if sql == "restore":
            newest = run_trash(skep, "list")[-1:]
            succeeded = run_skep("trash", "restore", *newest, *skep.options, *skep.arguments).returncode == 0
        else:
            succeeded = try_statement(skep, sql)
        tree = [(line[0], *line.split()[4::3]) for line in run_dfs(skep, "-ls -R /")]
        return succeeded, tree, [sorted(skep.run(f"select * from {name}")) for (name,) in skep.run("show tables")]

    try:
        for _ in range(int(os.environ.get("SKEP_STEPS", "60"))):
            sql = generate_statement(rng)
            print(sql)
            assert run_and_snapshot(servers[0], sql) == run_and_snapshot(servers[1], sql)
    finally:
        servers[1].kill()


def test_concurrent_writers_on_one_directory_lose_no_rows(start):
    skep = start()
    skep.run(*(f"create external table {name}(n int) location '/shared'" for name in "ab"))

    def insert(n):
        run_statements(skep.connect(), f"insert into {'ab'[n % 2]} values ({n})")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(insert, range(16)))
    assert skep.run("select * from a order by n") == [(n,) for n in range(16)]


def test_each_connector_has_its_own_keys_and_accesses_only_configured_endpoints(start_skep, bucket, minio, proxy):
    bucket.put("t/0", b"1\n")
    settings = {
        f"fs.s3a.bucket.{bucket.name}.endpoint": minio.endpoint,
        f"fs.s3a.bucket.{bucket.name}.access.key": KEY_ID,
        f"fs.s3a.bucket.{bucket.name}.secret.key": SECRET,
        "fs.s3a.endpoint": proxy.endpoint,
        "fs.cosn.bucket.endpoint_suffix": minio.endpoint,
        "fs.cosn.userinfo.secretId": KEY_ID,
        "fs.cosn.userinfo.secretKey": SECRET,
        "fs.oss.endpoint": f"127.0.0.1:{minio.port}",
        "fs.oss.connection.secure.enabled": "false",
        "fs.oss.accessKeyId": KEY_ID,
        "fs.oss.accessKeySecret": SECRET,
    }
    environment = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT": proxy.endpoint}
    skep = start_skep(*build_hiveconf_arguments(settings), environment=environment)
    for scheme in ["s3a", "s3", "cosn", "oss"]:
        assert run_dfs(skep, f"-cat {scheme}://{bucket.name}/t/0") == ["1"]
    assert "no keys for s3a://other" in get_error_message(skep, "create table t(n int) location 's3a://other/t'")
    assert f"does not name hdfs://127.0.0.1:{proxy.server_port}" in get_error_message(
        skep, f"dfs -ls hdfs://127.0.0.1:{proxy.server_port}/"
    )
    for key in [*settings, "fs.s3a.access.key", "fs.s3a.bucket.other.endpoint", "fs.defaultFS", "dfs.nameservices"]:
        assert "fixed when the server starts" in get_error_message(skep, f"set {key}={proxy.endpoint}/x")
    assert not proxy.requests
    visible_text = str([skep.run("set -v"), *(skep.run(f"select '${{hiveconf:{key}}}'") for key in settings)])
    assert KEY_ID not in visible_text and SECRET not in visible_text


def test_acl_and_requester_pays_headers_are_sent_and_signed(start, proxy):
    sizes = {"fs_s3a_multipart_size": "5M", "fs_s3a_multipart_threshold": "5M"}
    skep = start(proxy, fs_s3a_acl_default="BucketOwnerFullControl", fs_s3a_requester_pays_enabled="true", **sizes)
    (skep.local_directory / "large").write_bytes((b"x" * 999 + b"\n") * 6000)
    skep.run("create table t(s string)", f"load data local inpath '{skep.local_directory}/large' into table t")
    assert skep.run("insert into t values ('y')", "select count(*) from t") == [(6001,)]
    skep.run("drop table t")
    with proxy.lock:
        assert any("partNumber" in target for _, target in proxy.requests)
        for (method, target), headers in zip(proxy.requests, proxy.request_headers, strict=True):
            creates_object = "?uploads" in target or (method == "PUT" and "partNumber" not in target)
            assert headers.get("x-amz-acl") == ("bucket-owner-full-control" if creates_object else None), target
            assert headers["x-amz-request-payer"] == "requester"
            assert all(name in headers["authorization"] for name in headers if name.startswith("x-amz-"))


def test_tls_and_buckets_as_host_names(start_skep, bucket, minio, proxy, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=store", *extensions]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure = Proxy(minio, tls=context)
    untrusting_server = start_skep(
        *bucket.get_arguments(secure.endpoint), *build_hiveconf_arguments({"fs.s3a.retry.limit": 0})
    )
    assert "certificate" in get_error_message(untrusting_server, f"dfs -ls {bucket.uri}/")
    for name, endpoint, environment in [
        ("secure", secure.endpoint, {"SSL_CERT_FILE": str(certificate)}),
        # With a proxy, nothing has to look the name up.
        ("hosted", f"http://localhost:{minio.port}", {"http_proxy": proxy.endpoint, "no_proxy": ""}),
    ]:
        skep = start_skep(*bucket.get_arguments(endpoint), environment=environment)
        skep.run(f"create table {name} location '{bucket.uri}/{name}' as select 1 n")
        assert skep.run(f"insert overwrite table {name} select n + 1 from {name}", f"select * from {name}") == [(2,)]
        assert bucket.get(f"{name}/000000_0") == b"2\n"
    assert {target.split("/")[2] for _, target in proxy.requests} == {f"{bucket.name}.localhost:{minio.port}"}
    secure.shutdown()


def test_errors_name_the_object_and_the_cause_but_no_key(start, bucket, proxy):
    skep = start(proxy)
    skep.run("create table t as select 1 n")
    assert "NoSuchBucket" in get_error_message(skep, "dfs -ls s3a://no-such-bucket/t")
    proxy.fault = lambda method, target: "denied" if target.endswith("000000_0") else None
    for sql in ["select * from t", "insert into t values (2)"]:
        message = get_error_message(skep, sql)
        assert f"{bucket.uri}/{WAREHOUSE}/" in message and "AccessDenied" in message
        assert KEY_ID not in message + skep.log.read_text()


def test_existing_warehouse_files_are_not_adopted_implicitly(start, bucket):
    existing_keys = [f"{WAREHOUSE}/orders/000000_0", f"{WAREHOUSE}/sales.db/log/000000_0"]
    for key in existing_keys:
        bucket.put(key, b"7\n")
    skep = start()
    create_purgeable = "create external table orders (n int) tblproperties ('external.table.purge'='true')"
    for sql in ["create table orders (n int)", create_purgeable, "create database sales"]:
        with pytest.raises(exc.OperationalError, match="already holds files"):
            skep.run(sql)
    skep.run(
        "create table ours as select 1", "drop table ours", "create external table orders (n int)", "drop table orders"
    )
    assert [bucket.get(key) for key in existing_keys] == [b"7\n", b"7\n"]
    assert skep.run(f"create table orders (n int) location '/{WAREHOUSE}/orders'", "select * from orders") == [(7,)]
