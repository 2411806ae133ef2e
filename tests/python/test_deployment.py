"""The release archive, and backup and restore by the steps in docs/deployment.md."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, Skep, run_skep

ROOT = Path(__file__).parents[2]


def run_command(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.sqlite_only
def test_the_archive_works_outside_the_checkout(tmp_path):
    # Compression of an unoptimised program would take most of a minute.
    (tmp_path / "gzip").write_text(f'#!/bin/sh\nexec {shutil.which("gzip")} -1 "$@"\n')
    (tmp_path / "gzip").chmod(0o755)
    variables = {**os.environ, "SKEP_BINARY": BINARY, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    archive = run_command(ROOT / "packaging/archive", tmp_path, env=variables).strip()
    run_command("sha256sum", "--check", f"{archive}.sha256", cwd=tmp_path)
    run_command("tar", "--extract", "--file", archive, "--strip-components=1", cwd=tmp_path)

    script = "create table t stored as orc as select 6 * 7 n; select n from t"
    assert run_command("bin/skep", "-S", "-e", script, cwd=tmp_path, env={"HOME": str(tmp_path)}) == "42\n"
    complete = "COMP_WORDS=(skep migrate --ver); COMP_CWORD=2; _skep skep --ver migrate; echo ${COMPREPLY[*]}"
    assert (
        run_command("bash", "-c", f". share/bash-completion/completions/skep; {complete}", cwd=tmp_path) == "--verify\n"
    )
    assert "ExecStart=/usr/local/bin/skep serve" in (tmp_path / "lib/systemd/system/skep.service").read_text()
    shutil.rmtree(tmp_path)


def test_a_backup_is_restored_elsewhere(skep, metastore, tmp_path, request):
    skep.run(
        "create database shop",
        "create table shop.sales (n int) partitioned by (day string) stored as orc",
        "insert into shop.sales values (1, 'a'), (2, 'b')",
        "create view shop.total as select sum(n) n from shop.sales",
        "create table gone as select 7 n",
        "drop table gone",
    )
    assert run_skep("user", "add", "ada", *skep.options, stdin="ada-pw\n").returncode == 0
    skep.process.terminate()
    assert skep.process.wait() == 0
    run_command("tar", "-C", skep.data, "-cf", tmp_path / "skep.tar", ".")
    if metastore:
        run_command("pg_dump", "--format=custom", f"--file={tmp_path}/catalog.dump", metastore)
    shutil.rmtree(skep.data)

    (tmp_path / "new/data").mkdir(parents=True)
    run_command("tar", "-C", tmp_path / "new/data", "-xf", tmp_path / "skep.tar")
    if metastore:
        metastore = request.getfixturevalue("postgres").new_database()
        run_command("pg_restore", "--no-owner", f"--dbname={metastore}", tmp_path / "catalog.dump")
    restored = Skep(tmp_path / "new", metastore)
    request.addfinalizer(restored.kill)
    restored.run("insert into shop.sales values (4, 'c')", "create table shop.more as select * from shop.sales")
    assert (
        restored.query_scalar("select n from shop.total") == restored.query_scalar("select sum(n) from shop.more") == 7
    )
    assert run_skep("user", "list", *restored.options).stdout == "ada\n"
    entry = run_skep("trash", "list", *restored.options).stdout.split()[0]
    assert run_skep("trash", "restore", entry, *restored.options).returncode == 0
    assert restored.query_scalar("select n from gone") == 7
