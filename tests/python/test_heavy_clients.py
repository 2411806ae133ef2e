"""Clients that take minutes to install, and are cached. Run these tests with `tests/run -m heavy`."""

import datetime
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import generate_numbers

pytestmark = [pytest.mark.heavy, pytest.mark.sqlite_only, pytest.mark.timeout(1800)]

CACHE = Path(sys.prefix).parent
SCRIPTS = Path(__file__).with_name("heavy")
MIN_NODE_VERSION = 26


def run_command(*command, directory=None, **variables):
    completed = subprocess.run(command, cwd=directory, env={**os.environ, **variables}, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout[-3000:] + completed.stderr[-3000:]
    return completed.stdout


def install_environment(name, *packages):
    """Installs `packages` in a Python environment, and returns its `bin` directory."""
    if not (CACHE / name / "installed").exists():
        run_command(sys.executable, "-m", "venv", CACHE / name)
        run_command(CACHE / name / "bin/pip", "install", "-q", *packages)
        (CACHE / name / "installed").touch()
    return CACHE / name / "bin"


@pytest.mark.parametrize("transport", ["tcp", "plain", "http"])
def test_node(skep, transport):
    version = run_command("node", "--version")
    assert int(version.removeprefix("v").split(".")[0]) >= MIN_NODE_VERSION, f"Node.js {MIN_NODE_VERSION} is required"
    modules = CACHE / "node/node_modules"
    if not modules.exists():
        run_command("npm", "install", "--prefix", modules.parent, "hive-driver@1")
    skep.run(f"create table t as select n, array(n) a, if(n = 1, null, 'x') s from {generate_numbers(250)}")
    port = skep.http_port if transport == "http" else skep.port
    actual = json.loads(run_command("node", SCRIPTS / "hive_driver.js", transport, str(port), NODE_PATH=str(modules)))
    assert actual == {"data": [{"n": n, "a": [n], "s": None if n == 1 else "x"} for n in range(250)], "tables": ["t"]}


def test_dbt(skep, tmp_path):
    dbt, project = install_environment("dbt", "dbt-hive") / "dbt", tmp_path / "project"
    target = {"type": "hive", "host": "127.0.0.1", "port": skep.port, "schema": "shop", "use_http_transport": False}
    target |= {"use_ssl": False, "usage_tracking": False}
    incremental = "materialized='incremental', incremental_strategy='insert_overwrite', partition_by='day'"
    checks = [{"name": "totals", "columns": [{"name": "day", "data_tests": ["unique", "not_null"]}]}]
    files = {
        "dbt_project.yml": json.dumps({"name": "shop", "profile": "shop"}),
        "profiles.yml": json.dumps({"shop": {"target": "test", "outputs": {"test": target}}}),
        "seeds/sales.csv": "price,day\n1,mon\n2,mon\n4,tue\n",
        "models/totals.sql": "{{ config(materialized='table', file_format='orc') }}"
        "select sum(price) * {{ var('times') }} total, day from {{ ref('sales') }} group by day",
        "models/best.sql": "select max(total) total from {{ ref('totals') }}",
        "models/history.sql": "{{ config(" + incremental + ") }} select * from {{ ref('totals') }}"
        "{% if is_incremental() %} where day = 'tue' {% endif %}",
        "models/schema.yml": json.dumps({"version": 2, "models": checks}),
    }
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    for times in [1, 10]:
        log = run_command(dbt, "build", "--vars", f"times: {times}", directory=project, DO_NOT_TRACK="1")
        assert "PASS=6" in log
    assert skep.run("select * from shop.history order by day") == [(3, "mon"), (40, "tue")]
    assert skep.query_scalar("select total from shop.best") == 40


def test_superset(skep, tmp_path):
    programs = install_environment(
        "superset",
        "apache-superset",
        "pyhive",
        "thrift",
        "thrift-sasl",
        "pure-sasl",
        "cachetools",
        "rich",
        "flask-caching<2.4",
    )
    (tmp_path / "config.py").write_text("SECRET_KEY = 'only for this test' * 3\nWTF_CSRF_ENABLED = False\n")
    variables = {"SUPERSET_HOME": str(tmp_path), "SUPERSET_CONFIG_PATH": str(tmp_path / "config.py")}
    admin = "fab create-admin --username admin --password admin --firstname a --lastname b --email a@example.com"
    for command in ["db upgrade", admin, "init"]:
        run_command(programs / "superset", *command.split(), **variables)
    skep.run(
        "create table sales(sold timestamp, price int) partitioned by (shop string)",
        "insert into sales partition (shop='a') values ('2024-02-28 10:00:00', 1), ('2024-03-01 11:00:00', 2)",
        "create view cheap as select * from sales where price = 1",
    )
    uri = f"hive://127.0.0.1:{skep.port}/default"
    actual = json.loads(
        run_command(programs / "python", SCRIPTS / "superset_check.py", uri, **variables).splitlines()[-1]
    )

    def to_epoch_millis(month, number):
        return datetime.datetime(2024, month, number, tzinfo=datetime.UTC).timestamp() * 1000

    assert actual["tables"] == [["cheap", "view"], ["sales", "table"]]
    assert actual["charts"] == {
        "P1D": [[to_epoch_millis(2, 28), 1], [to_epoch_millis(3, 1), 2]],
        # Superset's SQL for a week goes back 7 days less the day of the week, here from a Wednesday and a Friday.
        "P1W": [[to_epoch_millis(2, 24), 1], [to_epoch_millis(2, 28), 2]],
        "P1M": [[to_epoch_millis(2, 1), 1], [to_epoch_millis(3, 1), 2]],
        "P3M": [[to_epoch_millis(1, 1), 3]],
    }
