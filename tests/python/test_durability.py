"""Atomicity of writes: a fault at any step leaves the warehouse in either its old state or its new state."""

import contextlib
import itertools
import mmap
import os
import random
import socket
import struct
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import run_skep, run_statements, wait_until
from pyhive import exc
from thrift.transport.TTransport import TTransportException

SETUP_STATEMENTS = [
    "use default",
    "drop database if exists d cascade",
    "create database d",
    "use d",
    "create table t(n int) partitioned by (p int)",
    "insert into t partition (p) values (1, 1), (2, 2)",
    "insert into t partition (p) values (3, 1)",
    "dfs -cp /user/hive/warehouse/d.db/t/p=2/000000_0 /user/hive/warehouse/d.db/incoming",
    "insert overwrite directory '/user/hive/warehouse/d.db/unsorted' select 5, 1",
]
WRITES = {
    "insert": "insert into d.t partition (p) values (7, 1), (8, 3)",
    "overwrite": "insert overwrite table d.t partition (p) select n + 10, p from d.t",
    "ctas": "create table d.u stored as orc as select * from d.t",
    "load": "load data inpath '/user/hive/warehouse/d.db/incoming' overwrite into table d.t partition (p=1)",
    "load as insert": "load data inpath '/user/hive/warehouse/d.db/unsorted' into table d.t",
    "concatenate": "alter table d.t concatenate",
    "archive": "alter table d.t archive partition (p=1)",
    "truncate": "truncate table d.t",
    "rename": "alter table d.t rename to d.u",
    "drop partition": "alter table d.t drop partition (p>0)",
    "purge": "drop table d.t purge",
    "drop": "drop table d.t",
}
FAULTS = {"kill": 1, "io error": 2, "disk full": 3}
STATEMENT_ERRORS = (exc.OperationalError, TTransportException, ConnectionError)


def read_state(skep):
    """Returns each table's rows and partitions, and every file of the warehouse."""
    tables = [name for (name,) in skep.run("show tables in d")]
    rows = {name: sorted(skep.run(f"select * from d.{name}")) for name in tables}
    partitions = skep.run("show partitions d.t") if "t" in tables else []
    return rows, partitions, sorted(str(path) for path in skep.warehouse.rglob("*") if path.is_file())


def record_states(skep, sql):
    skep.run(*SETUP_STATEMENTS)
    old = read_state(skep)
    skep.run(sql)
    new = read_state(skep)
    skep.run(*SETUP_STATEMENTS)
    assert old != new
    return old, new


def restart_server(skep, environment=None):
    skep.kill()
    skep.start(environment)


def list_staging_directories(skep):
    return list(skep.data.glob("run/*/.skep-staging-*"))


@pytest.fixture(scope="session")
def fault_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("faults.c"), "-ldl"], check=True)
    return library


class FaultInjector:
    def __init__(self, library, directory):
        (directory / "control").write_bytes(bytes(8))
        with (directory / "control").open("r+b") as file:
            self.control = mmap.mmap(file.fileno(), 8)
        self.environment = {"LD_PRELOAD": str(library), "FAULT_CONTROL": str(directory / "control")}

    def arm(self, fault, calls_before):
        self.control[4:] = struct.pack("i", calls_before)
        self.control[:4] = struct.pack("i", FAULTS[fault])

    def disarm(self):
        """Returns whether the fault was injected."""
        self.control[:4] = bytes(4)
        return struct.unpack("i", self.control[4:])[0] < 0


@pytest.fixture
def faults(fault_library, tmp_path):
    return FaultInjector(fault_library, tmp_path)


def try_statement(skep, sql):
    with contextlib.suppress(*STATEMENT_ERRORS):
        skep.run(sql)
        return True
    return False


@pytest.mark.parametrize("write", WRITES)
def test_a_fault_at_each_step(start_skep, faults, write):
    skep = start_skep("--hiveconf", "hive.archive.enabled=true", environment=faults.environment)
    old, new = record_states(skep, WRITES[write])
    for fault in FAULTS:
        for step in itertools.count():
            faults.arm(fault, step)
            acknowledged = try_statement(skep, WRITES[write])
            was_injected = faults.disarm()
            if fault == "kill" and was_injected:
                restart_server(skep, faults.environment)
            wait_until(lambda: not list_staging_directories(skep))
            actual = read_state(skep)
            allowed = [new] if acknowledged else [old, new] if fault == "kill" else [old]
            assert actual in allowed, (fault, step)
            if actual == new:
                skep.run(*SETUP_STATEMENTS)
            if not was_injected:
                assert acknowledged and step > 1
                break


def test_another_server_rolls_back_the_commit_of_a_killed_server(start_skep, faults):
    killed_server, surviving_server = start_skep(environment=faults.environment), start_skep()
    old, new = record_states(surviving_server, WRITES["overwrite"])
    for step in itertools.count():
        faults.arm("kill", step)
        if try_statement(killed_server, WRITES["overwrite"]):
            break
        killed_server.process.wait()
        faults.disarm()
        actual = read_state(surviving_server)
        assert actual in [old, new], step
        if actual == new:
            surviving_server.run(*SETUP_STATEMENTS)
        restart_server(killed_server, faults.environment)
    assert step > 5 and read_state(surviving_server) == new


