"""Measures a cluster on one machine, and checks its results.

Run it with the tests' Python and a release build:
    SKEP_BINARY=target/release/skep $(tests/setup)/bin/python tests/bench/scale_out.py workers
"""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from bench import Benchmark, Result, create_option_parser
from datasets import Table
from engines import HiveServer, Rows, Skep, SkepProcess, Storage
from workloads import ORC, PARQUET, Workload, create_workloads

sys.path.append(str(Path(__file__).parents[1] / "python"))

from object_store import Minio  # noqa: E402
from workers import Cluster  # noqa: E402


class Experiment(ExitStack):
    """A temporary directory, and the processes that are stopped when it is removed."""

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.options = options
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="skep-scale-out-")))
        self.allow_local_arguments = ["--allow-local", str(options.data), "--allow-local", str(self.directory)]

    def start_server(self, *arguments: object) -> SkepProcess:
        server = SkepProcess(*self.allow_local_arguments, *map(str, arguments))
        self.callback(server.stop)
        return server

    def start_cluster(self, workers: int, *arguments: str) -> Cluster:
        """Each worker has one core of its own, and an equal part of the memory that two would have."""
        cluster = Cluster(Path(tempfile.mkdtemp(dir=self.directory)))
        self.callback(cluster.stop)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3
        for core in sorted(os.sched_getaffinity(0))[:workers]:
            pinned = ["taskset", "--cpu-list", str(core)]
            cluster.add_worker("--memory-limit", str(memory), *arguments, prefix=pinned)
        return cluster

    def prepare_tpch(self, storage: Storage) -> tuple[Benchmark, Workload]:
        all_workloads = create_workloads(self.options.data, self.options.rows, self.options.scale)
        [workload] = [workload for workload in all_workloads if workload.name == f"tpch/{storage}"]
        return Benchmark(self.options, lambda _: self.start_server()), workload


class CopyingSkep(Skep):
    """Queries copies of the tables, in its own warehouse."""

    def attach_table(self, table: Table, storage: Storage, directory: Path) -> None:
        self.create_external_table("source", table, storage, directory)
        self.run(f"create table {table.name} stored as {storage.format} as select * from source")


def report_total(label: str, result: Result, verbose: bool) -> float:
    assert not result.failure, f"{label}: {result.failure}"
    query_times = " ".join(f"{name} {seconds:.2f}" for name, seconds in result.wall.items()) if verbose else ""
    print(f"{label}: {sum(result.wall.values()):.1f} s, {len(result.wall)} correct results  {query_times}", flush=True)
    return sum(result.wall.values())


def measure_workers(experiment: Experiment) -> None:
    """TPC-H on one worker and on two. The column cache is off, so that the added memory has no effect."""
    benchmark, workload = experiment.prepare_tpch(PARQUET)
    seconds = []
    for count in (1, 2):
        cluster = experiment.start_cluster(count, *experiment.allow_local_arguments)
        engine = Skep("cluster", experiment.start_server(*cluster.arguments), cache=False)
        seconds.append(
            report_total(f"{count} workers", benchmark.measure(workload, engine), experiment.options.verbose)
        )
        cluster.stop()
    print(f"two workers are {seconds[0] / seconds[1]:.2f}x as fast as one")


def measure_s3(experiment: Experiment) -> None:
    """Two workers copy TPC-H into a bucket, and query it there. Then a server without a cluster does."""
    benchmark, workload = experiment.prepare_tpch(ORC)
    minio = Minio()
    experiment.callback(minio.remove)
    bucket, other = minio.new_bucket(), minio.new_bucket()
    cluster = experiment.start_cluster(2, *experiment.allow_local_arguments, *bucket.arguments)
    server = experiment.start_server(*cluster.arguments, *bucket.arguments, "--hiveconf", f"fs.defaultFS={bucket.uri}")
    report_total(
        "over S3", benchmark.measure(workload, CopyingSkep("cluster", server, cache=False)), experiment.options.verbose
    )
    assert bucket.list_keys("user/hive/warehouse/skep_benchmark.db/lineitem")
    single_server = experiment.start_server(*bucket.arguments, "--hiveconf", f"fs.defaultFS={other.uri}")
    report_total(
        "a single server",
        benchmark.measure(workload, CopyingSkep("skep", single_server, cache=False)),
        experiment.options.verbose,
    )
    assert other.list_keys("user/hive/warehouse/skep_benchmark.db/lineitem")


def measure_files(experiment: Experiment) -> None:
    """A table with one file of one row in each of many partitions."""
    count, table = experiment.options.partitions, experiment.directory / "many"
    for number in range(count):
        partition = table / f"a={number // 1000}/b={number % 1000}"
        partition.mkdir(parents=True)
        (partition / "000000_0").write_text(f"{number}\n")
    cluster = experiment.start_cluster(2, *experiment.allow_local_arguments)
    server = experiment.start_server(*cluster.arguments[:2])
    session = HiveServer("skep", server.port)

    def time_statement(label: str, sql: str, expected: Rows | None = None) -> None:
        started = time.perf_counter()
        rows = session.run(sql)
        assert expected in (None, rows), rows
        peak = server.get_peak_resident_bytes() / 1e9
        print(f"{label}: {time.perf_counter() - started:.3f} s; the server's peak is {peak:.2f} GB", flush=True)

    session.run(f"create external table many (n bigint) partitioned by (a int, b int) location 'file:{table}'")
    aggregate_query = "select count(*), sum(n) from many"
    time_statement("adding the partitions", "msck repair table many")
    time_statement("a query on one", f"{aggregate_query} where a = 0 and b = 7", [(1, 7)])
    time_statement("a query on 1,000, on the cluster", f"{aggregate_query} where a = 0", [(1000, sum(range(1000)))])
    time_statement("planning a query on all", f"explain {aggregate_query}")
    time_statement("a query on all, on the cluster", aggregate_query, [(count, sum(range(count)))])
    for member in cluster.members:
        [peak] = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{member.process.pid}/status").read_text())
        print(f"  the peak of {member.log.stem} is {int(peak) / 1e6:.2f} GB")
    session.run(f"set hive.exec.mode.local.auto.input.files.max={count}")
    time_statement("a query on all, in the server", aggregate_query, [(count, sum(range(count)))])


EXPERIMENTS: dict[str, Callable[[Experiment], None]] = {
    "workers": measure_workers,
    "s3": measure_s3,
    "files": measure_files,
}


def main() -> None:
    parser = create_option_parser(__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--partitions", type=int, default=1_000_000, help="for files (default: %(default)s)")
    options = parser.parse_args(namespace=argparse.Namespace(engines="no-cache", spark=None, hive=None))
    with Experiment(options) as experiment:
        EXPERIMENTS[options.experiment](experiment)


if __name__ == "__main__":
    main()
