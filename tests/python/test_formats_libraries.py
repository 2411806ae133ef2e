"""Independent libraries and programs read what Skep writes, and Skep reads what they write."""

import bz2
import gzip
import json
import random
import subprocess
import zlib
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import cramjam
import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pyorc
import pytest
from harness import Skep
from pyhive.exc import OperationalError
from pyorc.predicates import PredicateColumn

pytestmark = pytest.mark.sqlite_only

DECLARATION = "id bigint, word string, code string, price decimal(10,2), born date, seen timestamp, list array<int>"
NAMES = [column.split()[0] for column in DECLARATION.split(", ")]
ORC_SCHEMA = "struct<" + ",".join(column.replace(" ", ":") for column in DECLARATION.split(", ")) + ">"


def make_rows(count: int) -> list[tuple]:
    rng = random.Random(count)

    def row(number: int) -> tuple:
        cells = [
            rng.choice(["mesa", "搜索", "a longer word than twelve bytes"]),
            f"{rng.getrandbits(48):x}",
            Decimal(rng.randrange(-(10**9), 10**9)).scaleb(-2),
            date(1, 1, 1) + timedelta(days=rng.randrange(3_600_000)),
            datetime(1900, 1, 2) + timedelta(milliseconds=rng.randrange(2**47)),
            [rng.choice([None, number]) for _ in range(number % 3)],
        ]
        return (number * 2, *(None if rng.random() < 0.1 else cell for cell in cells))

    return [row(number) for number in range(count)]


ROWS = make_rows(12_000)


def with_time_zone(rows: list[tuple], zone=UTC) -> list[tuple]:
    return [(*row[:5], row[5] and row[5].replace(tzinfo=zone), row[6]) for row in rows]


def create_external_table(
    skep: Skep, name: str, storage: str, properties: str = "'k'='v'", columns: str = DECLARATION
) -> Path:
    directory = skep.local_directory / name
    directory.mkdir()
    skep.run(
        f"create external table {name} ({columns}) {storage} location 'file:{directory}' tblproperties ({properties})"
    )
    return directory


def select_rows(skep: Skep, table: str, where: str = "true") -> list[tuple]:
    rows = skep.run(f"select * from {table} where {where} order by id")
    return [(*row[:4], row[4] and date.fromisoformat(row[4]), row[5], row[6] and json.loads(row[6])) for row in rows]


@pytest.fixture
def source(skep: Skep) -> Skep:
    """The server, with `ROWS` in the table `source`."""
    lines = (json.dumps(dict(zip(NAMES, row, strict=True)), default=str) + "\n" for row in ROWS)
    (create_external_table(skep, "source", "stored as jsonfile") / "data").write_text("".join(lines))
    return skep


def write_table(skep: Skep, name: str, storage: str, properties: str = "'k'='v'") -> Path:
    directory = create_external_table(skep, name, storage, properties)
    skep.run(f"insert into {name} select * from source order by id")
    [file] = directory.glob("0*")
    return file


def test_json(source):
    assert select_rows(source, "source") == ROWS
    objects = [json.loads(line, parse_float=Decimal) for line in write_table(source, "t", "stored as jsonfile").open()]
    assert [(row["id"], row["word"], row["price"], row["list"]) for row in objects] == [
        (r[0], r[1], r[3], r[6]) for r in ROWS
    ]


def test_pyorc_reads_every_codec_and_trusts_the_indexes(source):
    for codec in ["NONE", "ZLIB", "SNAPPY", "LZ4", "ZSTD", "LZO"]:
        properties = f"'orc.compress'='{codec}', 'orc.row.index.stride'='1000', 'orc.compress.size'='4096'"
        with write_table(source, codec, "stored as orc", properties + ", 'orc.bloom.filter.columns'='id,code'").open(
            "rb"
        ) as file:
            reader = pyorc.Reader(file)
            assert reader.compression.name == codec
            assert reader.read() == with_time_zone(ROWS)
            reader.seek(7777)
            assert reader.read(2) == with_time_zone(ROWS[7777:7779])
            assert reader[1].statistics["sum"] == sum(row[0] for row in ROWS)
            number, code = PredicateColumn(pyorc.TypeKind.LONG, "id"), PredicateColumn(pyorc.TypeKind.STRING, "code")
            assert pyorc.Reader(file, predicate=number == 11_000).read() == with_time_zone(ROWS[5000:6000])
            # Only a bloom filter can rule these out.
            assert pyorc.Reader(file, predicate=number == 11_001).read() == []
            target_row = next(row for row in ROWS[9000:] if row[2])
            actual = pyorc.Reader(file, predicate=code == target_row[2]).read()
            assert with_time_zone([target_row])[0] in actual and len(actual) <= 4000


