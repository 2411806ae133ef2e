"""Fixtures. A test that uses `skep` or `start_skep` runs on both metastores, unless it is marked `sqlite_only`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import Skep
from object_store import Bucket, Minio
from postgres import Postgres
from workers import Cluster


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "metastore" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("sqlite_only"):
        metafunc.parametrize("metastore", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def minio() -> Iterator[Minio]:
    server = Minio()
    yield server
    server.remove()


@pytest.fixture
def bucket(minio: Minio) -> Bucket:
    """An empty bucket for this test."""
    return minio.new_bucket()


@pytest.fixture
def metastore(request: pytest.FixtureRequest) -> str | None:
    """The URL of an empty Postgres database, or None for SQLite."""
    is_postgres = getattr(request, "param", "sqlite") == "postgres"
    return request.getfixturevalue("postgres").new_database() if is_postgres else None


@pytest.fixture
def start_skep(tmp_path: Path, metastore: str | None) -> Iterator[Callable[..., Skep]]:
    """Starts a server with extra arguments. The servers of one test share a data directory and a metastore."""
    servers: list[Skep] = []

    def start(*arguments: str | Path, **options: Any) -> Skep:
        servers.append(Skep(tmp_path, options.pop("metastore", metastore), arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
    assert not any("panicked" in server.log.read_text() for server in servers), servers[0].log.read_text()


@pytest.fixture
def skep(start_skep: Callable[..., Skep]) -> Skep:
    """A server for this test, with an empty data directory."""
    return start_skep()


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    """A scheduler, with no workers yet."""
    started = Cluster(tmp_path)
    yield started
    started.stop()
