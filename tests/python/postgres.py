"""A temporary Postgres on loopback. As a program, it runs a command with SKEP_TEST_POSTGRES set to its URL."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def find_free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def find_program(name: str) -> str:
    """Debian does not put the server's programs on the PATH."""
    return max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=name)


class Postgres:
    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="skep-postgres-"))
        self.port = find_free_port()
        self.url = f"postgres://skep@127.0.0.1:{self.port}"
        self._database_ids = itertools.count()
        # Postgres refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.directory, self._user)
        # The cleanup process waits for EOF on its input, which occurs when this process exits, even on SIGKILL.
        stop = f"{find_program('pg_ctl')} --pgdata=data --mode=immediate --wait stop"
        script = f'cat; {stop}; rm -rf "$0"'
        self._cleanup_process = subprocess.Popen(
            ["sh", "-c", script, self.directory],
            stdin=subprocess.PIPE,
            cwd=self.directory,
            user=self._user,
            start_new_session=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._run_tool("initdb", "--pgdata=data", "--username=skep", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()

    def start(self) -> None:
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        self._run_tool("pg_ctl", "--pgdata=data", "--log=log", "--wait", f"--options={options}", "start")

    def stop(self) -> None:
        self._run_tool("pg_ctl", "--pgdata=data", "--mode=immediate", "--wait", "stop")

    def remove(self) -> None:
        self._cleanup_process.communicate()

    def new_database(self) -> str:
        """Creates an empty database and returns its URL."""
        name = f"test_{next(self._database_ids)}"
        subprocess.run(["psql", "-q", f"{self.url}/postgres", "-c", f"create database {name}"], check=True)
        return f"{self.url}/{name}"

    def _run_tool(self, name: str, *arguments: str) -> None:
        command = [find_program(name), *arguments]
        subprocess.run(command, cwd=self.directory, user=self._user, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    postgres = Postgres()
    try:
        sys.exit(subprocess.run(sys.argv[1:], env={**os.environ, "SKEP_TEST_POSTGRES": postgres.url}).returncode)
    finally:
        postgres.remove()
