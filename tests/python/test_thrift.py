"""The Python clients, unmodified, and the protocol's edge cases."""

import datetime
import socket
import struct
from decimal import Decimal

import impala.dbapi
import pandas
import pytest
import requests
import sqlalchemy
from harness import ENDLESS_QUERY, generate_numbers, run_statements, wait_until
from pyhive import exc, hive
from TCLIService import ttypes
from thrift.transport.TTransport import TTransportException

pytestmark = pytest.mark.sqlite_only

ALL_TYPES_QUERY = """select true, 1Y, 2S, 3, 4L, cast(1.1 as float), 2.5D, cast(1.5 as decimal(6,3)), '北京',
    cast('a' as char(3)), cast('ab' as binary), date '2024-02-29', timestamp '2024-02-29 01:02:03.5',
    array(1, null), map('k', 'v'), named_struct('f', 1), null, cast(null as int), interval '1' day"""


def connect_impyla(skep, transport):
    if transport == "http":
        options = {"use_http_transport": True, "http_path": "cliservice", "auth_mechanism": "PLAIN"}
        return impala.dbapi.connect("127.0.0.1", skep.http_port, user="u", password="p", **options)
    return impala.dbapi.connect("127.0.0.1", skep.port, auth_mechanism=transport, user="u", password="p")


@pytest.mark.parametrize("transport", ["sasl", "nosasl", "http"])
def test_pyhive_reads_every_type(skep, transport):
    if transport == "http":
        connection = hive.connect("127.0.0.1", skep.http_port, scheme="http", username="u", password="p", auth="BASIC")
    else:
        connection = skep.connect(auth="NOSASL" if transport == "nosasl" else "NONE", username="u")
    timestamp = datetime.datetime(2024, 2, 29, 1, 2, 3, 500000)
    assert run_statements(connection, ALL_TYPES_QUERY) == [
        (True, 1, 2, 3, 4, 1.1, 2.5, Decimal("1.5"), "北京", "a  ", b"ab", "2024-02-29", timestamp)
        + ("[1,null]", '{"k":"v"}', '{"f":1}', None, None, "1 00:00:00.000000000")
    ]
    assert run_statements(connection, "select current_user()") == [("u",)]


@pytest.mark.parametrize("transport", ["NOSASL", "PLAIN", "http"])
def test_impyla(skep, transport):
    cursor = connect_impyla(skep, transport).cursor()
    cursor.execute("create table t(n int, d decimal(5,2))")
    cursor.execute(f"insert into t select if(n % 3 = 0, null, n), 1.5 from {generate_numbers(25_000)}")
    cursor.execute("select n, d from t order by n")
    assert [column[:2] + column[4:6] for column in cursor.description] == [
        ("n", "INT", None, None),
        ("d", "DECIMAL", 5, 2),
    ]
    assert [n for n, _ in cursor.fetchall()] == [None] * 8334 + [n for n in range(25_000) if n % 3]
    cursor.execute(ALL_TYPES_QUERY)
    assert cursor.fetchall()[0][11] == datetime.date(2024, 2, 29)
    assert cursor.table_exists("t") and not cursor.table_exists("u") and cursor.database_exists("default")
    assert cursor.get_table_schema("t") == [("n", "INT"), ("d", "DECIMAL(5,2)")]


def test_sqlalchemy_reflection_and_pandas(skep):
    skep.run("create table visits(city string, n bigint) partitioned by (day string)", "create view v as select 1 x")
    engine = sqlalchemy.create_engine(f"hive://127.0.0.1:{skep.port}/default")
    inspector = sqlalchemy.inspect(engine)
    assert inspector.get_schema_names() == ["default"] and inspector.get_table_names() == ["v", "visits"]
    assert [column["name"] for column in inspector.get_columns("visits")] == ["city", "n", "day"]
    assert inspector.get_indexes("visits")[0]["column_names"] == ["day"]
    frame = pandas.DataFrame({"name": ["it's", "a\\b", "北京"], "score": [1.5, None, 3.0]})
    frame.to_sql("scores", engine, index=False, method="multi")
    assert pandas.read_sql("select * from scores", engine).equals(frame)


def test_errors_carry_hives_codes(skep):
    skep.run("create table t(n int)")
    for sql, code, state, expected_text in [
        ("select * from No.Where", 10001, "42S02", "Table not found"),
        ("describe Nowhere", 10001, "42S02", "Table not found Nowhere"),
        ("create table t(n int)", 10073, "42S02", "Table already exists: default.t"),
        ("use nowhere", 10072, "42000", "Database does not exist: nowhere"),
        ("selec 1", 40000, "42000", "ParseException line 1:0"),
    ]:
        with pytest.raises(exc.OperationalError) as caught:
            skep.run(sql)
        status = caught.value.args[0].status
        assert (status.errorCode, status.sqlState) == (code, state) and expected_text in status.errorMessage


