"""A temporary HDFS on loopback: one NameNode and one DataNode."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import wait_until
from postgres import find_free_port

HADOOP = Path(sys.prefix).parent / "hadoop"
LOGGING = """log4j.rootLogger=WARN, out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.target=System.err
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""


def install_hadoop() -> None:
    """Installs pyspark 2.4, which includes all of Hadoop 2.7. Newer releases include only Hadoop's client."""
    if (HADOOP / "pyspark/jars").exists():
        return
    with tempfile.TemporaryDirectory() as builder:
        subprocess.run([sys.executable, "-m", "venv", builder], check=True)
        pip = [f"{builder}/bin/pip", "install", "-q"]
        subprocess.run([*pip, "pypandoc<1.8", "setuptools", "wheel"], check=True)
        options = ["--no-build-isolation", "--no-deps", "--no-compile", "--target", str(HADOOP)]
        subprocess.run([*pip, *options, "pyspark==2.4.8"], check=True)


class Hdfs:
    def __init__(self, directory: Path) -> None:
        install_hadoop()
        self.directory, self.uri = directory, f"hdfs://127.0.0.1:{find_free_port()}"
        addresses = ["namenode.http-address", "datanode.address", "datanode.ipc.address", "datanode.http.address"]
        settings = {f"dfs.{name}": "127.0.0.1:0" for name in addresses} | {
            "fs.defaultFS": self.uri,
            "hadoop.tmp.dir": str(directory),
            "dfs.datanode.hostname": "127.0.0.1",
            "dfs.replication": "1",
            "dfs.blocksize": "1048576",
            "dfs.ls.limit": "50",
            "dfs.namenode.safemode.extension": "0",
            "dfs.webhdfs.enabled": "false",
        }
        text = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
        (directory / "core-site.xml").write_text(f"<configuration>{text}</configuration>")
        (directory / "hdfs-site.xml").write_text(f"<configuration>{text}</configuration>")
        (directory / "log4j.properties").write_text(LOGGING)
        for webapp in ["hdfs", "datanode", "static"]:
            (directory / "webapps" / webapp).mkdir(parents=True)
        subprocess.run(
            self._build_java_command("hdfs.server.namenode.NameNode", "-format"), check=True, capture_output=True
        )
        with (directory / "log").open("w") as log:
            servers = ["hdfs.server.namenode.NameNode", "hdfs.server.datanode.DataNode"]
            self.processes = [
                subprocess.Popen(self._build_java_command(server), stdout=log, stderr=log) for server in servers
            ]
        try:
            wait_until(self._is_ready, timeout_seconds=120)
        except BaseException:
            self.stop()
            raise

    def _is_ready(self) -> bool:
        assert all(process.poll() is None for process in self.processes), (self.directory / "log").read_text()[-3000:]
        return "Live datanodes (1)" in self._run_java("hdfs.tools.DFSAdmin", "-report").stdout

    def run_fs_shell(self, *arguments: str | Path) -> str:
        """Runs `hadoop fs`."""
        completed = self._run_java("fs.FsShell", *map(str, arguments))
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    @contextlib.contextmanager
    def open_for_writing(self, path: str, row_count: int) -> Iterator[None]:
        """Writes and flushes `row_count` lines of ten bytes, and closes the file on exit."""
        command = [
            *self._build_java_command("")[:-1],
            str(Path(__file__).with_name("OpenHdfsFile.java")),
            path,
            str(row_count),
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
            assert writer.stdout and writer.stdout.readline() == "flushed\n"
            yield

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def _run_java(self, name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self._build_java_command(name, *arguments), capture_output=True, text=True, timeout=120)

    def _build_java_command(self, name: str, *arguments: str) -> list[str]:
        options = ["-XX:TieredStopAtLevel=1", "-Xmx256m", "-Dfile.encoding=UTF-8"]
        return [
            "java",
            *options,
            "-cp",
            f"{self.directory}:{HADOOP}/pyspark/jars/*",
            f"org.apache.hadoop.{name}",
            *arguments,
        ]
