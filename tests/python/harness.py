"""Helpers that start Skep and connect real clients to it."""

import importlib.util
import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyhive import hive

BINARY = os.environ.get("SKEP_BINARY", str(Path(__file__).parents[2] / "target/debug/skep"))

# The tests must not read the configuration of a Hive installation on this machine.
os.environ |= {"HADOOP_CONF_DIR": "", "HIVE_CONF_DIR": ""}


class Skep:
    """A server on free ports. Statements can access `local_directory` on the local disk."""

    def __init__(
        self,
        root: Path,
        metastore: str | None = None,
        arguments: Sequence[str | Path] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.data = root / "data"
        self.local_directory = root / "local"
        self.local_directory.mkdir(exist_ok=True)
        self.warehouse = self.data / "fs/user/hive/warehouse"
        self.log = root / "server.log"
        #: The arguments that point any `skep` command at this server's data.
        self.options = ["--data-dir", str(self.data), *(["--metastore", metastore] if metastore else [])]
        self.arguments = arguments
        self.start(environment)

    def start(self, environment: Mapping[str, str] | None = None) -> None:
        ports = ["--port", "0", "--http-port", "0"]
        command = [
            BINARY,
            "serve",
            *self.options,
            *ports,
            "--allow-local",
            str(self.local_directory),
            *map(str, self.arguments),
        ]
        # Kills the server if the test process dies.
        command = ["setpriv", "--pdeathsig", "KILL", *command]
        variables = {**os.environ, "TZ": "UTC", **(environment or {})}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=variables)
        assert self.process.stdout
        banner = "".join(self.process.stdout.readline() for _ in range(3))
        match = re.search(r"(jdbc:hive2://[^:]+:(\d+)\S*)\s+Console\s+(\S+:(\d+))/", banner)
        assert match, self.log.read_text()
        self.url, self.port, self.http, self.http_port = match[1], int(match[2]), match[3], int(match[4])
        self.http_url = f"jdbc:hive2://127.0.0.1:{self.http_port}/default;transportMode=http;httpPath=cliservice"
        self._connection: Any = None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def connect(self, **options: Any) -> Any:
        """Opens a new PyHive session."""
        return hive.connect("127.0.0.1", self.port, **options)

    def run(self, *statements: str) -> list[tuple]:
        """Runs `statements` in a session that is reused between calls, and returns the rows of the last one."""
        self._connection = self._connection or self.connect()
        return run_statements(self._connection, *statements)

    def query_scalar(self, sql: str) -> Any:
        [[value]] = self.run(sql)
        return value


def run_statements(connection: Any, *statements: str) -> list[tuple]:
    rows: list[tuple] = []
    for sql in statements:
        cursor = connection.cursor()
        cursor.execute(sql)
        rows = cursor.fetchall() if cursor.description else []
        cursor.close()
    return rows


def run_skep(*arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Runs `skep` and waits for it to exit."""
    return subprocess.run([BINARY, *map(str, arguments)], input=stdin, capture_output=True, text=True, timeout=120)


def run_java(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs a class, or a `.java` file, with the jars of Hive 2.3 and Hadoop on the class path."""
    pyspark = importlib.util.find_spec("pyspark")
    assert pyspark and pyspark.origin, "run tests/setup first"
    options = ["-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-Duser.timezone=UTC"]
    command = ["java", *options, "-cp", f"{Path(pyspark.origin).parent}/jars/*", *map(str, arguments)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)


def run_beeline(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return run_java("org.apache.hive.beeline.BeeLine", *arguments)


def wait_until(condition: Callable[[], object], timeout_seconds: float = 30) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} seconds"
        time.sleep(0.02)


#: A query that needs no table and runs for hours.
ENDLESS_QUERY = """
select count(distinct hash(a.pos, b.pos, c.pos) % 1000)
from (select posexplode(split(space(9999), ' '))) a
cross join (select posexplode(split(space(9999), ' '))) b
cross join (select posexplode(split(space(9999), ' '))) c"""


def generate_numbers(count: int) -> str:
    """Returns a subquery named `numbers` whose column `n` has the values 0 to `count - 1`."""
    return f"(select pos n from (select posexplode(split(space({count - 1}), ' '))) exploded) numbers"