@pytest.mark.sqlite_only
def test_the_order_of_syncs(start_skep, faults, tmp_path):
    trace = tmp_path / "trace"
    skep = start_skep(environment={**faults.environment, "FAULT_TRACE": str(trace)})
    skep.run(*SETUP_STATEMENTS)
    trace.write_text("")
    skep.run(WRITES["overwrite"])
    calls = [line.split("\t") for line in trace.read_text().splitlines()]
    intent, *_, commit = (index for index, call in enumerate(calls) if call[1].endswith("metastore.db-wal"))
    renames = [(index, call[1], call[2]) for index, call in enumerate(calls) if call[0] == "rename"]
    assert len(renames) == 5
    for index, source, target in renames:
        assert intent < index < commit
        assert ".skep-staging-" not in source or ["sync", source] in calls[:intent]
        assert ["sync", os.path.dirname(source)] in calls[index:commit]
        assert ["sync", os.path.dirname(target)] in calls[index:commit]


class DisconnectingProxy:
    """Forwards connections to Postgres, and closes the one that carries packet number `countdown`."""

    def __init__(self, port):
        self.countdown = -1
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        while True:
            sockets = [self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
            for source, target in [sockets, sockets[::-1]]:
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.relay, args=[source, target], daemon=True).start()

    def relay(self, source, target):
        with contextlib.suppress(OSError):
            while packet := source.recv(1 << 16):
                self.countdown -= 1
                if self.countdown == -1:
                    break
                target.sendall(packet)
        for peer in [source, target]:
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("write", WRITES)
def test_a_lost_postgres_connection_at_each_step(start_skep, postgres, write):
    proxy = DisconnectingProxy(postgres.port)
    url = postgres.new_database().replace(f":{postgres.port}/", f":{proxy.port}/")
    skep = start_skep("--hiveconf", "hive.archive.enabled=true", metastore=url)
    old, new = record_states(skep, WRITES[write])
    for step in itertools.count():
        proxy.countdown = step
        acknowledged = try_statement(skep, WRITES[write])
        was_injected, proxy.countdown = proxy.countdown < 0, -1
        wait_until(lambda: not list_staging_directories(skep))
        assert read_state(skep) == (new if acknowledged else old), step
        if not was_injected:
            break
        if acknowledged:
            skep.run(*SETUP_STATEMENTS)
    assert acknowledged and step > 5


@pytest.mark.sqlite_only
def test_the_server_survives_a_postgres_restart(start_skep, postgres):
    skep = start_skep(metastore=postgres.new_database())
    skep.run("create table t(n int)", "insert into t values (1)")
    postgres.stop()
    postgres.start()
    assert skep.run("insert into t values (2)", "select sum(n) from t") == [(3,)]


@pytest.mark.sqlite_only
def test_omitting_the_metastore_option_does_not_create_an_empty_metastore(postgres, tmp_path):
    assert run_skep("--data-dir", tmp_path, "--metastore", postgres.new_database(), "-e", "select 1").returncode == 0
    assert "--metastore" in run_skep("--data-dir", tmp_path, "-e", "show tables").stderr


def test_random_kills(skep):
    """Each round moves every partition to the next version. SKEP_KILLS sets how many kills there are."""
    rng, acknowledged = random.Random(1), 0
    skep.run("create table t(version int) partitioned by (p int)")
    skep.run("insert into t partition (p) values (0, 1), (0, 2), (0, 3), (0, 4), (0, 5)")
    for _ in range(int(os.environ.get("SKEP_KILLS", "20"))):
        connection = skep.connect()
        threading.Timer(rng.uniform(0, 0.15), skep.process.kill).start()
        with contextlib.suppress(TTransportException, ConnectionError):
            while True:
                run_statements(connection, "insert overwrite table t partition (p) select version + 1, p from t")
                acknowledged += 1
        restart_server(skep)
        [(version, count)] = skep.run("select version, count(*) from t group by version")
        assert count == 5 and version in (acknowledged, acknowledged + 1) and not list_staging_directories(skep)
        acknowledged = version


@pytest.mark.parametrize(
    "write",
    [
        *("overwrite", "load", "truncate", "drop partition", "drop"),
        *("drop database d cascade", "dfs -rm -r /user/hive/warehouse/d.db"),
    ],
)
def test_restoring_from_the_trash(skep, write):
    skep.run(*SETUP_STATEMENTS)
    old = read_state(skep)
    skep.run("use default", WRITES.get(write, write))
    assert write.startswith("drop database") or read_state(skep) != old
    entry = run_skep("trash", "list", *skep.options).stdout.splitlines()[-1].split()[0]
    assert run_skep("trash", "restore", entry, *skep.options).stderr == ""
    assert read_state(skep)[:2] == old[:2]
    assert "has no entry" in run_skep("trash", "restore", entry, *skep.options).stderr


