"""Fills tests/fuzz/corpus with valid inputs, most of which the `skep` in SKEP_BINARY writes."""

import re
import subprocess
import sys
import tempfile
from hashlib import sha1
from pathlib import Path
from typing import Any

import pyarrow.orc
import pyarrow.parquet
from TCLIService import TCLIService, ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TTransport import TMemoryBuffer

FUZZ_DIRECTORY = Path(__file__).parent
sys.path.append(str(FUZZ_DIRECTORY.parent / "python"))

from harness import BINARY, generate_numbers  # noqa: E402

COLUMNS = ", ".join((FUZZ_DIRECTORY / "columns.txt").read_text().splitlines())
ROWS = f"""select n, if(n % 7 = 0, null, concat('é', n % 3)), n % 2 = 0, n, if(n = 9, 1e15, n * n), n / 3, n / 7, n / 4,
    n * 1e20, 'ab', unhex(hex(n)), date_add('2020-01-01', n), cast(n * 1e7 + 0.5 as timestamp), array(n + 0L, null),
    map('k', array('v', string(n))), named_struct('a', n, 'b', named_struct('c', 'a longer string'))
    from {generate_numbers(20)}"""
SERDE = "row format serde 'org.apache.hadoop.hive.serde2.{}' stored as "
#: In the order of `Codec::ALL`, by which the framing target picks one.
CODECS = ["Default", "Gzip", "BZip2", "Snappy", "Lz4", "ZStandard", "Lzo", "Lzop"]


def add_to_corpus(target: str, data: bytes) -> None:
    directory = FUZZ_DIRECTORY / "corpus" / target
    directory.mkdir(parents=True, exist_ok=True)
    (directory / sha1(data).hexdigest()).write_bytes(data)


def run_and_get_file(directory: str, script: str, name: str = "0*") -> Path:
    """Runs a script that fills the table t, and returns its file."""
    subprocess.run([BINARY, "--data-dir", directory, "-S", "-e", f"drop table t purge; {script}"], check=True)
    return next(Path(directory, "fs/user/hive/warehouse/t").rglob(name))


def write_table_file(directory: str, storage: str, codec: str = "", unit: str = "RECORD") -> Path:
    settings = f"set hive.exec.compress.output=true; set mapred.output.compression.codec={codec}Codec;" if codec else ""
    settings += f"set mapred.output.compression.type={unit};"
    return run_and_get_file(directory, f"{settings} create table t ({COLUMNS}) {storage}; insert into t {ROWS}")


def seed_files(directory: str) -> None:
    for codec in ["NONE", "ZLIB", "SNAPPY", "LZ4"]:
        for extra_properties in ["", ", 'orc.bloom.filter.columns'='id'"]:
            add_to_corpus(
                "orc",
                write_table_file(
                    directory, f"stored as orc tblproperties ('orc.compress'='{codec}'{extra_properties})"
                ).read_bytes(),
            )
    binary, columnar = SERDE.format("lazybinary.LazyBinarySerDe"), SERDE.format("columnar.ColumnarSerDe")
    for codec in ["", "Default", "Snappy"]:
        for storage in ["stored as rcfile", columnar + "rcfile", "stored as avro", binary + "sequencefile"]:
            add_to_corpus("containers", write_table_file(directory, storage, codec).read_bytes())
        add_to_corpus("containers", write_table_file(directory, "stored as sequencefile", codec, "BLOCK").read_bytes())
    for number, codec in enumerate(CODECS):
        add_to_corpus("framing", bytes([number]) + write_table_file(directory, "", codec).read_bytes())
    archive = """set hive.archive.enabled=true; create table t (a int) partitioned by (p int);
        insert into t values (1, 1); insert into t values (2, 1); alter table t archive partition (p=1)"""
    add_to_corpus("framing", bytes([len(CODECS)]) + run_and_get_file(directory, archive, "_index").read_bytes())

    # Another writer uses encodings that Skep's does not.
    parquet = write_table_file(directory, "stored as parquet tblproperties ('parquet.compression'='UNCOMPRESSED')")
    add_to_corpus("containers", parquet.read_bytes())
    rows, other = pyarrow.parquet.read_table(parquet), Path(directory, "other")
    for version, dictionary, codec in [("1.0", True, "none"), ("2.0", False, "none"), ("2.0", True, "snappy")]:
        options = {"data_page_version": version, "use_dictionary": dictionary, "compression": codec}
        pyarrow.parquet.write_table(rows.select(range(9)), other, store_schema=False, write_statistics=False, **options)
        add_to_corpus("containers", other.read_bytes())
    for version in ["0.11", "0.12"]:
        pyarrow.orc.write_table(rows, other, file_version=version, row_index_stride=5, dictionary_key_size_threshold=1)
        add_to_corpus("orc", other.read_bytes())


def encode_message(method: str, kind: int, body: Any) -> bytes:
    protocol = TBinaryProtocol(buffer := TMemoryBuffer())
    protocol.writeMessageBegin(method, kind, 1)
    getattr(TCLIService, f"{method}_{'args' if kind == 1 else 'result'}")(body).write(protocol)
    return bytes(buffer.getvalue())


def seed_thrift() -> None:
    handle, success = ttypes.THandleIdentifier(b"g" * 16, b"s" * 16), ttypes.TStatus(0)
    session, operation = ttypes.TSessionHandle(handle), ttypes.TOperationHandle(handle, 0, True)
    columns = [
        ttypes.TColumn(stringVal=ttypes.TStringColumn(["a", ""], b"\2")),
        ttypes.TColumn(i64Val=ttypes.TI64Column([1, 2], b"")),
        ttypes.TColumn(boolVal=ttypes.TBoolColumn([True, False], b"\0")),
    ]
    entry = ttypes.TTypeDesc([ttypes.TTypeEntry(ttypes.TPrimitiveTypeEntry(7))])
    schema = ttypes.TTableSchema([ttypes.TColumnDesc("a", entry, 1)])
    for data in [
        encode_message("OpenSession", 1, ttypes.TOpenSessionReq(9, "ada", "pw", {"use:database": "default"})),
        encode_message("ExecuteStatement", 1, ttypes.TExecuteStatementReq(session, "select 1", {"a": "b"}, True, 5)),
        encode_message("GetTables", 1, ttypes.TGetTablesReq(session, "", "%", "%", ["TABLE"])),
        encode_message("FetchResults", 1, ttypes.TFetchResultsReq(operation, 0, 100)),
        encode_message("FetchResults", 2, ttypes.TFetchResultsResp(success, False, ttypes.TRowSet(0, [], columns))),
        encode_message("GetResultSetMetadata", 2, ttypes.TGetResultSetMetadataResp(success, schema)),
    ]:
        add_to_corpus("thrift", data)
        add_to_corpus("thrift", b"\1\0\0\0\5PLAIN\5\0\0\0\4\0a\0b" + (len(data).to_bytes(4, "big") + data) * 2)


def seed_statements() -> None:
    pattern = re.compile(r"^(?:statement|query) .*\n((?:(?!----\n).+\n)+)", re.MULTILINE)
    for script in (FUZZ_DIRECTORY.parent / "sql").rglob("*.slt"):
        for statement in pattern.findall(script.read_text()):
            add_to_corpus("hiveql", statement.encode())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data_directory:
        seed_files(data_directory)
    seed_thrift()
    seed_statements()
