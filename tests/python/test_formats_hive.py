"""Hive's own classes read what Skep writes, and Skep reads what they write, in every format and codec."""

import random
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import Skep, run_java

pytestmark = pytest.mark.sqlite_only

COLUMNS = {
    "id": "int",
    "flag": "boolean",
    "tiny": "tinyint",
    "small": "smallint",
    "big": "bigint",
    "single": "float",
    "wide": "double",
    "money": "decimal(12,2)",
    "exact": "decimal(38,10)",
    "word": "string",
    "sentence": "string",
    "short": "varchar(5)",
    "padded": "char(6)",
    "bytes": "binary",
    "born": "date",
    "seen": "timestamp",
    "list": "array<bigint>",
    "pairs": "map<string,array<string>>",
    "nested": "struct<a:int,b:struct<c:string,d:decimal(5,1)>>",
}
DECLARATION = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
IO, SERDE = "org.apache.hadoop.hive.ql.io.", "org.apache.hadoop.hive.serde2."
SIMPLE = SERDE + "lazy.LazySimpleSerDe"
TEXT = ("org.apache.hadoop.mapred.TextInputFormat", IO + "HiveIgnoreKeyTextOutputFormat")
SEQUENCE = ("org.apache.hadoop.mapred.SequenceFileInputFormat", IO + "HiveSequenceFileOutputFormat")
RC = (IO + "RCFileInputFormat", IO + "RCFileOutputFormat")
ORC = (IO + "orc.OrcInputFormat", IO + "orc.OrcOutputFormat")
PARQUET = (IO + "parquet.MapredParquetInputFormat", IO + "parquet.MapredParquetOutputFormat")
AVRO = (IO + "avro.AvroContainerInputFormat", IO + "avro.AvroContainerOutputFormat")
HADOOP, AIRLIFT = "org.apache.hadoop.io.compress.", "io.airlift.compress."
CODECS = {
    ".deflate": HADOOP + "DefaultCodec",
    ".gz": HADOOP + "GzipCodec",
    ".bz2": HADOOP + "BZip2Codec",
    ".snappy": HADOOP + "SnappyCodec",
    ".lz4": HADOOP + "Lz4Codec",
    ".zst": AIRLIFT + "zstd.ZstdCodec",
    ".lzo_deflate": AIRLIFT + "lzo.LzoCodec",
    ".lzo": AIRLIFT + "lzo.LzopCodec",
}


@dataclass
class Storage:
    formats: tuple[str, str]
    serde: str
    codec: str | None = None
    settings: tuple[tuple[str, str], ...] = ()
    #: The available Java classes cannot write every combination.
    hive_writes: bool = True

    def get_settings(self) -> dict[str, str]:
        prefix = "mapreduce.output.fileoutputformat.compress"
        compression = {prefix: "true", f"{prefix}.codec": CODECS[self.codec]} if self.codec else {}
        return compression | dict(self.settings)


def get_compression_type_settings(kind: str) -> tuple[tuple[str, str], ...]:
    return (("mapreduce.output.fileoutputformat.compress.type", kind),)


STORAGES = [
    Storage(TEXT, SIMPLE),
    *(Storage(TEXT, SIMPLE, codec, hive_writes=codec != ".lzo") for codec in CODECS),
    Storage(SEQUENCE, SIMPLE),
    Storage(SEQUENCE, SIMPLE, ".deflate", get_compression_type_settings("RECORD")),
    *(
        Storage(SEQUENCE, SIMPLE, codec, get_compression_type_settings("BLOCK"))
        for codec in [".deflate", ".bz2", ".snappy", ".lz4"]
    ),
    Storage(SEQUENCE, SERDE + "lazybinary.LazyBinarySerDe"),
    *(Storage(RC, SERDE + "columnar.LazyBinaryColumnarSerDe", codec) for codec in [None, ".deflate", ".snappy"]),
    Storage(RC, SERDE + "columnar.ColumnarSerDe", None, (("hive.io.rcfile.record.buffer.size", "50000"),)),
    *(
        Storage(ORC, IO + "orc.OrcSerde", None, (("orc.compress", codec), ("orc.row.index.stride", "1000")))
        for codec in ["NONE", "ZLIB", "SNAPPY", "LZ4", "ZSTD", "LZO"]
    ),
    Storage(ORC, IO + "orc.OrcSerde", None, (("orc.write.format", "0.11"),)),
    *(
        Storage(PARQUET, IO + "parquet.serde.ParquetHiveSerDe", None, (("parquet.compression", codec),))
        for codec in ["UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"]
    ),
    Storage(AVRO, SERDE + "avro.AvroSerDe"),
    *(Storage(AVRO, SERDE + "avro.AvroSerDe", ".gz", (("avro.output.codec", name),)) for name in ["deflate", "snappy"]),
]


def generate_text_row(number: int, rng: random.Random) -> str:
    def generate_integer(bits: int) -> int:
        return rng.getrandbits(rng.randrange(1, bits)) * rng.choice([-1, 1])

    def format_nullable(value: object) -> str:
        return "\\N" if rng.random() < 0.1 else str(value)

    day = f"{rng.randrange(1901, 9999)}-0{rng.randrange(1, 10)}-{rng.randrange(10, 29)}"
    cells = [
        *[
            rng.choice(["true", "false"]),
            generate_integer(8),
            generate_integer(16),
            generate_integer(64),
            generate_integer(16) / 4,
            generate_integer(50) / 8,
        ],
        *[f"{generate_integer(30)}.{rng.randrange(100)}", f"{generate_integer(90)}.{rng.getrandbits(30)}"],
        *[rng.choice(["", "mesa", "搜索"]), f"{rng.getrandbits(80):x} é", "abcdefg"[: 1 + number % 7], "ü b"],
        *[b64encode(rng.randbytes(1 + number % 9)).decode(), day, f"{day} 01:02:03.{rng.randrange(1000):03}"],
        "\x02".join(format_nullable(generate_integer(40)) for _ in range(rng.randrange(1, 4))),
        f"key{number}\x03{format_nullable('x')}\x04y",
        f"{format_nullable(generate_integer(20))}\x02z\x03{format_nullable(1.5)}",
    ]
    return "\x01".join([str(number), *map(format_nullable, cells)]) + "\n"


