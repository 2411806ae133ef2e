"""Measures Skep through Thrift against DuckDB and ClickHouse on the same files, and checks every result.

Each figure is the best of several runs. A ratio is the fastest competitor's time over Skep's, so more is better.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import datasets
import warehouse
from datasets import Table
from engines import TEXT, ClickHouse, DuckDb, Engine, HiveServer, Rows, Skep, SkepProcess, Storage
from workloads import HEADLINE, PARQUET, Workload, create_workloads

COMPETITORS = ["duckdb", "clickhouse"]
#: Skep with one kind of operator replaced by DataFusion's.
OPERATOR_BASELINES = {f"df-{kind}": kind for kind in ["join", "aggregate", "sort", "window"]}
#: Each baseline has a column with the ratio of its time to Skep's.
BASELINES = ["one-core", "spark", *OPERATOR_BASELINES]


@dataclass
class Result:
    """One engine on one workload: the best wall and CPU seconds of each query."""

    wall: dict[str, float] = field(default_factory=dict)
    cpu: dict[str, float] = field(default_factory=dict)
    bytes: int | None = None
    failure: str | None = None


class Benchmark:
    def __init__(self, options: argparse.Namespace, start: Callable[[bool], SkepProcess]) -> None:
        """`start` starts a server, on one core or on all."""
        self.options = options
        self.server = start(False)
        self.uncached = Skep("no-cache", self.server, cache=False)
        #: The reference engine, and the tables attached to it.
        self.oracle: tuple[list[Table], DuckDb] | None = None
        factories: dict[str, Callable[[], Engine]] = {
            "skep": lambda: Skep("skep", self.server, cache=True),
            "no-cache": lambda: self.uncached,
            "one-core": lambda: Skep("one-core", start(True), cache=True),
            "duckdb": DuckDb,
            "clickhouse": ClickHouse,
        }
        for name, kind in OPERATOR_BASELINES.items():
            factories[name] = partial(Skep, name, self.server, cache=True, datafusion_operators=kind)
        self.engines = [factories[name]() for name in options.engines.split(",")]
        self.engines += [HiveServer(name, port) for name in ("spark", "hive") if (port := getattr(options, name))]

    def get_table_directory(self, table: Table, storage: Storage) -> Path:
        """Returns the directory of `table` in the format `storage`, written by Skep."""

        def convert(directory: Path) -> None:
            for text in table.iterate_text_directories():
                self.uncached.attach_table(table, TEXT, text)
                self.uncached.run(self.uncached.build_conversion_sql(table, storage, directory))

        if storage == TEXT and not table.parts:
            return table.text
        directory = table.text.with_name(str(storage))
        if self.options.rewrite and directory not in self.options.rewritten:
            self.options.rewritten.add(directory)
            directory.with_name(directory.name + ".done").unlink(missing_ok=True)
        return datasets.create_once(directory, convert)

    def get_expected_rows(self, tables: list[Table], query: str) -> Rows:
        """Returns DuckDB's result on the source text, or on Parquet if the text is not retained."""
        key = sha256(repr(([table.text for table in tables], query)).encode()).hexdigest()[:24]
        path = self.options.data / "answers" / key
        if not path.exists():
            if not self.oracle or self.oracle[0] != tables:
                # On text DuckDB has no statistics, and some of its plans then take hours.
                storage = PARQUET if tables[0].parts else TEXT
                self.oracle = (tables, DuckDb("table" if storage == TEXT else "view"))
                for table in tables:
                    self.oracle[1].attach_table(table, storage, self.get_table_directory(table, storage))
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(self.oracle[1].run(query), default=str))
        return [tuple(row) for row in json.loads(path.read_text())]

    def measure(self, workload: Workload, engine: Engine) -> Result:
        result, tables = Result(), workload.tables()
        queries = {name: sql for name, sql in workload.queries().items() if self.is_selected(name)}
        try:
            if workload.is_conversion:
                self.convert(tables[0], workload.storage, engine, result)
            else:
                for table, directory in [
                    (table, self.get_table_directory(table, workload.storage)) for table in tables
                ]:
                    engine.attach_table(table, workload.storage, directory)
            for name, hive_sql in queries.items():
                duckdb_sql = workload.in_duckdb.get(name, hive_sql)
                sql = duckdb_sql if engine.name == "duckdb" else hive_sql
                if workload.is_conversion:
                    rows = engine.run(sql)
                else:
                    rows = [time_query(engine, name, sql, result) for _ in range(self.get_run_count(engine))][-1]
                if not rows_match(rows, self.get_expected_rows(tables, duckdb_sql)):
                    result.failure = f"wrong result for {name}"
        except Exception as error:
            result.wall, result.cpu = {}, {}
            result.failure = " ".join(str(error).split())[:600]
        return result

    def is_selected(self, query: str) -> bool:
        return not self.options.queries or query in self.options.queries.split(",")

    def get_run_count(self, engine: Engine) -> int:
        return 1 if engine.name == "hive" else int(self.options.runs)

    def convert(self, table: Table, storage: Storage, engine: Engine, result: Result) -> None:
        directory = self.options.data / f"converted-{os.getpid()}"
        engine.attach_table(table, TEXT, table.text)
        for _ in range(self.get_run_count(engine)):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            time_query(engine, "write", engine.build_conversion_sql(table, storage, directory), result)
        result.bytes = sum(path.stat().st_size for path in directory.glob("[!._]*"))
        engine.attach_table(table, storage, directory)

    def run(self, workload: Workload) -> dict[str, Result]:
        supported_engines = [engine for engine in self.engines if engine.supports(workload.storage)]
        supported_engines = [
            engine for engine in supported_engines if workload.runs_on_clickhouse or engine.name != "clickhouse"
        ]
        results = {engine.name: self.measure(workload, engine) for engine in supported_engines}
        shutil.rmtree(self.options.data / f"converted-{os.getpid()}", ignore_errors=True)
        times = {name: result.cpu if self.options.cpu else result.wall for name, result in results.items()}
        self.print_times(workload.name, {name: sum(times[name].values()) for name in times if times[name]})
        if self.options.verbose and not workload.is_conversion:
            for query in workload.queries():
                self.print_times(f"  {query}", {name: times[name][query] for name in times if query in times[name]})
            means = {
                name: statistics.geometric_mean(query_times.values())
                for name, query_times in times.items()
                if query_times
            }
            self.print_times("  geometric mean", means)
        if workload.is_conversion:
            sizes = {name: f"{result.bytes / 1e6:.1f} MB" for name, result in results.items() if result.bytes}
            self.print_row("  size", sizes)
        if self.options.memory_limit:
            self.print_row(
                "  peak memory", {self.engines[0].name: f"{self.server.get_peak_resident_bytes() / 1e9:.2f} GB"}
            )
        for name, result in results.items():
            if result.failure:
                print(f"  {name} failed: {result.failure}")
        return results

    def print_times(self, label: str, seconds: dict[str, float]) -> None:
        cells = {name: f"{time:.3f}" for name, time in seconds.items()}
        if competitor_seconds := [seconds[name] for name in COMPETITORS if name in seconds]:
            ratios = {"ratio": seconds.get("skep"), "no-cache ratio": seconds.get("no-cache")}
            cells |= {heading: f"{min(competitor_seconds) / time:.2f}x" for heading, time in ratios.items() if time}
        if time := seconds.get("skep"):
            cells |= {f"{name} ratio": f"{seconds[name] / time:.2f}x" for name in BASELINES if name in seconds}
        if cells:
            self.print_row(label, cells)

    def print_row(self, label: str, cells: dict[str, str] | None = None) -> None:
        names = [engine.name for engine in self.engines]
        headings = [*names, "ratio", "no-cache ratio", *(f"{name} ratio" for name in BASELINES if name in names)]
        formatted_cells = (
            f"{heading if cells is None else cells.get(heading, ''):>{max(12, len(heading) + 2)}}"
            for heading in headings
        )
        print(f"{label:28}{''.join(formatted_cells)}".rstrip(), flush=True)


