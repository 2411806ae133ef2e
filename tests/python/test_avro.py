"""Avro schema resolution, time zones and calendars, on files that fastavro writes and reads."""

import json
from datetime import UTC, date, datetime
from pathlib import Path

import fastavro
import pytest
import requests
from harness import Skep

pytestmark = pytest.mark.sqlite_only


def create_record(name, **fields):
    """A field is a type, or a tuple of its type and further attributes."""
    fields = {key: value if isinstance(value, tuple) else (value, {}) for key, value in fields.items()}
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": schema, **attributes} for key, (schema, attributes) in fields.items()],
    }


def create_enum(name, *symbols, **attributes):
    return {"type": "enum", "name": name, "symbols": list(symbols), **attributes}


def create_table(skep: Skep, name, reader_schema, writer_schema, records, metadata=None) -> Path:
    directory = skep.local_directory / name
    directory.mkdir()
    with (directory / "data").open("wb") as file:
        fastavro.writer(file, writer_schema, records, metadata=metadata)
    schema_file = skep.local_directory / f"{name}.avsc"
    schema_file.write_text(reader_schema if isinstance(reader_schema, str) else json.dumps(reader_schema))
    skep.run(
        f"create external table {name} stored as avro location 'file:{directory}'"
        f" tblproperties ('avro.schema.url'='file:{schema_file}')"
    )
    return directory / "data"


def query_json(skep: Skep, sql):
    return requests.post(f"{skep.http}/api/v1/query", json={"sql": sql}).json()


def test_resolution_agrees_with_fastavro(skep):
    old_address = create_record("geo.Address", town="string", kind=create_enum("Kind", "HOME", "WORK", "BOAT"))
    writer = create_record(
        "shop.Order",
        kind=create_enum("Kind", "NEW", "SENT"),
        address=["null", old_address],
        address_kind="geo.Kind",
        previous_kind="Kind",
        count=["null", "int", "long"],
        weights={"type": "map", "values": "int"},
        note="bytes",
    )
    point = create_record("Point", x="double", y=("double", {"default": 2.5}))
    new_address = create_record(
        "geo.Address",
        city=("string", {"aliases": ["town"]}),
        kind=create_enum("Kind", "OTHER", "WORK", "HOME", default="OTHER"),
        tags=({"type": "array", "items": "string"}, {"default": ["a", "b"]}),
        point=(point, {"default": {"x": 1.0, "y": 2.5}}),
    )
    reader = create_record(
        "shop.Order",
        address=["null", new_address],
        kind=create_enum("Kind", "SENT", "NEW"),
        previous_kind="Kind",
        address_kind="geo.Kind",
        count=["long", "null"],
        weights={"type": "map", "values": "double"},
        note="string",
    )
    common = {"kind": "SENT", "previous_kind": "NEW", "weights": {"w": 3}, "note": "é".encode()}
    records = [
        {**common, "address": {"town": "Oslo", "kind": "BOAT"}, "address_kind": "WORK", "count": ("int", 1)},
        {**common, "address": None, "address_kind": "BOAT", "count": ("long", 2**40)},
        {**common, "address": {"town": "Bern", "kind": "HOME"}, "address_kind": "HOME", "count": None},
    ]
    commented = '// https://example.com\n/* "orders" */' + json.dumps({"doc": "a // b /* c", **reader})
    with create_table(skep, "t", commented, writer, records).open("rb") as file:
        expected = [[row[field["name"]] for field in reader["fields"]] for row in fastavro.reader(file, reader)]
    assert query_json(skep, "select * from t")["rows"] == expected
    assert skep.run("select address.point.x from t") == [(1.0,), (None,), (1.0,)]