def format_job(
    source: Path, source_storage: Storage, target: Path, target_storage: Storage, columns: dict[str, str]
) -> str:
    if target_storage.formats == AVRO:
        # Avro has no narrow integers, and it is Hive's planner that widens them.
        columns = {name: "int" if kind in ("tinyint", "smallint") else kind for name, kind in columns.items()}
    properties = {
        "columns": ",".join(columns),
        "columns.types": ":".join(columns.values()),
        "io.compression.codecs": ",".join(CODECS.values()),
        **target_storage.get_settings(),
    }
    endpoints = [
        source,
        source_storage.formats[0],
        source_storage.serde,
        target,
        target_storage.formats[1],
        target_storage.serde,
    ]
    return "\t".join([*map(str, endpoints), *(f"{key}={value}" for key, value in properties.items())])


def run_jobs(skep: Skep, jobs: list[str]) -> None:
    (skep.local_directory / "jobs").write_text("\n".join(jobs))
    completed = run_java(
        "--add-opens=java.base/java.net=ALL-UNNAMED",
        Path(__file__).with_name("HiveFiles.java"),
        skep.local_directory / "jobs",
    )
    failures = [line for line in completed.stdout.splitlines() if line.startswith("FAILED")]
    if failures or completed.returncode:
        pytest.fail("\n".join([*failures, completed.stderr[-2000:]]))


def create_external_table(skep: Skep, name: str, storage: Storage, declaration: str = DECLARATION) -> Path:
    directory = skep.local_directory / name
    directory.mkdir(exist_ok=True)
    skep.run(
        f"create external table {name} ({declaration}) row format serde '{storage.serde}' stored as"
        f" inputformat '{storage.formats[0]}' outputformat '{storage.formats[1]}' location 'file:{directory}'"
    )
    return directory


def check_round_trips(skep: Skep, storages: list[Storage], columns: dict[str, str], text: str) -> None:
    """Converts the rows of `text` to and from each storage, in both directions, and expects no change."""
    text_storage, declaration = Storage(TEXT, SIMPLE), ", ".join(f"{name} {kind}" for name, kind in columns.items())
    original = create_external_table(skep, "original", text_storage, declaration) / "data"
    original.write_text(text)
    jobs, results = [], {}
    for number, storage in enumerate(storages):
        skep_directory = create_external_table(skep, f"ours{number}", storage, declaration)
        settings = storage.get_settings() | {"hive.exec.compress.output": str(bool(storage.codec)).lower()}
        skep.run("reset", *(f"set {key}={value}" for key, value in settings.items()))
        skep.run(f"insert into ours{number} select * from original")
        [skep_file] = skep_directory.glob("0*")
        jobs.append(
            format_job(
                skep_file,
                storage,
                create_external_table(skep, f"read{number}", text_storage, declaration) / "data",
                text_storage,
                columns,
            )
        )
        results[f"read{number}"] = storage
        if storage.hive_writes:
            name = f"data{storage.codec or ''}" if storage.formats == TEXT else "data"
            hive_file = create_external_table(skep, f"theirs{number}", storage, declaration) / name
            jobs.append(format_job(original, text_storage, hive_file, storage, columns))
            results[f"theirs{number}"] = storage
    run_jobs(skep, jobs)
    expected = skep.run("select * from original order by id")
    assert len(expected) == text.count("\n")
    for table, storage in results.items():
        for actual, row in zip(skep.run(f"select * from {table} order by id"), expected, strict=True):
            assert actual == row, f"{table}: {storage}"


def test_every_type_in_every_format_and_codec(skep):
    rng = random.Random(1)
    check_round_trips(skep, STORAGES, COLUMNS, "".join(generate_text_row(number, rng) for number in range(1200)))


def test_files_of_many_blocks(skep):
    rng = random.Random(2)
    text = "".join(f"{number}\x01{rng.getrandbits(64):x}{'-' * 900}\n" for number in range(2500))
    storages = [storage for storage in STORAGES if storage.formats in (TEXT, SEQUENCE, AVRO)]
    check_round_trips(skep, storages, {"id": "int", "line": "string"}, text)


def test_unions_and_times_around_1970(skep):
    times = ["1969-12-31 23:59:58.5", "1969-12-31 23:59:59.5", "1970-01-01 00:00:00.000000001", "9999-12-31 23:59:59"]
    text = "".join(f"{number}\x01{time}\x01{number % 2}\x027\n" for number, time in enumerate(times))
    # Hive's own ORC writer moves the second of these times by a second.
    storages = [
        Storage(ORC, IO + "orc.OrcSerde", hive_writes=False),
        Storage(RC, SERDE + "columnar.LazyBinaryColumnarSerDe"),
    ]
    check_round_trips(skep, storages, {"id": "int", "seen": "timestamp", "choice": "uniontype<int,string>"}, text)


def test_open_csv(skep):
    words = ["plain", "a,b", 'say "hi"', '"', " spaced ", ""]
    text = "".join(f"{number}\x01{word}\x01end\n" for number, word in enumerate(words))
    check_round_trips(
        skep, [Storage(TEXT, SERDE + "OpenCSVSerde")], {"id": "string", "word": "string", "last": "string"}, text
    )
