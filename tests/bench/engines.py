"""The engines that are measured, each able to read and write a table's files."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from datasets import Table
from pyhive import hive

Rows = list[tuple[Any, ...]]
CODECS = {
    "deflate": "org.apache.hadoop.io.compress.DefaultCodec",
    "gzip": "org.apache.hadoop.io.compress.GzipCodec",
    "bzip2": "org.apache.hadoop.io.compress.BZip2Codec",
    "snappy": "org.apache.hadoop.io.compress.SnappyCodec",
    "lz4": "org.apache.hadoop.io.compress.Lz4Codec",
    "zstd": "io.airlift.compress.zstd.ZstdCodec",
    "lzo": "io.airlift.compress.lzo.LzoCodec",
    "lzop": "io.airlift.compress.lzo.LzopCodec",
}
EXTENSIONS = {"none": "", "gzip": ".gz", "zstd": ".zst"}
SERDES = {
    "csv": "org.apache.hadoop.hive.serde2.OpenCSVSerde",
    "json": "org.apache.hive.hcatalog.data.JsonSerDe",
}


@dataclass(frozen=True)
class Storage:
    format: str
    codec: str = "none"

    def __str__(self) -> str:
        return self.format if self.codec == "none" else f"{self.format}-{self.codec}"


TEXT = Storage("text")


class Engine(ABC):
    name: str

    @abstractmethod
    def run(self, sql: str) -> Rows: ...

    @abstractmethod
    def supports(self, storage: Storage) -> bool: ...

    @abstractmethod
    def attach_table(self, table: Table, storage: Storage, directory: Path) -> None:
        """Makes the files in `directory` readable under the table's name."""

    @abstractmethod
    def build_conversion_sql(self, table: Table, storage: Storage, directory: Path) -> str:
        """Returns the statement that copies an attached table into an empty directory."""

    def get_cpu_seconds(self) -> float:
        return time.process_time()


class HiveServer(Engine):
    """Any HiveServer2 on this machine, through Thrift."""

    def __init__(self, name: str, port: int) -> None:
        self.name = name
        self.cursor = hive.connect("127.0.0.1", port).cursor()
        self.run("create database if not exists skep_benchmark")
        self.run("use skep_benchmark")

    def run(self, sql: str) -> Rows:
        self.cursor.execute(sql)
        return list(self.cursor.fetchall()) if self.cursor.description else []

    def supports(self, storage: Storage) -> bool:
        return True

    def attach_table(self, table: Table, storage: Storage, directory: Path) -> None:
        self.create_external_table(table.name, table, storage, directory)

    def create_external_table(self, name: str, table: Table, storage: Storage, directory: Path) -> None:
        delimited = f"row format delimited fields terminated by '{table.separator.encode('unicode_escape').decode()}'"
        storage_clause = f"row format serde '{SERDES[storage.format]}'" if storage.format in SERDES else None
        storage_clause = storage_clause or (delimited if storage.format == "text" else f"stored as {storage.format}")
        codec = "uncompressed" if (storage.format, storage.codec) == ("parquet", "none") else storage.codec
        key = {"orc": "orc.compress", "parquet": "parquet.compression"}.get(storage.format)
        properties = f"tblproperties ('{key}'='{codec.upper()}')" if key else ""
        self.run(f"drop table if exists {name}")
        self.run(
            f"create external table {name} ({table.format_columns()}) {storage_clause}"
            f" location 'file:{directory}' {properties}"
        )

    def build_conversion_sql(self, table: Table, storage: Storage, directory: Path) -> str:
        self.create_external_table("converted", table, storage, directory)
        compresses = storage.codec != "none" and storage.format not in ("orc", "parquet")
        self.run(f"set hive.exec.compress.output={str(compresses).lower()}")
        if compresses:
            self.run(f"set mapreduce.output.fileoutputformat.compress.codec={CODECS[storage.codec]}")
            self.run("set mapreduce.output.fileoutputformat.compress.type=BLOCK")
            self.run(f"set avro.output.codec={storage.codec if storage.format == 'avro' else 'deflate'}")
        return f"insert into table converted select * from {table.name}"

    def get_cpu_seconds(self) -> float:
        return 0


class SkepProcess:
    def __init__(self, *arguments: str, on_one_core: bool = False) -> None:
        self.data = tempfile.mkdtemp(prefix="skep-benchmark-")
        command = [os.environ["SKEP_BINARY"], "serve", "--data-dir", self.data, "--port", "0", "--http-port", "0"]
        if on_one_core:
            command = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *command]
        self.process = subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        ports = (re.search(r"jdbc:hive2://[^:]+:(\d+)", line) for line in self.process.stdout)
        self.port = int(next(port for port in ports if port)[1])

    def get_resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def get_peak_resident_bytes(self) -> int:
        [peak] = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(peak) * 1024

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()
        shutil.rmtree(self.data)


