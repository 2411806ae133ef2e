"""REST, read by independent parsers of each of its formats."""

import csv
import datetime
import gzip
import io
import json
import socket
from decimal import Decimal

import openapi_spec_validator
import pyarrow.ipc
import pytest
import requests
from harness import ENDLESS_QUERY, generate_numbers, wait_until
from prometheus_client.openmetrics.parser import text_string_to_metric_families

pytestmark = pytest.mark.sqlite_only

ARROW = "application/vnd.apache.arrow.stream"
DIGITS = "12345678901234567890123456789.012345671"
VALUES = f"""select 9007199254740993 big, {DIGITS}BD exact, double('NaN') nan, 'a",\\n\\001北' text, '' empty,
    cast(null as string) missing, binary('ab') bytes, timestamp '9999-12-31 01:02:03.000004' moment,
    map(1, array(date '2024-02-29', null)) nested, named_struct('ok', true) pair"""


def post_query(skep, sql, accept="*/*", **request):
    return requests.post(f"{skep.http}/api/v1/query", json={"sql": sql, **request}, headers={"Accept": accept})


def test_json_and_ndjson(skep):
    row = [9007199254740993, DIGITS, "NaN", 'a",\n\x01北', "", None, "YWI=", "9999-12-31 01:02:03.000004"]
    row += [{"1": ["2024-02-29", None]}, {"ok": True}]
    result = post_query(skep, VALUES).json()
    assert result["rows"] == [row] and result["columns"][1] == {"name": "exact", "type": "decimal(38,9)"}
    names = [column["name"] for column in result["columns"]]
    assert post_query(skep, VALUES, "application/x-ndjson").json() == dict(zip(names, row, strict=True))
    assert post_query(skep, f"select n from {generate_numbers(20_000)} order by n").json()["rows"] == [
        [n] for n in range(20_000)
    ]
    assert post_query(skep, "create table t(n int)").json() == {"columns": [], "rows": []}
    assert post_query(skep, "insert into t values (1), (2)").json()["modified_rows"] == 2


def test_warnings_name_the_column_the_file_and_a_value(skep):
    skep.run("create table t(n int)")
    upload = requests.post(f"{skep.http}/api/v1/databases/default/tables/t/data?name=numbers", data="1\nn/a\n").json()
    result = post_query(skep, "select n from t").json()
    assert result["rows"] == [[1], [None]]
    for [warning] in (upload["warnings"], result["warnings"]):
        assert "column n (int)" in warning and "'n/a'" in warning and warning.endswith("/numbers")


def test_csv(skep):
    text = post_query(skep, VALUES, "text/csv").text
    [row] = csv.DictReader(io.StringIO(text, newline=""))
    assert (row["exact"], row["text"], json.loads(row["nested"])) == (
        DIGITS,
        'a",\n\x01北',
        {"1": ["2024-02-29", None]},
    )
    assert ',"",,ab,' in text


def test_arrow(skep):
    [row] = pyarrow.ipc.open_stream(post_query(skep, VALUES, ARROW).content).read_all().to_pylist()
    assert (row["exact"], row["text"], row["bytes"]) == (Decimal(DIGITS), 'a",\n\x01北', b"ab")
    assert row["moment"] == datetime.datetime(9999, 12, 31, 1, 2, 3, 4)
    assert row["nested"] == [(1, [datetime.date(2024, 2, 29), None])] and row["pair"] == {"ok": True}


@pytest.mark.parametrize(
    ("accept", "read"),
    [
        ("application/json", json.loads),
        ("application/x-ndjson", lambda body: [json.loads(line) for line in body.splitlines()]),
        ("text/csv", lambda body: list(csv.reader(io.StringIO(body.decode()), strict=True))),
        (ARROW, lambda body: pyarrow.ipc.open_stream(body).read_all()),
    ],
    ids=["json", "ndjson", "csv", "arrow"],
)
def test_a_late_failure_never_parses_as_a_complete_result(skep, accept, read):
    skep.run("create table t(n int)")
    (skep.warehouse / "t/rows").write_text("1\n" * 500_000 + "2\n")
    request = {"sql": "select n, assert_true(n = 1) from t", "settings": {"skep.query.threads": 1}}
    response = requests.post(f"{skep.http}/api/v1/query", json=request, headers={"Accept": accept}, stream=True)
    chunks = []
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        chunks.extend(response.iter_content(None))
    assert response.status_code == 200 and b"ASSERT_TRUE" in chunks[-1]
    with pytest.raises((ValueError, csv.Error, OSError)):
        read(b"".join(chunks))


def test_parameters_are_bound_as_values(skep):
    text = "' or 1=1 -- \\ ${system:user.name} ? ;\n"
    assert post_query(skep, "select ?, 1-?, '?', ?", parameters=[text, -1, None]).json()["rows"] == [
        [text, 2, "?", None]
    ]
    assert post_query(skep, "select array_contains(:all, :one)", parameters={"all": [1, 2], "one": 2}).json()[
        "rows"
    ] == [[True]]


