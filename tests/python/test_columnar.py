"""ORC and Parquet files from other writers: column matching, statistics, calendars, time zones and codecs."""

import json
import struct
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import cramjam
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pyorc
import pytest
from harness import Skep, generate_numbers

pytestmark = pytest.mark.sqlite_only


def create_table(skep: Skep, columns: str, storage: str = "parquet", name: str = "t") -> Path:
    """Returns the path for the table's data file."""
    skep.run(f"create table {name} ({columns}) stored as {storage}")
    return skep.warehouse / name / "data"


def write_orc(path: Path, schema: str, rows: list[tuple]) -> None:
    with path.open("wb") as file, pyorc.Writer(file, schema) as writer:
        writer.writerows(rows)


def edit_footer(path: Path, edit: Callable[[bytes], bytes]) -> None:
    contents = path.read_bytes()
    start = len(contents) - 8 - int.from_bytes(contents[-8:-4], "little")
    footer = edit(contents[start:-8])
    assert footer != contents[start:-8]
    path.write_bytes(contents[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")


def set_created_by(path: Path, created_by: str) -> None:
    old, new = (bytes([len(text)]) + text.encode() for text in (pq.read_metadata(path).created_by, created_by))
    edit_footer(path, lambda footer: footer.replace(old, new))


@pytest.mark.parametrize("storage", ["orc", "parquet"])
def test_columns_keep_their_values_through_drops_and_renames(skep, storage):
    create_table(skep, "id int, email string, contact string", storage)
    skep.run("insert into t values (1, 'dropped', 'kept')", "alter table t replace columns (id int, contact string)")
    skep.run("alter table t change contact email string", "alter table t change id user_id int")
    skep.run("alter table t add columns (phone string, id int)", "insert into t values (2, 'b', '555', 7)")
    skep.run("insert into t values (3, 'c', null, 8)", "alter table t concatenate")
    expected = [(1, "kept", None, None), (2, "b", "555", 7), (3, "c", None, 8)]
    assert skep.run("select * from t order by user_id") == expected
    assert skep.run("select user_id from t where email = 'kept' and id is null") == [(1,)]


def test_orc_matches_by_name_unless_the_file_has_no_names(skep):
    path = create_table(skep, "id int, note string, point struct<x:int,z:int>", "orc")
    write_orc(path, "struct<ID:int,ssn:string,point:struct<x:int,y:int>>", [(1, "secret", (2, 3))])
    write_orc(path.with_name("old"), "struct<_col0:int,_col1:string>", [(2, "by position")])
    assert skep.run("select * from t order by id") == [(1, None, '{"x":2,"z":null}'), (2, "by position", None)]
    assert skep.run("set orc.force.positional.evolution=true", "select note from t where id = 1") == [("secret",)]


def test_orc_files_of_version_0_1_match_renamed_columns_by_position(skep):
    create_table(skep, "id int, old_name string", "orc", "source")
    skep.run("insert into source values (1, 'a')")
    contents = (skep.warehouse / "source/000000_0").read_bytes()
    create_table(skep, "id int, new_name string", "orc").write_bytes(contents)
    assert skep.run("select * from t") == [(1, None)]

    skep.run("set orc.compress=NONE", "insert overwrite table source values (1, 'a')")
    contents = (skep.warehouse / "source/000000_0").read_bytes().replace(b"skep.column.matching", b"x" * 20)
    path = create_table(skep, "id int, new_name string", "orc", "old")
    path.write_bytes(contents)
    path.with_name("copy").write_bytes(contents)
    assert skep.run("alter table old concatenate", "select * from old") == [(1, "a")] * 2
    skep.run("alter table old replace columns (id int)", "alter table old add columns (phone string)")
    assert skep.run("select * from old") == [(1, None)] * 2


@pytest.mark.parametrize(
    ("created_by", "column", "is_trusted"),
    [
        ("parquet-mr version 1.7.0", "word", False),
        ("parquet-mr version 1.9.0 (build abc)", "word", False),
        ("parquet-mr", "word", False),
        ("", "word", False),
        ("parquet-mr version 1.10.0 (build abc)", "word", True),
        ("parquet-cpp version 1.5.1-SNAPSHOT", "word", True),
        ("parquet-cpp version 1.5.1-SNAPSHOT", "price", False),
        ("parquet-cpp-arrow version 4.0.0", "price", True),
    ],
)
def test_parquet_bounds_are_trusted_by_writer(skep, created_by, column, is_trusted):
    path = create_table(skep, "word string, price decimal(10,2)")
    prices = pa.array([Decimal("1.00"), Decimal("9.00")], pa.decimal128(10, 2))
    pq.write_table(pa.table({"word": ["aaa", "zzz"], "price": prices}), path, store_schema=False)
    set_created_by(path, created_by)
    # A wrong maximum hides the second row if and only if it is trusted.
    old, new = {"word": (b"zzz", b"bbb"), "price": ((900).to_bytes(5), (200).to_bytes(5))}[column]
    edit_footer(path, lambda footer: footer.replace(old, new))
    condition = {"word": "word = 'zzz'", "price": "price > 5"}[column]
    assert skep.query_scalar(f"select count(*) from t where {condition}") == (0 if is_trusted else 1)


@pytest.mark.parametrize(
    ("created_by", "null_count"),
    [("parquet-cpp-arrow version 5.0.0", 0), ("impala version 2.9.0", -1), ("other version 1.0", 78)],
)
def test_wrong_parquet_null_counts_are_ignored(skep, created_by, null_count):
    path = create_table(skep, "n bigint")
    pq.write_table(pa.table({"n": [5] + [None] * 77}), path, store_schema=False)
    set_created_by(path, created_by)
    encoded = {0: b"\x00", -1: b"\x01", 78: b"\x9c\x01"}[null_count]
    # Field 3 of the statistics, as a zigzag varint, follows the minimum.
    prefix = struct.pack("<q", 5) + b"\x16"
    edit_footer(path, lambda footer: footer.replace(prefix + b"\x9a\x01", prefix + encoded))
    assert skep.query_scalar("select count(*) from t where n is null") == 77
    assert skep.query_scalar("select count(*) from t where n = 5") == 1


def test_a_page_index_that_contradicts_itself_is_ignored(skep):
    path = create_table(skep, "n bigint")
    pq.write_table(pa.table({"n": [1, 2, 3]}), path, write_page_index=True)
    # `null_pages` is a list of one boolean, followed by the list of minimums.
    contents = path.read_bytes()
    [pattern] = [pattern for pattern in (b"\x19\x11\x02\x19\x18", b"\x19\x12\x02\x19\x18") if pattern in contents]
    path.write_bytes(contents.replace(pattern, pattern[:2] + b"\x01" + pattern[3:]))
    assert skep.run("select n from t where n > 2") == [(3,)]


@pytest.mark.parametrize("storage", ["parquet", "orc", "avro"])
def test_a_negative_nan_is_the_largest_value(skep, storage):
    [negative_nan] = struct.unpack(">d", bytes.fromhex("fff8000000000001"))
    rows = [{"x": value, "list": [value]} for value in (1.0, negative_nan, float("nan"))]
    path = create_table(skep, "x double, list array<float>", storage)
    if storage == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif storage == "orc":
        write_orc(path, "struct<x:double,list:array<float>>", [tuple(row.values()) for row in rows])
    else:
        fields = [{"name": "x", "type": "double"}, {"name": "list", "type": {"type": "array", "items": "float"}}]
        with path.open("wb") as file:
            fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, rows)
    assert skep.query_scalar("select count(*) from t where x > 2") == 2
    assert skep.run("select min(x), min(list[0]), count(distinct x), count(distinct list) from t") == [(1, 1, 2, 2)]


SPARK = "org.apache.spark."


@pytest.mark.parametrize(
    ("metadata", "hybrid_types"),
    [
        ({}, ""),
        ({SPARK + "version": "3.5.1"}, ""),
        ({SPARK + "version": "3.5.1", SPARK + "legacyINT96": ""}, "int96"),
        ({SPARK + "version": "3.5.1", SPARK + "legacyDateTime": ""}, "date int64"),
        ({SPARK + "version": "3.0.1"}, "int96"),
        ({SPARK + "version": "2.4.8"}, "date int64 int96"),
        ({"writer.date.proleptic": "false"}, "date"),
    ],
)
def test_the_hybrid_calendar_applies_to_the_types_that_the_metadata_names(skep, metadata, hybrid_types):
    path = create_table(skep, "day date, seen timestamp")
    # The Julian 1000-01-01 is the proleptic Gregorian 1000-01-06.
    seen = pa.array([datetime(1000, 1, 6)], pa.timestamp("us", "UTC"))
    table = pa.table({"day": [date(1000, 1, 6)], "seen": seen}).replace_schema_metadata(metadata)
    for physical_type in ["int64", "int96"]:
        pq.write_table(table, path.with_name(physical_type), use_deprecated_int96_timestamps=physical_type == "int96")
        [row] = skep.run(f"select day(day), day(seen) from t where input__file__name like '%{physical_type}'")
        assert row == tuple(1 if name in hybrid_types else 6 for name in ("date", physical_type))


def test_parquet_timestamps_are_written_in_utc_with_their_zone(skep):
    directory = create_table(skep, "seen timestamp, list array<timestamp>").parent
    skep.run("set hive.local.time.zone=Asia/Shanghai")
    skep.run("insert into t select t, array(t) from (select timestamp '2024-05-01 10:00:00' t) one")
    file = pq.ParquetFile(directory / "000000_0", coerce_int96_timestamp_unit="us")
    assert file.read().to_pylist() == [{"seen": datetime(2024, 5, 1, 2), "list": [datetime(2024, 5, 1, 2)]}]
    assert file.metadata.metadata[b"writer.time.zone"] == b"Asia/Shanghai"
    # Hive ignores the zone in a file of any other writer.
    assert file.metadata.created_by.startswith("parquet-mr")
    assert skep.run("set hive.local.time.zone=UTC", "select hour(seen), hour(list[0]) from t") == [(10, 10)]


def test_a_local_time_that_daylight_saving_skips_keeps_its_value(skep):
    directory = create_table(skep, "seen timestamp").parent
    times = ["2021-03-14 02:30:00", "2021-03-14 03:30:00"]
    skep.run("set hive.local.time.zone=America/Los_Angeles", *(f"insert into t values ('{time}')" for time in times))
    assert skep.run("alter table t concatenate", "select string(seen) from t") == [(time,) for time in times]
    table = pq.read_table(directory, coerce_int96_timestamp_unit="us")
    assert table["seen"].to_pylist() == [datetime(2021, 3, 14, 10, 30)] * 2


@pytest.mark.parametrize("codec", ["lz4", "lzo"])
def test_parquet_pages_larger_than_a_hadoop_block(skep, codec):
    directory = create_table(skep, "n bigint, word string, list array<int>").parent
    skep.run(f"set parquet.compression={codec}")
    skep.run(f"insert into t select n, string(n % 7), array(n, null) from {generate_numbers(40_000)}")
    expected = [(n, str(n % 7), [n, None]) for n in range(40_000)]
    assert [(n, word, json.loads(items)) for n, word, items in skep.run("select * from t order by n")] == expected
    assert skep.run("show storage t")[0][6] == codec.upper()
    if codec == "lz4":
        rows = pq.read_table(directory / "000000_0").sort_by("n").to_pylist()
        assert [tuple(row.values()) for row in rows] == expected


def frame_as_hadoop(data: bytes) -> bytes:
    """One block of two chunks."""
    chunks = [bytes(cramjam.lz4.compress_block(part, store_size=False)) for part in (data[:100], data[100:])]
    return struct.pack(">I", len(data)) + b"".join(struct.pack(">I", len(chunk)) + chunk for chunk in chunks)


@pytest.mark.parametrize(
    "compress",
    [frame_as_hadoop, cramjam.lz4.compress, lambda data: cramjam.lz4.compress_block(data, store_size=False)],
)
def test_every_lz4_framing_is_read(skep, compress):
    path = create_table(skep, "n bigint")
    schema = pa.schema([pa.field("n", pa.int64(), nullable=False)])
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "data_page_version": "1.0"}
    pq.write_table(pa.table({"n": range(100)}, schema=schema), path, **options)
    page = struct.pack("<100q", *range(100))
    compressed = bytes(compress(page))
    # Field 3 of the page header is the compressed size, a zigzag varint of two bytes.
    old_size, new_size = (bytes([0x15, size * 2 & 0x7F | 0x80, size >> 6]) for size in (len(page), len(compressed)))
    contents = path.read_bytes().replace(old_size * 2, old_size + new_size)
    path.write_bytes(contents.replace(page, compressed.ljust(len(page), b"\0")))
    # The codec follows the column's path, and LZ4 is 5.
    edit_footer(path, lambda footer: footer.replace(b"\x01n\x15\x00", b"\x01n\x15\x0a"))
    assert skep.query_scalar("select sum(n) from t") == 4950


def test_columns_without_values_have_any_type(skep):
    path = create_table(skep, "day date, tags array<string>, point struct<x:int>, points array<struct<x:int>>")
    columns = {"day": pa.nulls(1), "tags": pa.nulls(1, pa.float64()), "point": pa.nulls(1), "points": [[None]]}
    pq.write_table(pa.table(columns), path)
    assert skep.run("select * from t") == [(None, None, None, "[null]")]


def test_half_precision_floats(skep):
    pq.write_table(pa.table({"x": pa.array([1.5, None, -2.0]).cast(pa.float16())}), create_table(skep, "x float"))
    assert skep.run("select * from t where x < 0 or x is null") == [(None,), (-2.0,)]
