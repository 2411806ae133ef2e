"""Runs SQL test scripts on a real HiveServer2, and prints each record whose result differs from the expected one.

    python tests/sql/compare_with_hive.py --port 10000 joins.slt windows.slt

Each script runs in a new database, which is dropped afterwards. Statements that Hive rejects are marked separately,
since Skep accepts more than any one version of Hive does.
"""

import argparse
import re
import tempfile
import uuid
from pathlib import Path

from pyhive import hive

#: The header, the SQL text and the expected rows of a sqllogictest record.
RECORD = re.compile(r"^((?:statement|query) .*)\n((?:(?!----\n).+\n)+)(?:----\n((?:.+\n)*))?", re.MULTILINE)


def format_value(value: object) -> str:
    if value is None:
        return "NULL"
    return str(value).lower() if isinstance(value, bool) else str(value)


def find_difference(cursor: hive.Cursor, header: str, sql: str, expected_rows: list[str]) -> str | None:
    expects_error = header.split()[1] == "error"
    try:
        cursor.execute(sql)
        rows = cursor.fetchall() if cursor.description else []
    except hive.OperationalError as error:
        return None if expects_error else f"rejected: {error.args[0].status.errorMessage[:160]}"
    if expects_error:
        return "DIFFERS: Hive accepts the statement"
    if header == "statement ok" or any("<slt:ignore>" in row for row in expected_rows):
        return None
    actual_rows = [" | ".join(map(format_value, row)).rstrip() or "(empty)" for row in rows]
    return None if sorted(actual_rows) == sorted(expected_rows) else f"DIFFERS: {actual_rows}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=10000)
    parser.add_argument("scripts", nargs="+")
    args = parser.parse_args()
    for name in args.scripts:
        cursor, database = hive.connect("127.0.0.1", args.port).cursor(), f"check_{uuid.uuid4().hex}"
        with tempfile.TemporaryDirectory() as scratch:
            for sql in (f"create database {database}", f"use {database}", f"set hivevar:scratch={scratch}"):
                cursor.execute(sql)
            for header, sql, expected in RECORD.findall((Path(__file__).parent / name).read_text()):
                if difference := find_difference(cursor, header, sql.strip(), expected.splitlines()):
                    print(f"{name}: {sql}    {difference}", flush=True)
        cursor.execute(f"drop database {database} cascade")


if __name__ == "__main__":
    main()
