"""Measures the front ends: fetching a large result, small queries from many clients, and many partitions.

Run it with the tests' Python and a release build:
    SKEP_BINARY=target/release/skep $(tests/setup)/bin/python tests/bench/serving.py
"""

import argparse
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))

from harness import BINARY, Skep, generate_numbers, run_java  # noqa: E402
from postgres import Postgres  # noqa: E402

ROWS = 1_000_000
PARTITIONS = 100_000
CLIENTS = 200
FETCH = "select * from wide"
WIDE = f"""create table wide stored as parquet as select n, n * 7919L big, n % 100 small, n / 7 ratio, n % 2 = 0 even,
    concat('user-', n % 5000) name, md5(string(n)) token, concat('http://shop.example/item/', n % 90000) url,
    cast(n / 100 as decimal(12,2)) price, date_add(date '2020-01-01', n % 1500) day from {generate_numbers(ROWS)}"""


def measure_best_seconds(work: Callable[[], object], runs: int = 5) -> float:
    def seconds() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(seconds() for _ in range(runs))


def read_process_status(skep: Skep, field: str) -> int:
    """Returns a field of the server's /proc status. Memory is in kB."""
    lines = Path(f"/proc/{skep.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def get_server_cpu_seconds(skep: Skep) -> float:
    ticks = Path(f"/proc/{skep.process.pid}/stat").read_text().split()[13:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def run_shell(skep: Skep, sql: str) -> bytes:
    command = [BINARY, "-u", skep.url, "--silent", "--outputformat=tsv2", "--showHeader=false", "-e", sql]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def download_result(skep: Skep, accept: str) -> int:
    connection = http.client.HTTPConnection("127.0.0.1", skep.http_port)
    connection.request("POST", "/api/v1/query", json.dumps({"sql": FETCH}), {"Accept": accept})
    response, buffer = connection.getresponse(), bytearray(1 << 20)
    assert response.status == 200
    return sum(iter(lambda: response.readinto(buffer), 0))


def measure_jdbc_fetch(url: str) -> float:
    rows, seconds = run_java(
        "-XX:TieredStopAtLevel=4", Path(__file__).with_name("Fetch.java"), url, FETCH
    ).stdout.split()[-2:]
    assert int(rows) == ROWS
    return float(seconds)


def measure_fetch(skep: Skep, spark_url: str | None) -> None:
    skep.run(WIDE)
    print(f"fetch, JDBC          {(skep_seconds := measure_jdbc_fetch(skep.url)):.2f} s")
    if spark_url:
        create = f"create table wide using parquet location 'file://{skep.warehouse}/wide'"
        subprocess.run(
            [BINARY, "-u", spark_url, "--silent", "-e", "drop table if exists wide", "-e", create],
            check=True,
            capture_output=True,
        )
        spark_seconds = measure_jdbc_fetch(spark_url)
        print(f"fetch, JDBC, Spark   {spark_seconds:.2f} s, {spark_seconds / skep_seconds:.1f}x Skep's")
    assert run_shell(skep, FETCH).count(b"\n") == ROWS
    print(f"fetch, shell tsv2    {measure_best_seconds(lambda: run_shell(skep, FETCH)):.2f} s")
    for name, accept in [
        ("JSON", "application/json"),
        ("CSV", "text/csv"),
        ("Arrow", "application/vnd.apache.arrow.stream"),
    ]:
        size, seconds = download_result(skep, accept), measure_best_seconds(lambda: download_result(skep, accept))  # noqa: B023
        print(f"fetch, REST {name:8} {seconds:.2f} s, {size / seconds / 1e6:.0f} MB/s")


def measure_small_queries(skep: Skep, seconds: float) -> None:
    print(f"shell -e 'select 1'  {measure_best_seconds(lambda: run_shell(skep, 'select 1')) * 1e3:.0f} ms")
    embedded = [BINARY, "--data-dir", str(skep.local_directory), "-S", "-e", "select 1"]
    embedded_seconds = measure_best_seconds(lambda: subprocess.run(embedded, check=True, capture_output=True))
    print(f"… with no server     {embedded_seconds * 1e3:.0f} ms")
    queries_per_client, deadline = 100, time.monotonic() + seconds
    command = [BINARY, "-u", skep.url, "--silent", "--outputformat=tsv2", "--showHeader=false", "-e"]
    while time.monotonic() < deadline:
        started, cpu = time.perf_counter(), get_server_cpu_seconds(skep)
        clients = [
            subprocess.Popen([*command, f"select {n} + 1;" * queries_per_client], stdout=subprocess.PIPE)
            for n in range(CLIENTS)
        ]
        assert all(
            client.communicate()[0] == b"%d\n" % (n + 1) * queries_per_client for n, client in enumerate(clients)
        )
        rate, cost = (
            CLIENTS * queries_per_client / (time.perf_counter() - started),
            (get_server_cpu_seconds(skep) - cpu) / (CLIENTS * queries_per_client),
        )
        files = len(os.listdir(f"/proc/{skep.process.pid}/fd"))
        usage = f"{read_process_status(skep, 'VmRSS') // 1000} MB, {files} files"
        usage += f", {read_process_status(skep, 'Threads')} threads"
        print(f"{CLIENTS} clients          {rate:.0f} queries/s, {cost * 1e3:.2f} ms of server CPU each; then {usage}")


def measure_many_partitions(skep: Skep, name: str) -> None:
    skep.run("create table many(n int) partitioned by (day int, hour int)")
    for start in range(0, PARTITIONS, 10_000):
        specs = (f"partition (day={n // 25}, hour={n % 25})" for n in range(start, start + 10_000))
        skep.run(f"alter table many add {' '.join(specs)}")
    skep.run("insert into many partition (day=77, hour=7) values (1)")
    assert run_shell(skep, "show partitions many").count(b"\n") == PARTITIONS
    query = "select n from many where day = 77 and hour = 7"
    assert skep.run(query) == [(1,)]
    query_seconds, listing_seconds = (
        measure_best_seconds(lambda: skep.run(query)),
        measure_best_seconds(lambda: run_shell(skep, "show partitions many")),
    )
    print(
        f"{PARTITIONS} partitions on {name}: a query on one {query_seconds * 1e3:.1f} ms,"
        f" SHOW PARTITIONS {listing_seconds:.2f} s"
    )


def run_with_server(work: Callable[[Skep], None], metastore: str | None = None) -> None:
    with tempfile.TemporaryDirectory(prefix="skep-serving-") as directory:
        skep = Skep(Path(directory), metastore)
        try:
            work(skep)
        finally:
            skep.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["fetch", "small", "partitions"], help="fetch, small or partitions")
    parser.add_argument("--spark", metavar="URL", help="the JDBC URL of a Spark Thrift server on this machine")
    parser.add_argument("--seconds", type=float, default=10, help="how long the concurrent clients run")
    arguments = parser.parse_args()
    if "fetch" in arguments.parts:
        run_with_server(lambda skep: measure_fetch(skep, arguments.spark))
    if "small" in arguments.parts:
        run_with_server(lambda skep: measure_small_queries(skep, arguments.seconds))
    if "partitions" in arguments.parts:
        run_with_server(lambda skep: measure_many_partitions(skep, "SQLite"))
        postgres = Postgres()
        try:
            run_with_server(lambda skep: measure_many_partitions(skep, "Postgres"), postgres.new_database())
        finally:
            postgres.remove()


if __name__ == "__main__":
    main()