def test_orc_by_pyorc_is_read_and_filtered(skep):
    target_row = next(row for row in ROWS[9000:] if row[2])
    for codec, zone in [
        ("NONE", "UTC"),
        ("ZLIB", "Asia/Kolkata"),
        ("ZSTD", "UTC"),
        ("LZ4", "UTC"),
        ("SNAPPY", "Etc/GMT+8"),
    ]:
        options = {"compression": pyorc.CompressionKind[codec], "timezone": ZoneInfo(zone), "row_index_stride": 700}
        options |= {"stripe_size": 100_000, "bloom_filter_columns": ["id", "code"], "dict_key_size_threshold": 0.5}
        rows = [row for row in ROWS if zone != "Asia/Kolkata" or not row[5] or row[5].year > 1950]
        with (
            (create_external_table(skep, codec, "stored as orc") / "data").open("wb") as file,
            pyorc.Writer(file, ORC_SCHEMA, **options) as writer,
        ):
            writer.writerows(with_time_zone(rows, ZoneInfo(zone)))
        assert select_rows(skep, codec) == rows
        assert select_rows(skep, codec, f"code = '{target_row[2]}'") == [target_row]
        assert select_rows(skep, codec, "id between 20000 and 20100 and word is null") == [
            r for r in rows if 20000 <= r[0] <= 20100 and not r[1]
        ]


def test_an_acid_file_is_rejected(skep):
    events = "operation:int,originalTransaction:bigint,bucket:int,rowId:bigint,currentTransaction:bigint"
    with (create_external_table(skep, "t", "stored as orc", columns="id int") / "bucket_00000").open("wb") as file:
        with pyorc.Writer(file, f"struct<{events},row:struct<id:int>>") as writer:
            writer.write((0, 1, 0, 0, 1, (7,)))
    with pytest.raises(OperationalError, match="ACID"):
        skep.run("select * from t")


