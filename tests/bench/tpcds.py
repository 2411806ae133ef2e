"""TPC-DS, from the generator and the queries in DuckDB's extension.

The extension supports one version of DuckDB, so that version is installed beside it and runs this file as a program.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
from datasets import Table, create_once

VERSION = "1.5.5"
HIVE_TYPES = {"VARCHAR": "string", "INTEGER": "int"}


def generate_data(root: Path, scale: float) -> Path:
    def install(directory: Path) -> None:
        packages = [f"duckdb=={VERSION}", f"duckdb-extension-tpcds=={VERSION}"]
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", directory, *packages], check=True)

    def generate(directory: Path) -> None:
        packages = create_once(root / "tpcds-generator", install)
        [extension] = packages.rglob("tpcds.duckdb_extension")
        environment = {**os.environ, "PYTHONPATH": str(packages)}
        subprocess.run([sys.executable, __file__, extension, directory, str(scale)], env=environment, check=True)

    return create_once(root / f"tpcds-{scale:g}", generate)


def load_tables(root: Path, scale: float) -> list[Table]:
    directory = generate_data(root, scale)
    schemas = json.loads((directory / "tables.json").read_text())
    return [
        Table(name, tuple(map(tuple, columns)), directory / name / "text", "|") for name, columns in schemas.items()
    ]


def load_queries(root: Path, scale: float) -> dict[str, str]:
    """In Hive double quotes make a string, and a date is moved by an interval and not by a number."""
    texts = json.loads((generate_data(root, scale) / "queries.json").read_text())
    rewritten = (re.sub(r'"([^"]+)"', lambda name: "_" + re.sub(r"\W", "_", name[1]), text) for text in texts)
    rewritten = (text.replace("d1.d_date + 5", "d1.d_date + interval 5 day") for text in rewritten)
    return {f"q{number}": text.strip().rstrip(";") for number, text in enumerate(rewritten, 1)}


def write_data(extension: str, directory: Path, scale: float) -> None:
    database = duckdb.connect()
    database.load_extension(extension)
    database.execute("call dsdgen(sf = ?)", [scale])
    schemas = {}
    for (name,) in database.execute("show tables").fetchall():
        described = database.execute(f"describe {name}").fetchall()
        schemas[name] = [(column, HIVE_TYPES.get(kind, kind.lower())) for column, kind, *_ in described]
        (directory / name / "text").mkdir(parents=True)
        options = "format csv, delimiter '|', header false, quote '', nullstr '\\N'"
        database.execute(f"copy {name} to '{directory}/{name}/text/data' ({options})")
    (directory / "tables.json").write_text(json.dumps(schemas))
    (directory / "queries.json").write_text(
        json.dumps([sql for _, sql in database.sql("from tpcds_queries()").fetchall()])
    )


if __name__ == "__main__":
    write_data(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
