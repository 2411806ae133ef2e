"""CONCATENATE and TRUNCATE … COLUMNS keep every stored value, including those that the table does not declare."""

import datetime
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pyorc
import pytest
from harness import Skep
from pyhive.exc import OperationalError

pytestmark = pytest.mark.sqlite_only


def create_table(skep: Skep, definition: str, properties: str = "'k'='v'") -> Path:
    """Creates the managed table `t`, and returns its directory."""
    skep.run(f"create table t {definition} tblproperties ({properties})")
    return skep.warehouse / "t"


def concatenate(skep: Skep) -> list[Path]:
    skep.run("alter table t concatenate")
    return sorted((skep.warehouse / "t").iterdir())


def make_parquet_rows(ids: list[int]) -> pa.Table:
    return pa.table(
        {
            "id": pa.array(ids, pa.int32()),
            "large": [2**40 + i for i in ids],
            "point": [{"x": i, "tags": [None, f"t{i}"][: i % 3]} if i % 4 else None for i in ids],
            "unsigned": pa.array([2**64 - 1 - i for i in ids], pa.uint64()),
            "exact": pa.array([Decimal(f"{i}.{'1' * 40}") for i in ids], pa.decimal256(50, 40)),
            "time": pa.array([datetime.time(1, 2, i) for i in ids]),
            "instant": pa.array(ids, pa.timestamp("ns", "Asia/Tokyo")),
            "flag": [i % 2 == 0 for i in ids],
            "nothing": pa.nulls(len(ids)),
        }
    )


@pytest.mark.parametrize("buckets", ["", "clustered by (id) sorted by (id desc) into 1 buckets"])
def test_parquet_keeps_undeclared_and_narrowed_columns(skep, buckets):
    directory = create_table(skep, f"(id int, large smallint, point struct<x:int>) {buckets} stored as parquet")
    pq.write_table(make_parquet_rows([7, 4, 2]), directory / "000000_0")
    pq.write_table(make_parquet_rows([8, 5, 3, 1]), directory / "000000_0_copy_1", row_group_size=3)
    [path] = concatenate(skep)
    expected_ids = [8, 7, 5, 4, 3, 2, 1] if buckets else [7, 4, 2, 8, 5, 3, 1]
    assert pq.read_table(path).equals(make_parquet_rows(expected_ids))
    assert pq.ParquetFile(path).num_row_groups == 1


def test_files_with_different_schemas_are_merged_separately(skep):
    directory = create_table(skep, "(id bigint) stored as parquet")
    for index, name in enumerate(["email", "phone"] * 2):
        pq.write_table(pa.table({"id": [index], name: [name]}), directory / f"part-{index}")
    assert [pq.read_table(path).to_pydict() for path in concatenate(skep)] in (
        [emails := {"id": [0, 2], "email": ["email"] * 2}, phones := {"id": [1, 3], "phone": ["phone"] * 2}],
        [phones, emails],
    )
    assert skep.run("show storage t")[0][-1] is None


def test_parquet_timestamps_keep_their_zone(skep):
    create_table(skep, "(t timestamp) stored as parquet")
    for zone in ["Asia/Shanghai", "America/Chicago"] * 2:
        skep.run(f"set hive.local.time.zone={zone}", "insert into t values ('2024-05-01 10:00:00')")
    assert len(concatenate(skep)) == 2
    assert skep.run("select string(t) from t") == [("2024-05-01 10:00:00",)] * 4


def write_orc(path: Path, schema: str, rows: list[tuple]) -> None:
    with path.open("wb") as file, pyorc.Writer(file, schema) as writer:
        writer.writerows(rows)


def test_orc_keeps_undeclared_and_narrowed_columns(skep):
    directory = create_table(skep, "(name varchar(1), point struct<x:tinyint>) stored as orc")
    rows = [(index, f"name {index}", (1000 + index, [f"t{index}"])) for index in range(4)]
    schema = "struct<id:int,name:string,point:struct<x:int,tags:array<string>>>"
    write_orc(directory / "a", schema, rows[:2])
    write_orc(directory / "b", schema, rows[2:])
    [path] = concatenate(skep)
    with path.open("rb") as file:
        reader = pyorc.Reader(file)
        assert (str(reader.schema), reader.read()) == (schema, rows)


