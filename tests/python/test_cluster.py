"""Queries and writes return the same results on a cluster as on one server, even when workers fail."""

import base64
import os
import random
import re
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from harness import generate_numbers, run_skep, run_statements, wait_until
from pyarrow import orc
from workers import Cluster

pytestmark = pytest.mark.sqlite_only

ROWS = 60_000
#: A query with several stages, whose result can be computed from ROWS.
PAIRS = """
select a.g, count(*), sum(b.n), count(distinct b.s) from t a join t b on a.n = b.n + 1
where a.n in (select n from t group by n having count(*) = 1) group by a.g order by g"""
PAIRS_RESULT = [(g, len(ns), sum(ns) - len(ns), len(ns)) for g in range(7) for ns in [range(g or 7, ROWS, 7)]]


@pytest.fixture
def server(start_skep, cluster, tmp_path):
    """A server with two workers, and a table `t` that has splits for both."""
    cluster.workers = [cluster.add_worker("--allow-local", tmp_path) for _ in range(2)]
    skep = start_skep(*cluster.arguments)
    create_numbers_table(skep)
    return skep


def create_numbers_table(skep):
    skep.run(f"create table t as select n, n % 7 g, concat('row number ', n) s from {generate_numbers(ROWS)}")
    skep.run("set mapred.max.split.size=100000")


def start_operation(skep, sql):
    """Starts a statement, and returns its URL and a function that fetches its status."""
    body = {"sql": sql, "settings": {"mapred.max.split.size": "100000"}}
    address = (
        f"{skep.http}/api/v1/operations/" + requests.post(f"{skep.http}/api/v1/operations", json=body).json()["id"]
    )
    return address, lambda: requests.get(address).json()


def fetch_plan(skep, sql):
    return "\n".join(line for [line] in skep.run(sql))


@pytest.mark.parametrize("codec", [None, "SnappyCodec", "GzipCodec"])
def test_rows_are_exchanged_with_any_compression(server, cluster, codec):
    server.run("set hive.auto.convert.join=false")
    if codec:
        server.run("set hive.exec.compress.intermediate=true")
        server.run(f"set mapreduce.map.output.compress.codec=org.apache.hadoop.io.compress.{codec}")
    assert server.run(PAIRS) == PAIRS_RESULT
    assert server.run("select n, s from t") == [(n, f"row number {n}") for n in range(ROWS)]
    wait_until(lambda: not cluster.list_shuffle_files())


def test_workers_use_the_session_time_zone_macros_views_and_clock(server):
    server.run("create temporary macro twice(x int) x * 2", "create view v as select n, g from t where g = 3")
    sql = "select max(twice(n)), max(from_unixtime(g * 3600)), count(distinct current_timestamp()) from v"
    assert "on the cluster" in fetch_plan(server, f"explain {sql}")
    assert server.run(sql) == [(2 * max(range(3, ROWS, 7)), "1970-01-01 03:00:00", 1)]


def test_a_union_under_a_limit_runs_on_the_cluster(server):
    server.run("create table t1 as select n a from t where n < 4", "create table t2 as select n a from t where n < 3")
    sql = "SELECT * FROM (SELECT a FROM t1 UNION ALL SELECT a FROM t2) u LIMIT 10"
    assert "on the cluster" in fetch_plan(server, f"explain {sql}")
    assert sorted(server.run(sql)) == [(0,), (0,), (1,), (1,), (2,), (2,), (3,)]
    assert len(server.run("select * from (select n from t union all select a from t2) u limit 10")) == 10


def test_every_task_sees_the_same_random_rows(server):
    drawn = (
        "with drawn as (select n, rand() r from t) select count(*) from drawn a join drawn b on a.n = b.n and a.r = b.r"
    )
    assert server.query_scalar(drawn) == ROWS
    assert server.query_scalar("select count(distinct r) from t cross join (select rand() r) one") == 1
    assert server.query_scalar("select count(distinct few.n) from t cross join (select n from t limit 3) few") == 3
    assert server.query_scalar("select count(*) from (select 1 from t limit 50000) counted") == 50_000


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        # The scan of t lies under the exchange of a GROUP BY.
        (
            "select count(*), sum(c) from (select n, count(*) c from t group by n) a join few on a.n = few.n",
            [(3, 3)],
        ),
        # The small side is kept, so both are exchanged.
        ("select count(*), count(s) from few left join t on few.n = t.n", [(5, 3)]),
        ("select count(*), sum(n) from few where not exists (select 1 from t where t.n = few.n)", [(2, -1)]),
        ("select count(*), count(s) from (select n from few where n % 9 = 4) a left join t on a.n = t.n", [(0, 0)]),
    ],
)
def test_runtime_filters_apply_to_scans_in_earlier_stages(server, sql, expected):
    server.run(f"create table few as select explode(array(7, 30000, {ROWS - 1}, -1, null)) n")
    assert server.run(sql) == expected
    analyzed = fetch_plan(server, f"explain analyze {sql}")
    assert "FillFilters" in analyzed
    assert "output_rows=60.0" not in analyzed, analyzed


