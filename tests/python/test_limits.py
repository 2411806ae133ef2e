"""Limits, idle timeouts and shutdown."""

import socket

import pytest
import requests
from harness import ENDLESS_QUERY, run_statements, wait_until
from pyhive import exc
from thrift.transport.TTransport import TTransportException

pytestmark = pytest.mark.sqlite_only


def read_gauge(skep, name):
    lines = requests.get(f"{skep.http}/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"skep_{name} "))


def test_connections_and_sessions_are_limited(start_skep):
    skep = start_skep("--max-connections", "2")
    first, second = skep.connect(), skep.connect()
    with pytest.raises(TTransportException, match="limit of 2 connections"):
        skep.connect()
    assert requests.get(f"{skep.http}/health").status_code == 503
    first.close()
    wait_until(lambda: requests.get(f"{skep.http}/health").ok)
    assert run_statements(second, "select 1") == [(1,)]

    skep = start_skep("--max-sessions", "1")
    assert [requests.post(f"{skep.http}/api/v1/sessions").status_code for _ in range(2)] == [201, 503]


def test_idle_and_slow_clients_do_not_block_others(skep):
    silent = [socket.create_connection(("127.0.0.1", port)) for port in [skep.port, skep.http_port] * 50]
    silent[0].sendall(b"\x01\0\0")
    skep.run("create table t(n int)")
    (skep.warehouse / "t/rows").write_text("1\n" * 1_000_000)
    reader = skep.connect().cursor()
    reader.execute("select * from t")
    assert skep.run("insert overwrite table t values (2)", "select * from t") == [(2,)]
    assert reader.fetchone() == (1,)


def test_idle_operations_and_sessions_expire(start_skep):
    skep = start_skep("--idle-operation-timeout", "1", "--idle-session-timeout", "3")
    api = f"{skep.http}/api/v1"
    session = requests.post(f"{api}/sessions").json()["id"]
    requests.post(f"{api}/operations", json={"sql": "create temporary table t as select 1 n", "session": session})
    wait_until(lambda: read_gauge(skep, "open_operations") == 0)
    assert read_gauge(skep, "sessions") == 1 and list(skep.data.glob("run/*/session-*"))
    wait_until(lambda: read_gauge(skep, "sessions") == 0)
    assert not list(skep.data.glob("run/*/session-*"))


def test_sigterm_lets_a_running_insert_finish(start_skep):
    skep = start_skep("--allow-transform")
    release_file = skep.local_directory / "release"
    skep.run("create table t(s string)")
    cursor = skep.connect().cursor()
    script = f"sh -c 'until [ -e {release_file} ]; do sleep 0.05; done; cat'"
    cursor.execute(f'insert into t select transform(s) using "{script}" as s from (select "a" s) one', async_=True)
    skep.process.terminate()
    wait_until(lambda: requests.get(f"{skep.http}/health").status_code == 503)
    with pytest.raises(exc.OperationalError, match="shutting down"):
        skep.run("select 1")
    release_file.touch()
    assert skep.process.wait() == 0
    skep.start()
    assert skep.run("select * from t") == [("a",)]


def test_sigterm_cancels_statements_after_the_drain_timeout(start_skep):
    skep = start_skep("--drain-timeout", "1")
    cursor = skep.connect().cursor()
    cursor.execute(f"create table t as {ENDLESS_QUERY}", async_=True)
    skep.process.terminate()
    assert skep.process.wait() == 0 and not list(skep.data.glob("run/*/.skep-staging-*"))
    skep.start()
    assert skep.run("show tables") == []


def test_a_long_chain_of_common_table_expressions(skep):
    def build_chain(length):
        links = (f"c{index + 1} as (select a + 1 a from c{index} where a > 0)" for index in range(length))
        return f"with c0 as (select 1 a), {', '.join(links)} select a from c{length}"

    assert skep.query_scalar(build_chain(500)) == 501
    with pytest.raises(Exception, match="nest more than 2000 levels"):
        skep.query_scalar(build_chain(2001))
