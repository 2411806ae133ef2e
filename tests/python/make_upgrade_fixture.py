"""Writes the upgrade fixtures of the binary in SKEP_BINARY into the directory that the argument names."""

import itertools
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Skep
from postgres import Postgres
from thrift.transport.TTransport import TTransportException

FORMATS = ["textfile", "jsonfile", "sequencefile", "rcfile", "orc", "parquet", "avro"]
STATEMENTS = [
    "create database depot comment 'parcels'",
    "use depot",
    """create table parcels (id bigint, label string, weight decimal(7,3), fragile boolean, shipped date,
        scanned timestamp, stops array<string>, fees map<string,int>, size struct<width:double,unit:string>)""",
    """insert into parcels select 1, 'Zürich', 12.345, true, date '2021-03-04', timestamp '2021-03-04 05:06:07.089',
        array('a', 'b'), map('toll', 3), named_struct('width', 0.5D, 'unit', 'm')""",
    "insert into parcels (id, shipped, scanned) values (2, '1500-02-20', '1500-02-20 23:00:01')",
    *(f"create table parcels_{name} stored as {name} as select * from parcels" for name in FORMATS),
    "set hive.local.time.zone=America/Los_Angeles",
    *(f"create table scans_{name} stored as {name} as select id, scanned from parcels" for name in ["parquet", "avro"]),
    "set hive.local.time.zone=UTC",
    "create table couriers (id int, surname string, city string) stored as orc",
    "insert into couriers values (1, 'Okafor', 'Lagos')",
    "alter table couriers change surname family_name string",
    "insert into couriers values (2, 'Lind', 'Oslo')",
    "create table routes (km int) partitioned by (region string, lane int)",
    "insert into routes values (10, 'north/east', 1), (20, null, null)",
    "alter table routes set fileformat orc",
    "insert into routes values (30, 'south', 2)",
    "create view long_routes as select region, km from routes where km > 15",
    "create table dropped (n int) partitioned by (p int)",
    "insert into dropped values (4, 5)",
    "drop table dropped",
    "create table overwritten as select 'first' version",
    "insert overwrite table overwritten values ('second')",
    "alter table overwritten rename to renamed",
    "create table interrupted (state string) partitioned by (p int)",
    "insert into interrupted values ('committed', 1), ('committed', 2)",
]
INTERRUPTED_STATEMENT = "insert overwrite table depot.interrupted values ('partial', 1), ('partial', 2)"
KILL_FAULT = 1


def write_fixture(root: Path, metastore: str | None, archive: Path) -> None:
    library, control = root / "faults.so", root / "control"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("faults.c"), "-ldl"], check=True)
    control.write_bytes(bytes(8))
    environment = {"LD_PRELOAD": str(library), "FAULT_CONTROL": str(control)}
    skep = Skep(root, metastore, environment=environment)
    skep.run(*STATEMENTS)
    # Kills the server one system call later each time, until the commit has replaced one partition's file.
    for call_count in itertools.count():
        set_fault(control, KILL_FAULT, call_count)
        try:
            skep.run(INTERRUPTED_STATEMENT)
        except (TTransportException, ConnectionError):
            skep.kill()
        else:
            skep.kill()
            sys.exit("The statement committed before it could be interrupted")
        if any(path.read_text() == "partial\n" for path in skep.warehouse.glob("depot.db/interrupted/*/*")):
            break
        set_fault(control, 0, 0)
        skep.start(environment)
    members = ["data"]
    if metastore:
        dump = subprocess.check_output(["pg_dump", "--no-owner", "--inserts", metastore], text=True)
        # Session settings and psql commands depend on the version of Postgres.
        lines = [line for line in dump.splitlines() if not line.startswith(("SET ", "\\"))]
        (root / "metastore.sql").write_text("\n".join(lines))
        members.append("metastore.sql")
    options = ["--owner=0", "--group=0", "--exclude=audit.log"]
    subprocess.run(["tar", "-C", root, *options, "-cJf", archive, *members], check=True)


def set_fault(control: Path, fault: int, call_count: int) -> None:
    with control.open("r+b") as file:
        file.write(struct.pack("ii", fault, call_count))


def main() -> None:
    output_directory, postgres = Path(sys.argv[1]).absolute(), Postgres()
    output_directory.mkdir(exist_ok=True)
    try:
        for name, metastore in [("sqlite", None), ("postgres", postgres.new_database())]:
            with tempfile.TemporaryDirectory() as root:
                write_fixture(Path(root), metastore, output_directory / f"{name}.tar.xz")
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
