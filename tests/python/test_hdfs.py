"""Tables in HDFS, checked through Hadoop's own client. Hadoop is a large download, so run these with `-m heavy`."""

import contextlib
import itertools
import socket
import socketserver
import threading

import pytest
from harness import generate_numbers
from hdfs import Hdfs
from object_store import build_hiveconf_arguments
from test_durability import SETUP_STATEMENTS, WRITES, restart_server, try_statement
from test_storage import get_error_message, run_dfs, run_trash

pytestmark = [pytest.mark.heavy, pytest.mark.sqlite_only, pytest.mark.timeout(1800)]
WAREHOUSE = "/user/hive/warehouse"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    hdfs = Hdfs(tmp_path_factory.mktemp("hdfs"))
    yield hdfs
    hdfs.stop()


@pytest.fixture
def hdfs(cluster):
    cluster.run_fs_shell("-rm", "-r", "-f", "/user", "/data")
    return cluster


def start_on_hdfs(start_skep, uri):
    return start_skep(
        *build_hiveconf_arguments(
            {"fs.defaultFS": uri, "hive.archive.enabled": "true", "skep.storage.settling.time": "100ms"}
        )
    )


def read_state(skep):
    tables = [name for (name,) in skep.run("show tables in d")]
    rows = {name: sorted(skep.run(f"select * from d.{name}")) for name in tables}
    files = [line.split(WAREHOUSE)[-1] for line in run_dfs(skep, f"-ls -R -C {WAREHOUSE}/d.db")]
    return rows, skep.run("show partitions d.t") if "t" in tables else [], files


def test_every_write_matches_the_local_disk(start_skep, hdfs):
    results = []
    for uri in ["file:///", hdfs.uri]:
        skep = start_on_hdfs(start_skep, uri)
        results.append([(skep.run(*SETUP_STATEMENTS, sql), read_state(skep)) for sql in WRITES.values()])
        skep.kill()
    assert results[0] == results[1]
    run_trash(skep, "restore", run_trash(skep, "list")[-1])
    assert hdfs.run_fs_shell("-cat", f"{WAREHOUSE}/d.db/t/p=1/*").split() == ["1", "3"]
    assert hdfs.run_fs_shell("-ls", "-d", f"{WAREHOUSE}/.skep-work").startswith("drwx------")


def test_multi_block_files_and_paginated_listings(start_skep, hdfs, tmp_path):
    skep = start_on_hdfs(start_skep, hdfs.uri)
    for day in range(120):
        (tmp_path / f"logs/day={day}").mkdir(parents=True)
        (tmp_path / f"logs/day={day}/part").write_text(f"{day}\n")
    hdfs.run_fs_shell("-put", tmp_path / "logs", "/data")
    skep.run("create external table logs(n int) partitioned by (day int) location 'hdfs:///data'")
    assert skep.run("msck repair table logs", "select count(*), sum(n) from logs") == [(120, 119 * 60)]
    skep.run(f"create table big as select n, repeat('x', 100) s from {generate_numbers(40_000)} order by n")
    assert hdfs.run_fs_shell("-cat", f"{WAREHOUSE}/big/*") == "".join(f"{n}\x01{'x' * 100}\n" for n in range(40_000))
    assert skep.run("select sum(n), sum(length(s)) from big") == [(39_999 * 20_000, 4_000_000)]
    hdfs.run_fs_shell("-rm", "-r", "/data/day=119")
    assert skep.query_scalar("select max(n) from logs") == 118
    assert "does not name" in get_error_message(skep, f"dfs -ls {hdfs.uri.replace('127.0.0.1', 'localhost')}/")


def test_files_that_are_open_for_writing_return_the_rows_of_their_completed_blocks(start_skep, hdfs):
    skep = start_on_hdfs(start_skep, hdfs.uri)
    skep.run("create external table t(n int) location '/data'", "insert into t values (-1)")
    with hdfs.open_for_writing("/data/small", 10), hdfs.open_for_writing("/data/large", 150_000):
        row_count = 1048576 // 10
        assert skep.run("select count(*), sum(n) from t") == [(row_count + 1, sum(range(row_count)) - 1)]
    assert skep.query_scalar("select count(*) from t") == 150_011
    assert hdfs.run_fs_shell("-ls", "-d", WAREHOUSE).startswith("drwxr-xr-x")


def test_a_query_keeps_its_snapshot_through_overwrite_rename_and_purge(start_skep, hdfs):
    skep = start_on_hdfs(start_skep, hdfs.uri)
    skep.run(
        "create table t(n int) clustered by (n) into 100 buckets",
        f"insert into t select n from {generate_numbers(50_000)}",
    )
    reader = skep.connect().cursor(arraysize=10)
    reader.execute("set skep.query.threads=1")
    reader.execute("select n from t")
    rows = reader.fetchmany(10)
    skep.run("alter table t rename to u", "insert overwrite table u values (-1)", "drop table u purge")
    reader.arraysize = 10_000
    assert sorted(rows + reader.fetchall()) == [(n,) for n in range(50_000)]


class RenameProxy(socketserver.BaseRequestHandler):
    """Forwards a connection to the NameNode, and calls `on_rename` for each rename request."""

    def handle(self):
        def forward_bytes(source, target):
            with contextlib.suppress(OSError):
                while chunk := source.recv(65536):
                    for _ in range(chunk.count(b"rename2")):
                        self.server.on_rename()
                    target.sendall(chunk)

        with socket.create_connection(("127.0.0.1", self.server.namenode)) as namenode:
            threading.Thread(target=forward_bytes, args=[namenode, self.request], daemon=True).start()
            forward_bytes(self.request, namenode)


@pytest.mark.parametrize("write", ["overwrite", "load", "rename", "drop partition"])
def test_a_kill_at_each_rename_is_rolled_back(start_skep, hdfs, write):
    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), RenameProxy)
    proxy.daemon_threads, proxy.namenode, proxy.on_rename = True, int(hdfs.uri.rsplit(":", 1)[1]), lambda: None
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    skep = start_on_hdfs(start_skep, f"hdfs://127.0.0.1:{proxy.server_address[1]}")
    skep.run(*SETUP_STATEMENTS)
    old = read_state(skep)
    for step in itertools.count():
        countdown = itertools.count(step, -1)
        proxy.on_rename = lambda countdown=countdown: next(countdown) or skep.kill()
        if try_statement(skep, WRITES[write]):
            break
        restart_server(skep)
        assert read_state(skep) == old, step
    assert step > 0 and read_state(skep) != old
    proxy.shutdown()