def test_sessions_are_isolated(skep):
    first, second = skep.connect(configuration={"set:hivevar:x": "1", "a.b": "c"}), skep.connect()
    assert run_statements(
        first, "create temporary table t(n int)", "insert into t values (${x})", "select * from t"
    ) == [(1,)]
    assert run_statements(first, "set a.b") == [("a.b=c",)] and run_statements(second, "set a.b") == [
        ("a.b is undefined",)
    ]
    assert run_statements(second, "show tables") == []
    first.close()
    assert not list(skep.data.glob("run/*/session-*"))


def test_cancel_and_timeout(skep):
    cursor = skep.connect().cursor()
    cursor.execute(ENDLESS_QUERY, async_=True)
    assert cursor.poll().operationState == ttypes.TOperationState.RUNNING_STATE
    cursor.cancel()
    assert cursor.poll().operationState == ttypes.TOperationState.CANCELED_STATE
    with pytest.raises(exc.OperationalError, match="timed out"):
        skep.run("set hive.query.timeout.seconds=1", ENDLESS_QUERY)
    assert skep.query_scalar("select 1") == 1


def test_a_dropped_connection_stops_its_insert_and_changes_nothing(skep):
    skep.run("create table t(n bigint)", "insert into t values (1)")
    connection = skep.connect(auth="NOSASL")
    connection.cursor().execute(f"insert overwrite table t {ENDLESS_QUERY}", async_=True)
    connection._transport.close()
    wait_until(lambda: 'statements_total{state="cancelled"} 1' in requests.get(f"{skep.http}/metrics").text)
    assert skep.run("select * from t") == [(1,)]
    wait_until(lambda: not list(skep.data.glob("run/*/.skep-staging-*")))


def test_fetching(skep):
    cursor = skep.connect().cursor()
    cursor.execute(f"select n from {generate_numbers(5)} order by n")
    client, handle = cursor._connection.client, cursor._operationHandle

    def fetch_results(orientation, rows):
        return client.FetchResults(ttypes.TFetchResultsReq(handle, orientation, rows))

    next_, prior, first = 0, 1, 4
    pages = [
        fetch_results(*request).results for request in [(next_, 3), (next_, 3), (next_, 3), (next_, 3), (first, -1)]
    ]
    assert [page.columns[0].i32Val.values for page in pages] == [[0, 1, 2], [3, 4], [], [], [0, 1, 2, 3, 4]]
    assert [page.startRowOffset for page in pages] == [0, 3, 5, 5, 0]
    assert fetch_results(prior, 1).status.sqlState == "HY106"
    handle.operationId.secret = bytes(16)
    assert "Invalid OperationHandle" in fetch_results(next_, 1).status.errorMessage


def test_a_failure_during_fetch_is_not_reported_as_end_of_result(skep):
    cursor = skep.connect().cursor()
    with pytest.raises(exc.OperationalError, match="ASSERT_TRUE"):
        cursor.execute(f"select assert_true(n < 90000) from {generate_numbers(100_000)}")
        cursor.fetchall()


def test_the_wrong_port_is_explained(skep):
    with pytest.raises(TTransportException, match=f"binary Thrift is on port {skep.port}"):
        hive.connect("127.0.0.1", skep.http_port)
    with pytest.raises(Exception, match=f"binary Thrift is on port {skep.port}"):
        hive.connect("127.0.0.1", skep.http_port, auth="NOSASL")
    assert f"HTTP on port {skep.http_port}" in requests.get(f"http://127.0.0.1:{skep.port}/").text


@pytest.mark.parametrize(
    ("message", "expected_text"),
    [
        (b"\x01\0\0\0\x06GSSAPI", b"Unsupported mechanism type GSSAPI"),
        (b"\x01\x7f\xff\xff\xff", b"Malformed SASL"),
        (b"\x80\x01\0\x01\0\0\0\x01m\0\0\0\0\x0b\0\x01" + struct.pack(">i", 1 << 30), b"larger than the limit"),
        (b"\x80\x01\0\x01\0\0\0\x01m\0\0\0\0" + b"\x0c\0\x01" * 1000, b"nested more than 64 levels"),
        (b"\x80\x01\0\x01\0\0\0\x0bOpenSession\0\0\0\0\0", b"has no argument"),
        (b"\x80\x01\0\x01\0\0\0\x0bOpenSession\0\0\0\0\x0c\0\x01\0\0", b"missing required field"),
        (b"\x80\x01\0\x01\0\0\0\x0bOpenSession\0\0\0\0\x0c\0\x01\x0b\0\x02\0\0\0\x01\xff\0\0", b"invalid utf-8"),
    ],
    ids=["kerberos", "sasl length", "length", "depth", "no argument", "required field", "encoding"],
)
def test_bad_messages_are_rejected_with_an_error_message(skep, message, expected_text):
    with socket.create_connection(("127.0.0.1", skep.port)) as connection:
        connection.sendall(message)
        assert expected_text in connection.recv(1000)
    assert skep.query_scalar("select 1") == 1