def time_query(engine: Engine, name: str, sql: str, result: Result) -> Rows:
    wall, cpu = time.perf_counter(), engine.get_cpu_seconds()
    rows = engine.run(sql)
    result.wall[name] = min(time.perf_counter() - wall, result.wall.get(name, math.inf))
    result.cpu[name] = min(engine.get_cpu_seconds() - cpu, result.cpu.get(name, math.inf))
    return rows


def to_sort_key(cell: Any) -> tuple[str, float]:
    try:
        return "", float(cell)
    except (TypeError, ValueError):
        return repr(cell if cell is None else str(cell)), 0


def rows_match(actual: Rows, expected: Rows) -> bool:
    """Compares rows in any order, with a tolerance, because engines round decimal quotients differently."""
    left, right = (sorted([to_sort_key(cell) for cell in row] for row in rows) for rows in (actual, expected))
    if [len(row) for row in left] != [len(row) for row in right]:
        return False
    cells = zip((cell for row in left for cell in row), (cell for row in right for cell in row), strict=True)
    return all(a[0] == b[0] and math.isclose(a[1], b[1], rel_tol=1e-9, abs_tol=1e-4) for a, b in cells)


def measure_server() -> dict[str, float]:
    """Measures the time from startup to the first result, idle memory, and the median `select 1` latency."""
    starts = []
    for _ in range(5):
        start = time.perf_counter()
        server = SkepProcess()
        try:
            client = HiveServer("skep", server.port)
            starts.append(time.perf_counter() - start)
            idle, result, latencies = server.get_resident_bytes(), Result(), []
            for _ in range(200):
                assert time_query(client, "select 1", "select 1", result) == [(1,)]
                latencies.append(result.wall.pop("select 1"))
        finally:
            server.stop()
    figures = {"start ms": min(starts) * 1e3, "idle MB": idle / 1e6, "select 1 ms": statistics.median(latencies) * 1e3}
    print("server: " + ", ".join(f"{name} {value:.1f}" for name, value in figures.items()))
    return figures