@pytest.mark.sqlite_only
def test_the_trash_expires_and_purge_skips_it(tmp_path):
    def count_trash_entries_after(sql, *options):
        assert run_skep("--data-dir", tmp_path, *options, "-e", f"create table t as select 1 n; {sql}").returncode == 0
        return len(list((tmp_path / "trash").iterdir()))

    assert count_trash_entries_after("drop table t purge") == 0
    assert count_trash_entries_after("drop table t") == 1
    assert count_trash_entries_after("drop table t", "--hiveconf", "fs.trash.interval=0") == 0


@pytest.mark.sqlite_only
def test_protected_directories_are_not_overwritten(start_skep, tmp_path):
    home = tmp_path / "local/home"
    home.mkdir(parents=True)
    skep = start_skep("--allow-local", tmp_path, environment={"HOME": str(home)})
    skep.run("create table t as select 1 n")
    for location in [
        "/",
        "/user/hive",
        "/user/hive/warehouse",
        f"file://{home}",
        f"file://{tmp_path}",
        f"file://{skep.data}",
    ]:
        with pytest.raises(exc.OperationalError, match="Refusing|belongs to the server"):
            skep.run(f"insert overwrite directory '{location}' select 2")
    assert skep.query_scalar("select n from t") == 1


@pytest.mark.sqlite_only
def test_a_table_on_another_file_system(start_skep):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        skep = start_skep("--allow-local", directory)
        skep.run(f"create table t(n int) location 'file://{directory}/t'", "insert into t values (1)")
        skep.run("insert overwrite table t values (2)", "create table u as select 3 n")
        skep.run("load data inpath '/user/hive/warehouse/u' into table t")
        assert skep.run("select n from t order by n") == [(2,), (3,)] and skep.run("select * from u") == []
        skep.run("drop table t")
        entry = run_skep("trash", "list", *skep.options).stdout.splitlines()[-1].split()[0]
        run_skep("trash", "restore", entry, *skep.options)
        assert skep.query_scalar("select sum(n) from t") == 5
        skep.run("drop table t")
        skep.kill()
        run_skep(*skep.options, "--hiveconf", "fs.trash.interval=0", "-e", "select 1")
        assert os.listdir(directory) == []


@pytest.mark.sqlite_only
def test_a_table_on_the_same_directory_never_lists_a_partial_commit(start_skep, faults):
    killed_server, surviving_server = start_skep(environment=faults.environment), start_skep()
    surviving_server.run(
        *SETUP_STATEMENTS, "create external table default.flat(n int) location '/user/hive/warehouse/d.db/t'"
    )
    for step in itertools.count():
        faults.arm("kill", step)
        if try_statement(killed_server, WRITES["overwrite"]):
            break
        killed_server.process.wait()
        faults.disarm()
        values = sorted(n for (n,) in surviving_server.run("select n from default.flat"))
        assert [n - values[0] for n in values] == [0, 1, 2], step
        restart_server(killed_server, faults.environment)
    assert step > 5


@pytest.mark.sqlite_only
def test_an_overwrite_loses_no_insert_through_another_table_on_its_directory(skep):
    skep.run(*(f"create external table {name}(n int) location '/common'" for name in "ab"))
    with ThreadPoolExecutor(2) as pool:
        inserts = pool.submit(run_statements, skep.connect(), *(f"insert into b values ({n})" for n in range(40)))
        while not inserts.done():
            skep.run("insert overwrite table a select * from a")
        inserts.result()
    assert skep.run("select n from a order by n") == [(n,) for n in range(40)]


def test_writers_and_readers_race_on_two_servers(start_skep):
    """Rows are only ever added in pairs, so a reader must see each pair once or not at all, and never fewer."""
    servers, written, deadline = [start_skep(), start_skep()], [], time.monotonic() + 6
    servers[0].run("create table t(id int) partitioned by (p int) stored as orc")
    ids = itertools.count()

    def append(connection):
        run_statements(connection, f"insert into t partition (p) values ({(n := next(ids))}, 1), ({n}, 2)")
        written.append(n)

    def rewrite(connection):
        run_statements(
            connection, "insert overwrite table t partition (p) select * from t", "alter table t concatenate"
        )

    def rename(connection):
        run_statements(connection, "alter table t rename to away", "alter table away rename to t")
        time.sleep(0.2)

    def read(connection):
        committed_ids = set(written)
        counts = dict(run_statements(connection, "select id, count(*) from t group by id"))
        assert set(counts.values()) <= {2} and committed_ids <= counts.keys()

    def repeat_until_deadline(action, server):
        connection = server.connect()
        while time.monotonic() < deadline:
            try:
                action(connection)
            except exc.OperationalError as error:
                assert "Table not found" in str(error)

    with ThreadPoolExecutor(8) as pool:
        jobs = [*itertools.product([append, rewrite, read], servers), (rename, servers[0])]
        for future in [pool.submit(repeat_until_deadline, *job) for job in jobs]:
            future.result()
    assert sorted(servers[1].run("select id from t")) == sorted([(n,) for n in written] * 2) and written
