"""A Postgres metastore accepts only its own data directory, wherever that has been moved."""

import shutil
import subprocess

import pytest
from harness import run_skep

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def run_shell(data_directory, url, sql="select n from t"):
    return run_skep("--data-dir", data_directory, "--metastore", url, "-S", "--outputformat=plain", "-e", sql)


def test_another_directory_is_refused_before_and_after_a_crash(start_skep, url, tmp_path):
    skep = start_skep(metastore=url)
    skep.run("create table t as select 1 n")
    for _ in range(2):
        second = run_skep("serve", "--data-dir", tmp_path / "second", "--metastore", url, "--port=0", "--http-port=0")
        assert second.returncode == 1 and f"belongs to the data directory {skep.data}" in second.stderr
        skep.kill()
    assert run_shell(skep.data, url).stdout == "1\n"


@pytest.mark.parametrize("move", [shutil.move, lambda source, target: shutil.copytree(source, target, symlinks=True)])
def test_a_directory_can_be_moved_after_a_crash(start_skep, url, tmp_path, move):
    skep = start_skep(metastore=url)
    skep.run("create table t as select 1 n")
    skep.kill()
    move(skep.data, tmp_path / "moved")
    assert run_shell(tmp_path / "moved", url).stdout == "1\n"
    assert "belongs to the data directory" in run_shell(skep.data, url).stderr


def test_a_copy_is_refused_once_the_original_is_in_use(start_skep, url, tmp_path):
    skep = start_skep(metastore=url)
    skep.run("create table t as select 1 n")
    shutil.copytree(skep.data, tmp_path / "copy", symlinks=True)
    assert "a running process still uses" in run_shell(tmp_path / "copy", url).stderr
    skep.kill()
    assert run_shell(skep.data, url).stdout == "1\n"
    assert "outdated copy" in run_shell(tmp_path / "copy", url).stderr


def test_a_lost_directory_can_be_replaced(url, tmp_path):
    assert run_shell(tmp_path / "lost", url, "create view t as select 1 n").returncode == 0
    assert "DELETE FROM data_directory" in run_shell(tmp_path / "new", url).stderr
    subprocess.run(["psql", "-q", url, "-c", "DELETE FROM data_directory"], check=True)
    assert run_shell(tmp_path / "new", url).stdout == "1\n"


def test_partitions_are_read_from_a_latin1_database(postgres, tmp_path):
    create = "create database latin1 encoding 'LATIN1' locale 'C' template template0"
    subprocess.run(["psql", "-q", f"{postgres.url}/postgres", "-c", create], check=True)
    script = """create table t(n int) partitioned by (p string, q int); insert into t values (1, 'ÿé', 1), (2, 'a', 2);
        select sum(n) from t; select n from t where p = 'ÿé'; select n from t where q = 2;
        select count(*) from t where p = '北京'"""
    completed = run_shell(tmp_path, f"{postgres.url}/latin1", script)
    assert completed.stdout.split() == ["3", "1", "2", "0"], completed.stderr
