"""An existing hive-site.xml, core-site.xml and .hiverc."""

import os
import subprocess
from xml.sax.saxutils import escape

import pytest
from harness import BINARY, run_skep, run_statements
from postgres import find_free_port
from pyhive import exc, hive

pytestmark = pytest.mark.sqlite_only


def write_site_file(directory, name, values, final=()):
    directory.mkdir(exist_ok=True)
    rows = [
        f"<property><name>{key}</name><value>{escape(str(value))}</value><final>{str(key in final).lower()}</final>"
        "</property>"
        for key, value in values.items()
    ]
    (directory / f"{name}-site.xml").write_text(f"<?xml version='1.0'?><configuration>{''.join(rows)}</configuration>")
    return directory


def test_a_server_reads_its_settings_from_the_files(tmp_path, request):
    port, http_port = find_free_port(), find_free_port()
    core = {"base": "/data", "mapred.reduce.tasks": 3, "fs.other.secret.key": "hush-1", "http.port": http_port}
    hadoop_directory = write_site_file(tmp_path / "hadoop", "core", core, final=["mapred.reduce.tasks"])
    values = {
        "hive.server2.thrift.port": port,
        "hive.server2.thrift.http.port": "${http.port}",
        "hive.server2.thrift.http.path": "gateway/hive",
        "hive.server2.thrift.bind.host": "localhost",
        "hive.server2.idle.session.timeout": 0,
        "hive.metastore.warehouse.dir": "${base}/warehouse",
        "mapreduce.job.reduces": 5,
        "javax.jdo.option.ConnectionPassword": "hush-2",
        "javax.jdo.option.ConnectionURL": "jdbc:mysql://db/hive?password=hush-3",
        "copy": "${fs.other.secret.key}",
        "outside": "${env.OUTSIDE}",
        "hive.conf.restricted.list": "hive.mapred.mode",
    }
    hive_directory = write_site_file(tmp_path / "hive", "hive", values)
    (hive_directory / ".hiverc").write_text(
        "add archive /tools.zip;\n-- a note\nset hivevar:a=1; set b=1;\nset hivevar:c=1"
    )
    variables = {
        **os.environ,
        "HADOOP_CONF_DIR": str(hadoop_directory),
        "HIVE_CONF_DIR": str(hive_directory),
        "OUTSIDE": "hush-4",
    }
    command = [BINARY, "serve", "--data-dir", tmp_path / "data", "--allow-local", tmp_path]
    server = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)
    request.addfinalizer(server.kill)
    assert f"127.0.0.1:{http_port}" in "".join(server.stdout.readline() for _ in range(3))

    session = hive.connect("127.0.0.1", port, configuration={"b": "2"})
    assert run_statements(session, "select ${a}, ${b}, ${c}, ${mapreduce.job.reduces}") == [(1, 2, 1, 3)]
    run_statements(session, "create table t (n int)")
    assert (tmp_path / "data/fs/data/warehouse/t").is_dir()
    assert "hush" not in str(
        [run_statements(session, sql) for sql in ["set -v", "set copy", "select '${copy}${outside}'"]]
    )
    for sql, cause in [
        ("set hive.mapred.mode=strict", "Cannot modify"),
        (f"dfs -cat file:{hive_directory}/hive-site.xml", "belongs"),
    ]:
        with pytest.raises(exc.OperationalError, match=cause):
            run_statements(session, sql)
    url = f"jdbc:hive2://127.0.0.1:{http_port}/;transportMode=http;httpPath=gateway/hive"
    assert run_skep("-u", url, "-e", "select 1").returncode == 0


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hive.server2.authentication", "KERBEROS"),
        ("hive.server2.authentication", "PAM"),
        ("hadoop.security.authentication", "kerberos"),
        ("hive.server2.use.SSL", "true"),
        ("hive.security.authorization.enabled", "true"),
        ("hive.server2.enable.doAs", "true"),
        ("hive.security.command.whitelist", "set,reset"),
        ("hive.server2.builtin.udf.blacklist", "reflect,xpath"),
    ],
)
def test_unsupported_security_settings_are_rejected_by_name(start_skep, tmp_path, key, value):
    directory = write_site_file(tmp_path / "conf", "hive", {key: value})
    completed = run_skep(
        "serve", "--data-dir", tmp_path / "data", "--conf-dir", directory, "--port", "0", "--http-port", "0"
    )
    assert completed.returncode == 1 and key in completed.stderr
    assert start_skep("--conf-dir", directory, "--hiveconf", f"{key}=").query_scalar("select 1") == 1


def test_a_bind_host_beyond_loopback_still_needs_authentication(tmp_path):
    directory = write_site_file(tmp_path / "conf", "hive", {"hive.server2.thrift.bind.host": "0.0.0.0"})
    assert "--auth none" in run_skep("serve", "--data-dir", tmp_path, "--conf-dir", directory).stderr


def test_the_shell_runs_hiverc(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".hiverc").write_text("add archive /tools.zip;\nset hive.cli.print.header=true;\n")
    directory = write_site_file(tmp_path / "conf", "hive", {"answer": 42})
    completed = run_skep("--data-dir", tmp_path / "data", "--conf-dir", directory, "-e", "select ${hiveconf:answer} a")
    assert (completed.returncode, completed.stdout) == (0, "a\n42\n") and "ARCHIVE" in completed.stderr