def test_pyarrow_and_duckdb_read_parquet(source):
    for codec in ["UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "LZ4_RAW"]:
        file = write_table(source, codec, "stored as parquet", f"'parquet.compression'='{codec}'")
        table = pq.read_table(file, coerce_int96_timestamp_unit="us")
        assert [tuple(row.values()) for row in table.to_pylist()] == ROWS
        assert duckdb.sql(f"from read_parquet('{file}') where price > 0").fetchall() == [
            row for row in ROWS if row[3] and row[3] > 0
        ]


def test_repeating_decimals_use_a_parquet_dictionary(source):
    columns = "small decimal(10,2), large decimal(38,2)"
    directory = create_external_table(source, "repeats", "stored as parquet", columns=columns)
    source.run("insert into repeats select price % 3, price % 3 * 100000000000000000000BD from source")
    expected = [(row[3] % 3, row[3] % 3 * 10**20) if row[3] is not None else (None, None) for row in ROWS]
    file = pq.ParquetFile(directory / "000000_0")
    assert Counter(tuple(row.values()) for row in file.read().to_pylist()) == Counter(expected)
    assert Counter(source.run("select * from repeats")) == Counter(expected)
    chunk = file.metadata.row_group(0).column(0)
    assert "RLE_DICTIONARY" in chunk.encodings and chunk.statistics.min < 0 < chunk.statistics.max


def test_all_null_columns(skep):
    readers = {"parquet": lambda file: [tuple(row.values()) for row in pq.read_table(file).to_pylist()]}
    readers["orc"] = lambda file: pyorc.Reader(file.open("rb")).read()
    for name, read in readers.items():
        directory = create_external_table(skep, name, f"stored as {name}")
        skep.run(f"insert into {name} (id) values (1), (2)")
        assert read(directory / "000000_0") == select_rows(skep, name) == [(1, *[None] * 6), (2, *[None] * 6)]


def test_parquet_by_pyarrow_is_read_and_filtered(skep):
    types = [
        pa.int64(),
        pa.string(),
        pa.string(),
        pa.decimal128(10, 2),
        pa.date32(),
        pa.timestamp("us"),
        pa.list_(pa.int32()),
    ]
    table = pa.table([pa.array(cells, kind) for cells, kind in zip(zip(*ROWS, strict=True), types, strict=True)], NAMES)
    delta = {"id": "DELTA_BINARY_PACKED", "code": "DELTA_BYTE_ARRAY"}
    for number, options in enumerate(
        [
            {"row_group_size": 5000, "store_decimal_as_integer": True},
            {
                "data_page_version": "2.0",
                "compression": "zstd",
                "data_page_size": 2000,
                "dictionary_pagesize_limit": 5000,
            },
            {"data_page_version": "2.0", "data_page_size": 2000, "use_dictionary": False, "write_page_index": True},
            {"use_deprecated_int96_timestamps": True, "use_compliant_nested_type": False, "version": "1.0"},
            {"use_dictionary": False, "column_encoding": delta, "compression": "gzip"},
        ]
    ):
        pq.write_table(table, create_external_table(skep, f"t{number}", "stored as parquet") / "data", **options)
        assert select_rows(skep, f"t{number}") == ROWS
        assert select_rows(skep, f"t{number}", "id > 22000 and word = 'mesa'") == [
            r for r in ROWS if r[0] > 22000 and r[1] == "mesa"
        ]


def test_avro(source):
    for codec in ["null", "deflate", "snappy", "bzip2"]:
        source.run("set hive.exec.compress.output=true", f"set avro.output.codec={codec}")
        reader = fastavro.reader(write_table(source, f"ours_{codec}", "stored as avro").open("rb"))
        records = list(reader)
        assert (reader.codec, [tuple(record.values()) for record in records]) == (codec, with_time_zone(ROWS))
        with (create_external_table(source, f"theirs_{codec}", "stored as avro") / "data").open("wb") as file:
            fastavro.writer(file, reader.writer_schema, records, codec=codec)
        assert select_rows(source, f"theirs_{codec}") == ROWS


def create_lzop_filter(*flags: str):
    return lambda data: subprocess.run(["lzop", *flags], input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("codec", "extension", "compress", "decompress"),
    [
        ("Default", ".deflate", zlib.compress, zlib.decompress),
        ("Gzip", ".gz", gzip.compress, gzip.decompress),
        ("BZip2", ".bz2", lambda data: bz2.compress(data, 1), bz2.decompress),
        ("ZStandard", ".zst", cramjam.zstd.compress, cramjam.zstd.decompress),
        ("Lzop", ".lzo", create_lzop_filter("-9", "--crc32"), create_lzop_filter("-d")),
    ],
)
def test_compressed_text(skep, codec, extension, compress, decompress):
    lines = [f"{number}\x01{'ab' * (number % 90)}\n".encode() for number in range(20_000)]
    halves = [bytes(compress(b"".join(half))) for half in (lines[:7000], lines[7000:])]
    reference_file = create_external_table(skep, "theirs", "", columns="id int, line string") / f"data{extension}"
    reference_file.write_bytes(b"".join(halves))
    skep_directory = create_external_table(skep, "ours", "", columns="id int, line string")
    skep.run(
        "set hive.exec.compress.output=true",
        f"set mapred.output.compression.codec=org.apache.hadoop.io.compress.{codec}Codec",
    )
    skep.run("insert into ours select * from theirs order by id")
    assert bytes(decompress((skep_directory / f"000000_0{extension}").read_bytes())) == b"".join(lines)

    reference_file.write_bytes(halves[0][:-9])
    with pytest.raises(OperationalError, match=f"data{extension}.*damaged"):
        skep.run("select count(*) from theirs")
