"""What each released format stored opens with unchanged values. The inputs are in make_upgrade_fixture.py."""

import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
from harness import run_skep
from make_upgrade_fixture import FORMATS

FIXTURES = sorted(path for path in Path(__file__).with_name("upgrade").iterdir() if path.is_dir())
# The fixtures' trash entries are older than the default retention.
RETENTION = ["--hiveconf", "fs.trash.interval=100000000"]
SCANS = [(1, "2021-03-04 05:06:07.089"), (2, "1500-02-20 23:00:01")]
PARCELS = [
    (1, "Zürich", Decimal("12.345"), True, "2021-03-04", '["a","b"]', '{"toll":3}', '{"width":0.5,"unit":"m"}'),
    (2, None, None, None, "1500-02-20", None, None, None),
]


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def data_directory(request, metastore, tmp_path):
    archive = request.param / ("postgres.tar.xz" if metastore else "sqlite.tar.xz")
    subprocess.run(["tar", "-C", tmp_path, "--no-same-owner", "-xf", archive], check=True)
    if metastore:
        load = ["psql", "-q", "-v", "ON_ERROR_STOP=1", "-f", tmp_path / "metastore.sql", metastore]
        subprocess.run(load, check=True, stdout=subprocess.DEVNULL)
    return tmp_path / "data"


def test_tables_partitions_and_views_keep_their_values(data_directory, start_skep):
    skep = start_skep(*RETENTION)
    skep.run("use depot")
    for name in FORMATS:
        columns = "id, label, weight, fragile, shipped, stops, fees, size"
        assert skep.run(f"select {columns} from parcels_{name} order by id") == PARCELS, name
    for zone in ["UTC", "America/Los_Angeles", "Asia/Tokyo"]:
        skep.run(f"set hive.local.time.zone={zone}")
        for table in ["scans_parquet", "scans_avro", *(f"parcels_{name}" for name in FORMATS)]:
            assert skep.run(f"select id, string(scanned) from {table} order by id") == SCANS, (table, zone)
    skep.run("insert into couriers values (3, 'Sato', 'Kobe')")
    couriers = [(1, "Okafor", "Lagos"), (2, "Lind", "Oslo"), (3, "Sato", "Kobe")]
    assert skep.run("select id, family_name, city from couriers order by id") == couriers
    routes = [(10, "north/east", 1), (20, "__HIVE_DEFAULT_PARTITION__", None), (30, "south", 2)]
    assert skep.run("select * from routes order by km") == routes
    assert skep.run("select * from long_routes order by km") == [(region, km) for km, region, _ in routes[1:]]


def test_an_interrupted_commit_is_rolled_back_and_the_trash_is_restored(data_directory, metastore, start_skep):
    assert any(path.read_text() == "partial\n" for path in data_directory.glob("fs/**/interrupted/*/*"))
    if metastore:
        other = run_skep("--data-dir", data_directory.with_name("other"), "--metastore", metastore, "-e", "select 1")
        assert "The metastore belongs to" in other.stderr
    skep = start_skep(*RETENTION)
    assert skep.run("select * from depot.interrupted order by p") == [("committed", 1), ("committed", 2)]
    entries = run_skep("trash", "list", *skep.options).stdout.splitlines()
    assert len(entries) == 2
    for entry in entries:
        assert run_skep("trash", "restore", entry.split()[0], *skep.options).stderr == ""
    assert skep.run("select * from depot.dropped") == [(4, 5)]
    assert skep.run("select * from depot.renamed") == [("first",)]