def create_option_parser(description: str) -> argparse.ArgumentParser:
    """Returns a parser with the options that select the data and the queries."""
    parser = argparse.ArgumentParser(description=description)
    parser.set_defaults(rewritten=set())
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    add = parser.add_argument
    add("--data", type=Path, default=cache / "skep-benchmark", help="where data is kept (default: %(default)s)")
    add("--rewrite", action="store_true", help="convert the kept text to other formats again")
    add("--rows", type=int, default=2_000_000, help="rows in the log (default: %(default)s)")
    add("--scale", type=float, default=1, help="TPC-H scale factor (default: %(default)s)")
    add("--runs", type=int, default=3, help="runs of each query (default: %(default)s)")
    add("--queries", help="only these queries of each workload, such as q1,q9")
    add("-v", "--verbose", action="store_true", help="show each query")
    return parser


def parse_options() -> argparse.Namespace:
    parser = create_option_parser(__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=HEADLINE, help="workloads, such as 'tpch/*' or '*' (default: the headline ones)")
    add("--list", action="store_true", help="list the workloads")
    add(
        "--engines",
        default=",".join(["skep", "no-cache", *COMPETITORS]),
        help="also one-core, df-join, df-aggregate, df-sort and df-window (default: %(default)s)",
    )
    add("--spark", type=int, metavar="PORT", help="also measure Spark's Thrift server on this local port")
    add("--hive", type=int, metavar="PORT", help="also measure the HiveServer2 on this local port")
    add("--memory-limit", help="the server's, such as 2GB; its peak memory is then shown")
    add("--cpu", action="store_true", help="compare CPU time, which is steadier on a busy machine")
    add("--json", type=Path, help="write every figure to this file")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    options.data = options.data.resolve()
    all_workloads = create_workloads(options.data, options.rows, options.scale)
    names = ["server", "warehouse", *(workload.name for workload in all_workloads)]
    selected = [name for name in names if any(fnmatch(name, pattern) for pattern in options.patterns)]
    if options.list or not selected:
        print("\n".join(names))
        return 0 if options.list else 2
    figures: dict[str, Any] = {"server": measure_server()} if "server" in selected else {}
    if "warehouse" in selected:
        figures["warehouse"] = warehouse.measure_warehouse()
    options.data.mkdir(parents=True, exist_ok=True)
    limit = ["--memory-limit", options.memory_limit] if options.memory_limit else []
    has_failed = False
    with ExitStack() as servers:

        def start(on_one_core: bool) -> SkepProcess:
            server = SkepProcess("--allow-local", str(options.data), *limit, on_one_core=on_one_core)
            servers.callback(server.stop)
            return server

        benchmark = Benchmark(options, start)
        benchmark.print_row("CPU seconds" if options.cpu else "seconds")
        for workload in (workload for workload in all_workloads if workload.name in selected):
            results = benchmark.run(workload)
            figures[workload.name] = {name: asdict(result) for name, result in results.items()}
            has_failed |= any(results[name].failure for name in ("skep", "no-cache") if name in results)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
