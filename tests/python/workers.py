"""A scheduler and its workers, on free ports."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness import BINARY, wait_until


class Member:
    """One `skep scheduler` or `skep worker`."""

    def __init__(self, log: Path, arguments: Sequence[str | Path], prefix: Sequence[str] = ()) -> None:
        self.log = log
        with log.open("w") as errors:
            command = [*prefix, BINARY, *map(str, arguments)]
            # Differs from the server's time zone, which a worker must still use.
            variables = {**os.environ, "TZ": "Asia/Tokyo"}
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=variables)
        assert self.process.stdout
        found = re.search(r":(\d+)$", self.process.stdout.readline())
        assert found, log.read_text()
        self.port = int(found[1])

    def wait_for(self, text: str) -> None:
        wait_until(lambda: text in self.log.read_text())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    """Starts without workers. `shared` are the arguments of every process, including the server."""

    def __init__(self, root: Path, shared: Sequence[str | Path] = ()) -> None:
        self.root, self.shared = root, shared
        self.members: list[Member] = []
        self.scheduler = self.start("scheduler", "--port", "0", *shared)
        self.address = f"127.0.0.1:{self.scheduler.port}"
        #: For `skep serve`, so that every statement that reads a file runs on the cluster.
        self.arguments = ["--scheduler", self.address, "--hiveconf", "hive.exec.mode.local.auto=false", *shared]

    def start(self, *arguments: str | Path, prefix: Sequence[str] = ()) -> Member:
        self.members.append(Member(self.root / f"{arguments[0]}-{len(self.members)}.log", arguments, prefix))
        return self.members[-1]

    def add_worker(self, *arguments: str | Path, prefix: Sequence[str] = ()) -> Member:
        own = ["--scheduler", self.address, "--work-dir", str(self.root / f"work-{len(self.members)}")]
        worker = self.start("worker", *own, *self.shared, *arguments, prefix=prefix)
        worker.wait_for("joined")
        return worker

    def list_shuffle_files(self) -> list[Path]:
        found = (Path(directory, name) for directory, _, names in os.walk(self.root) for name in names)
        return [file for file in found if file.suffix == ".arrow"]

    def stop(self) -> None:
        for member in self.members:
            member.kill()
        assert not any("panicked" in member.log.read_text() for member in self.members)