def test_union_branches_match_by_type_and_name(skep):
    created, deleted = create_record("Created", id="int"), create_record("Deleted", id="int")
    writer = create_record("r", event=["int", deleted, "string", created], plain="int")
    reader = create_record("r", event=["null", created, "string", deleted, "double"], plain=["string", "long"])
    events = [7, ("Deleted", {"id": 1}), "x", ("Created", {"id": 2})]
    create_table(skep, "t", reader, writer, [{"event": event, "plain": 5} for event in events])
    expected = ["{3:7.0}", '{2:{"id":1}}', '{1:"x"}', '{0:{"id":2}}']
    assert skep.run("select * from t") == [(event, "{1:5}") for event in expected]


def test_logical_types_of_the_reader_apply_to_defaults_and_plain_values(skep):
    reader = create_record(
        "r",
        seen={"type": "long", "logicalType": "timestamp-micros"},
        day=({"type": "int", "logicalType": "date"}, {"default": 365}),
        price=({"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}, {"default": "\u00ff\u0085"}),
        code=({"type": "fixed", "name": "Code", "size": 2}, {"default": "\u00e9A"}),
    )
    create_table(skep, "t", reader, create_record("r", seen="long"), [{"seen": 1_500_000}])
    rows = query_json(skep, "select seen, day, price, hex(code) from t")["rows"]
    assert rows == [["1970-01-01 00:00:01.5", "1971-01-01", "-12.3", "E941"]]


def test_unresolvable_files_are_errors(skep):
    writer, reader = (create_record("r", color=create_enum("Color", *symbols)) for symbols in ["AB", "A"])
    file = create_table(skep, "t", reader, writer, [{"color": "B"}])
    assert "field color: the table's enum has no symbol B" in query_json(skep, "select * from t")["error"]["message"]
    skep.run("create table other(id int) stored as avro")
    error = query_json(skep, f"load data local inpath '{file}' into table other")["error"]
    assert "none of its columns (color)" in error["message"]


def test_timestamps_are_instants_in_the_session_zone(skep):
    directory = skep.local_directory / "t"
    # The clocks of New York skipped 02:30 on that day.
    times = ["2024-01-15 10:00:00", "2024-03-10 02:30:00", "2024-03-10 03:30:00", "2024-11-03 01:30:00"]
    skep.run(
        "set hive.local.time.zone=America/New_York",
        f"create external table t(seen timestamp) stored as avro location 'file:{directory}'",
        "insert into t values " + ", ".join(f"('{time}')" for time in times),
    )
    with next(directory.glob("0*")).open("rb") as file:
        reader = fastavro.reader(file)
        instants = [(1, 15, 15, 0), (3, 10, 7, 30), (3, 10, 7, 30), (11, 3, 5, 30)]
        assert [row["seen"] for row in reader] == [datetime(2024, *fields, tzinfo=UTC) for fields in instants]
        assert reader.metadata["writer.time.zone"] == "America/New_York"
    rows = skep.run("set hive.local.time.zone=Asia/Tokyo", "select string(seen) from t")
    assert rows == [(time,) for time in times]


def test_calendar_follows_the_file_metadata(skep):
    schema = create_record(
        "r", day={"type": "int", "logicalType": "date"}, seen={"type": "long", "logicalType": "timestamp-millis"}
    )
    # The Julian 1000-01-01 is the Gregorian 1000-01-06.
    record = {"day": date(1000, 1, 6), "seen": datetime(1000, 1, 6, 12, tzinfo=UTC)}
    spark = "org.apache.spark."
    cases = [
        ({}, "1000-01-06"),
        ({"writer.proleptic": "true"}, "1000-01-06"),
        ({"writer.proleptic": "false"}, "1000-01-01"),
        ({spark + "version": "2.4.8"}, "1000-01-01"),
        ({spark + "version": "3.5.1"}, "1000-01-06"),
        ({spark + "version": "3.5.1", spark + "legacyDateTime": ""}, "1000-01-01"),
    ]
    for index, (metadata, day) in enumerate(cases):
        create_table(skep, f"t{index}", schema, schema, [record], metadata)
        assert query_json(skep, f"select * from t{index}")["rows"] == [[day, f"{day} 12:00:00"]], metadata