def test_a_worker_fetches_a_small_table_once_for_all_its_tasks(start_skep, cluster, tmp_path):
    cluster.add_worker("--allow-local", tmp_path, prefix=["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))])
    skep = start_skep(*cluster.arguments)
    # A sparse file is enough input for several tasks, and its zeros are one long line in every 8 MB.
    skep.run("create table few as select explode(array(1, 2, 3)) n", "create table big (n int, rest string)")
    with open(skep.warehouse / "big/data", "wb") as file:
        for line in range(140):
            file.write(b"%d\1" % (line % 7))
            file.seek(8 << 20, os.SEEK_CUR)
            file.write(b"\n")
    sql = "select count(*) from big join few on big.n = few.n"
    assert skep.run(sql) == [(60,)]
    analyzed = fetch_plan(skep, f"explain analyze {sql}")
    assert "Partitions: 3" in analyzed
    assert "Receive: Stage-0, metrics=[output_rows=3]" in analyzed, analyzed


def test_the_partition_count_follows_the_input_size(server, cluster, tmp_path):
    cluster.add_worker("--allow-local", tmp_path)
    core_count = int(re.findall(r"Cores: (\d+)", fetch_plan(server, "explain select n from t"))[0])
    for split_bytes, expected in [(1000, core_count), (256_000_000, 2)]:
        server.run(f"set mapred.max.split.size={split_bytes}")
        assert f"sent to {expected} partitions" in fetch_plan(server, "explain select g, count(*) from t group by g")


def test_small_statements_stay_in_the_server(server, cluster):
    def is_on_cluster(sql="select count(*) from t"):
        return "on the cluster" in fetch_plan(server, f"explain {sql}")

    assert is_on_cluster() and not is_on_cluster("select 1")
    server.run("set hive.exec.mode.local.auto=true")
    assert not is_on_cluster()
    server.run("set hive.exec.mode.local.auto.input.files.max=0")
    assert is_on_cluster()
    server.run("set hive.exec.mode.local.auto.input.files.max=4", "set hive.exec.mode.local.auto.inputbytes.max=1000")
    assert is_on_cluster() and not is_on_cluster("select * from t limit 1")
    server.run("create temporary table mine as select * from t")
    assert server.query_scalar("select count(*) from mine") == ROWS


@pytest.mark.parametrize("stored_as", ["textfile", "orc", "parquet", "sequencefile", "rcfile", "avro", "jsonfile"])
def test_workers_write_and_read_every_format(server, stored_as):
    server.run(f"create table copy stored as {stored_as} as select n, array(s, s) a, map(s, g) m from t")
    assert len(list((server.warehouse / "copy").iterdir())) > 1
    sql = "select count(*), sum(n), count(distinct a[1]), sum(m[a[0]]) from copy"
    assert server.run(sql) == [(ROWS, sum(range(ROWS)), ROWS, sum(n % 7 for n in range(ROWS)))]


def test_a_dynamic_partition_or_a_bucket_is_one_file(server):
    server.run(
        "create table parts (n int) partitioned by (g int) stored as orc",
        "create table buckets (n int, g int) clustered by (g) into 16 buckets stored as orc",
        "from t insert into parts partition (g) select n, g insert into buckets select n, g",
        "create table local like buckets",
        "set hive.exec.mode.local.auto=true",
        "insert into local select n, g from t",
    )
    for g in range(7):
        [file] = (server.warehouse / f"parts/g={g}").iterdir()
        assert sorted(orc.read_table(file).column(0).to_pylist()) == list(range(g, ROWS, 7))

    def read_buckets(table):
        files = (server.warehouse / table).iterdir()
        return {file.name: sorted(orc.read_table(file).column(0).to_pylist()) for file in files}

    assert read_buckets("buckets") == read_buckets("local") and len(read_buckets("buckets")) == 16


def test_rows_added_to_a_partition_keep_its_format(server):
    server.run(
        "create table mixed (n int) partitioned by (g int) stored as orc",
        "alter table mixed add partition (g=0)",
        "alter table mixed set fileformat textfile",
        "insert into mixed partition (g) select n, g from t",
    )
    assert orc.read_table(server.warehouse / "mixed/g=0/000000_0").num_rows == len(range(0, ROWS, 7))
    assert server.query_scalar("select sum(n) from mixed") == sum(range(ROWS))


def test_a_task_error_keeps_its_message_and_commits_nothing(server):
    server.run("create table checked (n int not null)")
    with pytest.raises(Exception, match="NOT NULL constraint violated"):
        server.run("insert into checked select if(n = 59000, null, n) from t")
    server.run("create table many (n int) partitioned by (g int)", "set hive.exec.max.dynamic.partitions=6")
    with pytest.raises(Exception, match="too many dynamic partitions"):
        server.run("insert into many partition (g) select n, g from t")
    assert not list(server.warehouse.glob("checked/*")) and not list(server.warehouse.glob("many/*"))


def test_a_worker_reads_only_allowed_directories(start_skep, cluster):
    cluster.add_worker()
    skep = start_skep(*cluster.arguments)
    create_numbers_table(skep)
    with pytest.raises(Exception, match="--allow-local"):
        skep.run("select count(*) from t")


def test_workers_share_only_a_bucket_with_the_server(start_skep, cluster, bucket):
    for _ in range(2):
        cluster.add_worker(*bucket.arguments)
    skep = start_skep(*cluster.arguments, *bucket.arguments, "--hiveconf", f"fs.defaultFS={bucket.uri}")
    create_numbers_table(skep)
    assert skep.run(PAIRS) == PAIRS_RESULT
    assert skep.run("select n from t") == [(n,) for n in range(ROWS)]
    skep.run("insert overwrite table t select * from t where g = 0")
    lines = [
        line
        for key in bucket.list_keys("user/hive/warehouse/t")
        for line in bucket.get(f"user/hive/warehouse/t/{key}").split(b"\n")[:-1]
    ]
    assert sorted(int(line.split(b"\1")[0]) for line in lines) == list(range(0, ROWS, 7))
    skep.run(f"insert overwrite local directory '{skep.local_directory}/out' select count(*) from t")
    assert (skep.local_directory / "out/000000_0").read_text() == f"{len(lines)}\n"


def test_progress_metrics_and_cancel(server, cluster):
    analysed = fetch_plan(server, "explain analyze select g, count(*) from t group by g")
    [scan] = [line for line in analysed.splitlines() if "Scan default.t" in line]
    assert f"output_rows={ROWS}" in scan
    sql = "select count(distinct hash(a.n, b.n, c.n) % 1000) from t a, t b, t c"
    address, get_status = start_operation(server, sql)
    wait_until(lambda: get_status()["progress"]["rows_read"] > 0 and "output_rows" in get_status()["plan"])
    requests.post(f"{address}/cancel")
    wait_until(lambda: get_status()["state"] == "cancelled")
    # The cancelled query would occupy every core for hours, so this runs only if its tasks have stopped.
    assert server.query_scalar("select count(*) from t") == ROWS
    wait_until(lambda: not cluster.list_shuffle_files())


def test_a_retried_insert_task_duplicates_no_rows(server, cluster):
    server.run("create table copy like t")
    cluster.workers[0].process.send_signal(signal.SIGSTOP)
    _, get_status = start_operation(server, "insert into copy select * from t")
    wait_until(lambda: get_status()["progress"]["rows_read"] > 0 or time.sleep(0.5) or get_status()["plan"])
    cluster.workers[0].kill()
    wait_until(lambda: not get_status()["active"])
    assert get_status()["modified_rows"] == ROWS
    assert server.run("select count(*), count(distinct n) from copy") == [(ROWS, ROWS)]


def test_lost_shuffle_files_are_recomputed_without_restarting_the_statement(server, cluster):
    # The second stage hashes about a gigabyte, so it is still running when the worker is killed.
    sql = "select count(*), sum(length(md5(repeat(s, 1000)))) from (select distinct s from t) distinct_rows"
    with ThreadPoolExecutor() as pool:
        cursor = server.connect().cursor()
        cursor.execute("set mapred.max.split.size=100000")
        query = pool.submit(cursor.execute, sql)
        # Ballista numbers stages from 1, and a stage creates its directory when it starts.
        wait_until(lambda: any(cluster.root.glob("work-*/**/shuffle/*/2")))
        cluster.workers[0].kill()
        query.result()
    assert cursor.fetchall() == [(ROWS, ROWS * 32)]
    assert "Starting again" not in "".join(cursor.fetch_logs())


def test_killing_workers_at_random_changes_no_result(server, cluster, tmp_path):
    server.run("set hive.auto.convert.join=false", "create table answers (g int, a int, b int) partitioned by (c int)")
    started, rng = time.monotonic(), random.Random(8)
    assert server.run(PAIRS) == PAIRS_RESULT
    seconds, kills = time.monotonic() - started, int(os.environ.get("SKEP_WORKER_KILLS", 10))
    for iteration in range(kills):
        is_write = iteration % 2 == 1
        with ThreadPoolExecutor() as pool:
            result = pool.submit(server.run, f"insert into answers partition (c) {PAIRS}" if is_write else PAIRS)
            time.sleep(rng.uniform(0, seconds))
            cluster.workers.pop(rng.randrange(2)).kill()
            assert result.result() == ([] if is_write else PAIRS_RESULT)
        cluster.workers.append(cluster.add_worker("--allow-local", tmp_path))
    assert sorted(server.run("select * from answers")) == sorted(PAIRS_RESULT * (kills // 2))


def test_the_cluster_recovers_from_a_scheduler_restart(server, cluster):
    cluster.scheduler.kill()
    with pytest.raises(Exception, match="Cannot reach the scheduler"):
        server.run(PAIRS)
    cluster.start("scheduler", "--port", str(cluster.scheduler.port))
    assert server.run(PAIRS) == PAIRS_RESULT


def test_hash_tables_that_exceed_worker_memory_spill(start_skep, cluster, tmp_path):
    cluster.add_worker("--allow-local", tmp_path, "--memory-limit", "64MB")
    skep = start_skep(*cluster.arguments)
    create_numbers_table(skep)
    cursor = skep.connect().cursor()
    # An aggregation in two steps would spill without starting again.
    cursor.execute("set hive.map.aggr=false")
    cursor.execute("select count(*) from (select distinct concat(s, space(1000)) from t) long_rows")
    assert cursor.fetchall() == [(ROWS,)]
    assert "spill" in "".join(cursor.fetch_logs())


@pytest.mark.parametrize("command", [["scheduler"], ["worker", "--scheduler", "127.0.0.1:1"]])
def test_a_non_loopback_address_requires_a_secret(command, tmp_path):
    assert "--cluster-secret" in run_skep(*command, "--bind", "0.0.0.0", "--port", "0").stderr
    (tmp_path / "short").write_text("hunter2\n")
    assert "under 32 bytes" in run_skep(*command, "--cluster-secret", tmp_path / "short").stderr


def test_connections_require_the_cluster_secret(start_skep, tmp_path, request):
    right, retyped, wrong = (tmp_path / "local" / name for name in ["right", "retyped", "wrong"])
    right.parent.mkdir()
    right.write_bytes(base64.b64encode(bytes(range(32))))
    retyped.write_bytes(right.read_bytes() + b"\r\n")
    wrong.write_bytes(base64.b64encode(bytes(32)))
    cluster = Cluster(tmp_path, ["--cluster-secret", right])
    request.addfinalizer(cluster.stop)
    workers = [cluster.add_worker("--allow-local", tmp_path) for _ in range(2)]
    skep = start_skep(*cluster.arguments[:-1], retyped)
    create_numbers_table(skep)
    assert skep.run(PAIRS) == PAIRS_RESULT
    with pytest.raises(Exception, match="belongs to the server"):
        skep.run(f"load data local inpath '{retyped}' into table t")

    for secret in [["--cluster-secret", wrong], []]:
        rejected = cluster.start("worker", "--scheduler", cluster.address, "--work-dir", tmp_path / "other", *secret)
        rejected.wait_for("waiting for the scheduler")
        assert "joined" not in rejected.log.read_text()
        with pytest.raises(Exception, match="Cannot reach the scheduler"):
            run_statements(start_skep(*cluster.arguments[:-2], *secret).connect(), "select count(*) from t")
    # A client that verifies no certificate and presents none.
    anonymous_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous_context.check_hostname, anonymous_context.verify_mode = False, ssl.CERT_NONE
    anonymous_context.set_alpn_protocols(["h2"])
    for member in [cluster.scheduler, workers[0]]:
        with (
            socket.create_connection(("127.0.0.1", member.port)) as plain,
            pytest.raises(ssl.SSLError, match="REQUIRED"),
        ):
            anonymous_context.wrap_socket(plain).recv(1)
