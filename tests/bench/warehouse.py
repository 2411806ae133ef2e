"""Measures maintenance of a large warehouse: an insert into 5,000 partitions, and merging 10,000 small files."""

import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from engines import HiveServer, SkepProcess

Figures = dict[str, float]


def time_statement(client: HiveServer, sql: str) -> float:
    start = time.perf_counter()
    client.run(sql)
    return time.perf_counter() - start


def measure_wide_insert(server: SkepProcess) -> Figures:
    client, process = HiveServer("skep", server.port), Path(f"/proc/{server.process.pid}")
    client.run("set hive.exec.max.dynamic.partitions=5000")
    client.run(
        "create table source stored as orc as select a.i * 1000 + b.i n, md5(concat(a.i, '-', b.i)) s"
        " from (select posexplode(split(space(4999), ' ')) as (i, x)) a"
        " lateral view posexplode(split(space(999), ' ')) b as i, x"
    )
    client.run("create table wide(n int, s string) partitioned by (p int) stored as orc")
    descriptors, stop_event = [0], threading.Event()

    def sample_descriptors() -> None:
        while not stop_event.wait(0.02):
            descriptors.append(len(list((process / "fd").iterdir())))

    threading.Thread(target=sample_descriptors, daemon=True).start()
    elapsed_seconds = time_statement(
        client, "insert into wide partition (p) select n, s, pmod(hash(s), 5000) from source"
    )
    stop_event.set()
    peak = next(line for line in (process / "status").read_text().splitlines() if line.startswith("VmHWM"))
    assert client.run("select count(*), count(distinct input__file__name) from wide") == [(5_000_000, 5000)]
    return {
        "5 million rows into 5,000 partitions, s": elapsed_seconds,
        "  peak memory, MB": int(peak.split()[1]) / 1000,
        "  most open files": max(descriptors),
    }


def measure_concatenate(server: SkepProcess, directory: Path) -> Figures:
    client, figures = HiveServer("skep", server.port), {}
    for stored_as in ["textfile", "orc", "parquet"]:
        table_directory = directory / stored_as
        client.run(
            f"create table small_{stored_as}(n int, s string) stored as {stored_as} location 'file:{table_directory}'"
        )
        client.run(f"insert into small_{stored_as} select posexplode(split(repeat('some text,', 19), ','))")
        contents = (table_directory / "000000_0").read_bytes()
        for number in range(1, 10_000):
            (table_directory / f"000000_0_copy_{number}").write_bytes(contents)
        merge = f"alter table small_{stored_as} concatenate"
        figures[f"CONCATENATE of 10,000 {stored_as} files, s"] = time_statement(client, merge)
        merged = client.run(f"select count(*), count(distinct input__file__name) from small_{stored_as}")
        assert merged == [(200_000, 1)]
    return figures


def measure_warehouse() -> Figures:
    figures: Figures = {}

    def run_on_new_server(work: Callable[[SkepProcess], Figures], *arguments: str) -> None:
        server = SkepProcess(*arguments)
        try:
            for name, value in work(server).items():
                figures[name] = value
                print(f"{name:56}{value:10.2f}", flush=True)
        finally:
            server.stop()

    run_on_new_server(measure_wide_insert)
    with tempfile.TemporaryDirectory() as directory:
        run_on_new_server(lambda server: measure_concatenate(server, Path(directory)), "--allow-local", directory)
    return figures
