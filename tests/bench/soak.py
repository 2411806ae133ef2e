"""Runs 200 mixed clients that keep reconnecting, checks every result, and fails if resource usage grows.

Run it with the tests' Python and a release build:
    SKEP_BINARY=target/release/skep $(tests/setup)/bin/python tests/bench/soak.py
"""

import argparse
import os
import random
import socket
import statistics
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import requests
from pyhive import exc, hive

sys.path.append(str(Path(__file__).parents[1] / "python"))

from harness import ENDLESS_QUERY, Skep, generate_numbers, run_statements  # noqa: E402
from serving import get_server_cpu_seconds, read_process_status  # noqa: E402

ROWS = 20_000
#: The allowed growth between the second and the last quarter of the run. The first quarter is the warm-up.
ALLOWED_GROWTH = {"MB": 15, "files": 20, "threads": 10}


class Client:
    """Each method in `ACTIONS` performs one user action and checks its result."""

    def __init__(self, skep: Skep, number: int) -> None:
        self.skep, self.number, self.random = skep, number, random.Random(number)
        self.inserted, self.session = 0, self.connect()

    def connect(self) -> Any:
        if self.number % 3 == 0:
            return hive.connect("127.0.0.1", self.skep.http_port, scheme="http")
        return self.skep.connect(auth="NOSASL" if self.number % 3 == 1 else "NONE")

    def reconnect(self) -> None:
        self.session.close()
        self.session = self.connect()

    def use_variable(self) -> None:
        value = self.random.randrange(10**6)
        assert run_statements(self.session, f"set hivevar:v={value}", "select ${v} + 1") == [(value + 1,)]

    def run_aggregate(self) -> None:
        bound, table = self.random.randrange(1, ROWS), self.random.choice(["in_orc", "in_parquet", "in_textfile"])
        assert run_statements(self.session, f"select count(*), sum(n) from {table} where n < {bound}") == [
            (bound, sum(range(bound)))
        ]

    def run_rest_query(self) -> None:
        bound = self.random.randrange(1, 300)
        sql = f"select a.n from in_orc a join in_parquet b on a.n = b.n where a.n < {bound} order by a.n"
        response = requests.post(f"{self.skep.http}/api/v1/query", json={"sql": sql}, timeout=120).json()
        assert response["rows"] == [[n] for n in range(bound)]

    def overwrite_partition(self) -> None:
        self.inserted += 1
        insert = f"insert overwrite table latest partition (client={self.number}) values ({self.inserted})"
        assert run_statements(self.session, insert, f"select n from latest where client = {self.number}") == [
            (self.inserted,)
        ]

    def use_temporary_table(self) -> None:
        create = f"create temporary table mine as select {self.number} n"
        assert run_statements(self.session, "drop table if exists mine", create, "select n from mine") == [
            (self.number,)
        ]

    def run_invalid_query(self) -> None:
        try:
            run_statements(self.session, "select nothing from in_orc")
        except exc.OperationalError as error:
            assert "10004" in str(error)
        else:
            raise AssertionError("an invalid statement succeeded")

    def cancel(self) -> None:
        cursor = self.session.cursor()
        cursor.execute(ENDLESS_QUERY, async_=True)
        cursor.cancel()
        cursor.close()

    def disconnect_abruptly(self) -> None:
        """Closes one socket with a partly read result, and another during its handshake."""
        session = self.skep.connect(auth="NOSASL")
        cursor = session.cursor(arraysize=5)
        cursor.execute("select n from in_textfile")
        assert cursor.fetchone() == (0,)
        session._transport.close()
        with socket.create_connection(("127.0.0.1", self.skep.port)) as connection:
            connection.sendall(b"\x01\x00\x00")


ACTIONS = {"use_variable": 20, "run_aggregate": 25, "run_rest_query": 15, "reconnect": 20, "overwrite_partition": 5}
ACTIONS |= {"use_temporary_table": 4, "run_invalid_query": 5, "cancel": 1, "disconnect_abruptly": 5}


def measure_resource_usage(skep: Skep) -> dict[str, float]:
    files = len(os.listdir(f"/proc/{skep.process.pid}/fd"))
    return {
        "MB": read_process_status(skep, "VmRSS") / 1000,
        "files": files,
        "threads": read_process_status(skep, "Threads"),
    }


def run_soak_test(skep: Skep, clients: int, seconds: float, mean_delay_seconds: float) -> bool:
    for storage in ["orc", "parquet", "textfile"]:
        skep.run(f"create table in_{storage} stored as {storage} as select n from {generate_numbers(ROWS)}")
    skep.run("create table latest (n int) partitioned by (client int)")
    completed_actions: list[str] = []
    stopping = threading.Event()

    def run_client(client: Client) -> None:
        while not stopping.wait(client.random.expovariate(1 / mean_delay_seconds)):
            [action] = client.random.choices(list(ACTIONS), list(ACTIONS.values()))
            try:
                getattr(client, action)()
            except Exception:
                traceback.print_exc()
                action = "FAILED"
            completed_actions.append(action)
        client.session.close()

    threads = [threading.Thread(target=run_client, args=[Client(skep, number)]) for number in range(clients)]
    for thread in threads:
        thread.start()
    quarters = []
    for quarter in range(4):
        samples = []
        for _ in range(30):
            time.sleep(seconds / 120)
            samples.append(measure_resource_usage(skep))
        quarters.append({key: statistics.median(sample[key] for sample in samples) for key in ALLOWED_GROWTH})
        print(
            f"quarter {quarter + 1}:",
            ", ".join(f"{value:.0f} {key}" for key, value in quarters[-1].items()),
            flush=True,
        )
    stopping.set()
    for thread in threads:
        thread.join()
    time.sleep(1)
    sessions = len(requests.get(f"{skep.http}/api/v1/sessions").json())
    print(
        f"{len(completed_actions)} actions in {get_server_cpu_seconds(skep):.0f} s of the server's CPU:"
        f" {dict(Counter(completed_actions))}"
    )
    print(f"afterwards: {measure_resource_usage(skep)}, {sessions - 1} sessions left")
    is_steady = all(quarters[3][key] - quarters[1][key] <= allowed for key, allowed in ALLOWED_GROWTH.items())
    return is_steady and sessions == 1 and "FAILED" not in completed_actions and "panicked" not in skep.log.read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=5, help="a client's mean wait between actions, in seconds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="skep-soak-") as directory:
        skep = Skep(Path(directory))
        try:
            has_passed = run_soak_test(skep, arguments.clients, arguments.seconds, arguments.pause)
        finally:
            skep.kill()
    sys.exit(0 if has_passed else "The soak test failed")


if __name__ == "__main__":
    main()