def test_orc_strings_that_are_not_utf8_are_not_altered(skep):
    directory = create_table(skep, "(name string) stored as orc")
    for name in "ab":
        with (directory / name).open("wb") as file:
            with pyorc.Writer(file, "struct<name:string>", compression=pyorc.CompressionKind.NONE) as writer:
                writer.write(("cafe",))
        (directory / name).write_bytes((directory / name).read_bytes().replace(b"cafe", b"caf\xe9"))
    with pytest.raises(OperationalError, match="not UTF-8"):
        concatenate(skep)
    assert all(b"caf\xe9" in (directory / name).read_bytes() for name in "ab")


def test_avro_keeps_undeclared_fields(skep):
    directory = create_table(skep, "(id int) stored as avro")
    fields = [{"name": "id", "type": "int"}, {"name": "email", "type": "string"}]
    records = [{"id": index, "email": f"{index}@example.org"} for index in range(600)]
    for name, part in [("a", records[:300]), ("b", []), ("c", records[300:])]:
        with (directory / name).open("wb") as file:
            schema = {"type": "record", "name": "r", "fields": fields}
            fastavro.writer(file, schema, part, codec="deflate", sync_interval=1000)
    [path] = concatenate(skep)
    with path.open("rb") as file:
        assert list(fastavro.reader(file)) == records


@pytest.mark.parametrize("compression", ["NONE", "RECORD", "BLOCK"])
@pytest.mark.parametrize("storage", ["sequencefile", "rcfile"])
def test_hadoop_containers_keep_undeclared_fields(skep, storage, compression):
    create_table(skep, f"(id int, email string) stored as {storage}")
    skep.run(
        f"set hive.exec.compress.output={compression != 'NONE'}",
        f"set mapreduce.output.fileoutputformat.compress.type={compression}",
        "insert into t values (1, 'a'), (2, 'b')",
        "insert into t values (3, 'c')",
        "alter table t replace columns (id int)",
    )
    assert len(concatenate(skep)) == 1
    rows = skep.run("alter table t add columns (email string)", "select * from t")
    assert rows == [(1, "a"), (2, "b"), (3, "c")]


@pytest.mark.parametrize("storage", ["sequencefile", "rcfile", "avro"])
def test_sorted_buckets_of_row_formats_are_merged_only_if_fully_declared(skep, storage):
    create_table(skep, f"(id int, email string) clustered by (id) sorted by (id) into 1 buckets stored as {storage}")
    skep.run("insert into t values (3, 'c'), (1, 'a')", "insert into t values (2, 'b')")
    skep.run("alter table t replace columns (id int)")
    assert len(concatenate(skep)) == 2
    skep.run("alter table t add columns (email string)")
    assert len(concatenate(skep)) == 1
    assert skep.run("select * from t") == [(1, "a"), (2, "b"), (3, "c")]


def test_text_keeps_headers_footers_and_extra_fields(skep):
    definition = "(id int) clustered by (id) sorted by (id) into 1 buckets"
    definition += " row format delimited fields terminated by ','"
    directory = create_table(skep, definition, "'skip.header.line.count'='1', 'skip.footer.line.count'='1'")
    (directory / "000000_0").write_text("id,email\n02,b\n3,c\nend\n")
    (directory / "000000_0_copy_1").write_text("id,email\n1,a\nend")
    (directory / "000000_0_copy_2").write_text("id,phone\n4,555\nend\n")
    contents = {path.read_text() for path in concatenate(skep)}
    assert contents == {"id,email\n1,a\n02,b\n3,c\nend\n", "id,phone\n4,555\nend\n"}


@pytest.mark.parametrize("storage", ["textfile", "jsonfile", "sequencefile", "rcfile", "orc", "parquet", "avro"])
def test_truncating_columns_rejects_files_with_undeclared_values(skep, storage):
    create_table(skep, f"(id int, name string, email string) stored as {storage}")
    skep.run("insert into t values (1, 'a', 'a@example.org')", "truncate table t columns (name)")
    skep.run("alter table t replace columns (id int, name string)")
    with pytest.raises(OperationalError, match="could lose"):
        skep.run("truncate table t columns (id)")
    assert skep.run("alter table t add columns (email string)", "select * from t") == [(1, None, "a@example.org")]