class Skep(HiveServer):
    def __init__(self, name: str, server: SkepProcess, cache: bool, datafusion_operators: str = "none") -> None:
        super().__init__(name, server.port)
        self.pid = server.process.pid
        self.run(f"set hive.llap.io.enabled={str(cache).lower()}")
        self.run(f"set skep.datafusion.operators={datafusion_operators}")

    def get_cpu_seconds(self) -> float:
        # On Linux, the ID of a process's CPU clock is derived from its PID.
        return time.clock_gettime(~self.pid << 3 | 2)


class DuckDb(Engine):
    name = "duckdb"

    def __init__(self, relation_kind: str = "view") -> None:
        """If `relation_kind` is `table`, files are loaded when they are attached."""
        self.relation_kind = relation_kind
        self.connection = duckdb.connect()
        self.run("set default_null_order = 'nulls_first_on_asc_last_on_desc'")

    def run(self, sql: str) -> Rows:
        return self.connection.execute(sql).fetchall()

    def supports(self, storage: Storage) -> bool:
        return storage.format == "parquet" or (storage.format == "text" and storage.codec in ("none", "gzip", "zstd"))

    def attach_table(self, table: Table, storage: Storage, directory: Path) -> None:
        source = f"read_parquet('{directory}/[!._]*')"
        if storage.format == "text":
            options = f"delim='{table.separator}', header=false, quote='', escape='', nullstr='\\N', auto_detect=false"
            source = f"read_csv('{directory}/[!._]*', {options}, strict_mode=false, columns={dict(table.columns)})"
        self.run(f"create or replace {self.relation_kind} {table.name} as from {source}")

    def build_conversion_sql(self, table: Table, storage: Storage, directory: Path) -> str:
        if storage.format == "parquet":
            codec = "uncompressed" if storage.codec == "none" else storage.codec
            return f"copy {table.name} to '{directory}/data' (format parquet, compression {codec})"
        options = f"delimiter '{table.separator}', header false, quote '', nullstr '\\N'"
        return f"copy {table.name} to '{directory}/data{EXTENSIONS[storage.codec]}' (format csv, {options})"


class ClickHouse(Engine):
    name = "clickhouse"
    FORMATS = {"text": "TSV", "orc": "ORC", "parquet": "Parquet", "avro": "Avro", "json": "JSONEachRow", "csv": "CSV"}
    TYPES = {"string": "String", "int": "Int32", "bigint": "Int64", "date": "Date32", "decimal(15,2)": "Decimal(15,2)"}

    def __init__(self) -> None:
        from chdb import session

        self.session = session.Session()
        self.run("set join_use_nulls = 1, format_csv_delimiter = ',', use_query_condition_cache = 0")

    def run(self, sql: str) -> Rows:
        lines = self.session.query(sql, "TSVRaw").bytes().decode().splitlines()
        return [tuple(None if cell == "\\N" else cell for cell in line.split("\t")) for line in lines]

    def supports(self, storage: Storage) -> bool:
        unreadable = storage.codec not in EXTENSIONS if storage.format == "text" else storage.codec == "lzo"
        return storage.format in self.FORMATS and not unreadable

    def attach_table(self, table: Table, storage: Storage, directory: Path) -> None:
        # Only the log has NULLs, and ClickHouse is faster on non-nullable columns.
        kind = "{}" if table.separator == "|" else "Nullable({})"
        structure = ", ".join(f"{name} {kind.format(self.TYPES[hive_type])}" for name, hive_type in table.columns)
        files = f"{directory}/*{EXTENSIONS[storage.codec] if storage.format == 'text' else ''}"
        is_pipe_delimited = storage.format == "text" and table.separator == "|"
        settings = (
            "settings format_csv_delimiter = '|', input_format_csv_trim_whitespaces = 0" if is_pipe_delimited else ""
        )
        source = f"file('{files}', {'CSV' if is_pipe_delimited else self.FORMATS[storage.format]}, '{structure}')"
        self.run(f"create or replace view {table.name} as select * from {source} {settings}")

    def build_conversion_sql(self, table: Table, storage: Storage, directory: Path) -> str:
        key = {"orc": "orc_compression_method", "parquet": "parquet_compression_method", "avro": "avro_codec"}
        codec = "null" if (storage.format, storage.codec) == ("avro", "none") else storage.codec
        settings = f"settings output_format_{key[storage.format]} = '{codec}'" if storage.format in key else ""
        file = f"{directory}/data{EXTENSIONS[storage.codec] if storage.format == 'text' else ''}"
        return (
            f"insert into function file('{file}', {self.FORMATS[storage.format]}) {settings} select * from {table.name}"
        )