def test_errors(skep):
    missing = post_query(skep, "select * from nowhere")
    assert missing.status_code == 404 and missing.json()["error"]["code"] == 10001
    assert missing.json()["error"]["sql_state"] == "42S02"
    api = f"{skep.http}/api/v1"
    for response, status in [
        (post_query(skep, "selec"), 400),
        (post_query(skep, "select 1", database="nowhere"), 404),
        (post_query(skep, "select 1", session="nothing"), 404),
        (post_query(skep, "select 1", misspelt=1), 400),
        (post_query(skep, "select 1", accept="image/png"), 406),
        (post_query(skep, "select assert_true(false)"), 422),
        (post_query(skep, ENDLESS_QUERY, timeout_seconds=1), 409),
        (requests.post(f"{api}/query", data="{"), 400),
        (requests.get(f"{api}/query"), 405),
        (requests.get(f"{api}/operations/x/rows?limit=many"), 400),
        (requests.get(f"{api}/nothing"), 404),
    ]:
        assert response.status_code == status and response.json()["error"]["message"], response.text
    wait_until(lambda: "\nskep_sessions 0\n" in requests.get(f"{skep.http}/metrics").text)


def test_sessions(skep):
    sessions = f"{skep.http}/api/v1/sessions"
    session = requests.post(sessions, json={"settings": {"hivevar:n": 7, "db.password": "hush"}}).json()["id"]
    for sql in ["set a=b", "create temporary table t as select ${n} n"]:
        post_query(skep, sql, session=session).raise_for_status()
    assert post_query(skep, "select * from t", session=session).json()["rows"] == [[7]]
    assert [info["settings"] for info in requests.get(sessions).json()] == [{"a": "b"}]
    assert requests.delete(f"{sessions}/{session}").status_code == 204
    assert post_query(skep, "select 1", session=session).status_code == 404


def test_operations(skep):
    def start_operation(sql):
        started = requests.post(f"{skep.http}/api/v1/operations", json={"sql": sql})
        assert started.status_code == 202
        return f"{skep.http}/api/v1/operations/{started.json()['id']}"

    operation = start_operation(f"select n from {generate_numbers(5)} order by n")
    assert requests.get(operation, {"wait_millis": 30_000}).json()["state"] == "finished"
    pages = [requests.get(f"{operation}/rows", {"limit": 3, "offset": offset}) for offset in [0, 3, 5, 3, 0]]
    assert [page.json().get("rows") for page in pages] == [[[0], [1], [2]], [[3], [4]], [], None, [[0], [1], [2]]]
    requests.delete(operation)
    assert requests.get(f"{operation}/rows").status_code == 404

    operation = start_operation(ENDLESS_QUERY)
    assert requests.get(operation, {"wait_millis": 200}).json()["state"] == "running"
    requests.post(f"{operation}/cancel")
    assert requests.get(operation, {"wait_millis": 30_000}).json()["state"] == "cancelled"


def test_a_disconnect_cancels_the_query(skep):
    with pytest.raises(requests.Timeout):
        requests.post(f"{skep.http}/api/v1/query", json={"sql": ENDLESS_QUERY}, timeout=0.5)
    wait_until(lambda: "\nskep_open_operations 0\n" in requests.get(f"{skep.http}/metrics").text)


def test_upload_and_catalog(skep):
    skep.run("create table t(n int, s string) partitioned by (p string) row format delimited fields terminated by ','")
    table = f"{skep.http}/api/v1/databases/default/tables/t"

    def upload(body, **options):
        return requests.post(f"{table}/data", body, params=options)

    assert upload(iter([b"1,a\n", b"2,b\n"]), partition="p=x%2Fy").json() == {"bytes": 8}
    upload(b"9,z\n", partition="p=z").raise_for_status()
    upload(gzip.compress(b"3,c\n"), partition="p=z", name="rows.gz", overwrite="true").raise_for_status()
    upload(b"4,d,w\n").raise_for_status()
    assert upload(b"5,e\n", partition="p=z", name="../escape").status_code == 400
    assert "FIELDS TERMINATED BY" in upload(b"5\te\n" * 10, partition="p=z").text
    with socket.create_connection(("127.0.0.1", skep.http_port)) as truncated_upload:
        path = table.removeprefix(skep.http)
        truncated_upload.sendall(f"POST {path}/data?partition=p=z HTTP/1.1\r\nHost: localhost\r\n".encode())
        truncated_upload.sendall(b"Content-Length: 99\r\n\r\n6,f\n")
    assert skep.run("select * from t order by n") == [(1, "a", "x/y"), (2, "b", "x/y"), (3, "c", "z"), (4, "d", "w")]
    wait_until(lambda: not list(skep.data.glob("run/*/session-*")))

    assert requests.get(f"{table}/partitions").json() == ["p=w", "p=x%2Fy", "p=z"]
    assert requests.get(table).json()["partition_keys"] == [{"name": "p", "type": "string", "comment": None}]
    assert requests.get(table.removesuffix("/t")).json() == [{"name": "t", "kind": "MANAGED_TABLE"}]


def test_the_openapi_document_is_valid_and_matches_the_routes(skep):
    document = requests.get(f"{skep.http}/api/v1/openapi.json").json()
    openapi_spec_validator.validate(document)
    for path, methods in document["paths"].items():
        for method in methods:
            response = requests.request(method, skep.http + path)
            assert response.status_code != 405 and "No such path" not in response.text, (method, path)


def test_metrics_parse_as_openmetrics(skep):
    post_query(skep, "select 1")
    post_query(skep, "selec")
    response = requests.get(f"{skep.http}/metrics")
    assert response.headers["Content-Type"].startswith("application/openmetrics-text")
    families = text_string_to_metric_families(response.text)
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    states = ["finished", "failed", "cancelled", "timed_out"]
    assert [values["skep_statements_total", state] for state in states] == [1, 1, 0, 0]
    assert values[("skep_statement_seconds_count",)] == values["skep_statement_seconds_bucket", "+Inf"] == 2
    assert values[("skep_failed_logins_total",)] == 0 and values[("skep_memory_limit_bytes",)] > 0
