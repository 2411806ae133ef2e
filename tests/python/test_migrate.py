"""`skep migrate`. The source is another Skep, unless SKEP_TEST_HIVE is the URL of a disposable Hive on this machine."""

import os
import re

import pytest
from harness import Skep, run_skep

pytestmark = pytest.mark.sqlite_only

WAREHOUSE = r"""
drop database if exists moving cascade;
create database moving comment 'it\'s theirs' location 'file:{files}/moving.db' with dbproperties ('team'='bi');
use moving;
create table kinds (n int comment 'it\'s 中文', f float, d double, m decimal(9,2), b boolean, s string,
    c char(3), raw binary, born date, seen timestamp, list array<int>, pairs map<string,int>,
    nested struct<`from`:int,b:string>)
    row format delimited fields terminated by '|' collection items terminated by ' ' null defined as ''
    tblproperties ('external.table.purge'='true', 'auto.purge'='true');
load data local inpath '{files}/kinds.txt' into table kinds;
create table sorted (a int, b string) clustered by (a) sorted by (b desc) into 2 buckets stored as orc;
create table days (a int, b string) partitioned by (dt string, n int) row format delimited fields terminated by ',';
load data local inpath '{files}/commas.txt' into table days partition (dt='a:b', n=1);
alter table days add partition (dt="it's", n=2) location 'file:{files}/elsewhere';
alter table days add columns (c int);
alter table days set serdeproperties ('field.delim'=' ');
load data local inpath '{files}/spaces.txt' into table days partition (dt='spaces', n=1);
alter table days set fileformat orc;
insert into table days partition (dt='orc', n=1) select 7, 'o', 8;
create view z_inner (x, y) as select a,{tab}b from days where n = 1;
create view a_outer as select count(*) n from z_inner
"""
DAYS = [(1, "x", None, "a:b", 1), (2, "e", None, "it's", 2), (4, "y", 5, "spaces", 1), (7, "o", 8, "orc", 1)]


class Source:
    def __init__(self, url, files):
        self.url, self.files = url, files

    def run(self, script):
        completed = run_skep("-u", self.url, "-S", "-e", script)
        assert completed.returncode == 0, completed.stderr

    def migrate(self, *arguments):
        return run_skep("migrate", "--from", self.url, "--only", "moving", *arguments)

    def read_files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.files.rglob("*")}


@pytest.fixture
def source(tmp_path, request):
    files = tmp_path / "theirs/local"
    (files / "elsewhere").mkdir(parents=True)
    (files / "elsewhere/0").write_text("2,e\n")
    (files / "commas.txt").write_text("1,x,3\n")
    (files / "spaces.txt").write_text("4 y 5\n")
    kinds = "1|1.1|0.002|10.50|true|北|a|YQ==|2024-02-29|2024-02-29 01:02:03.5|1 2|k\x031|1 b\n2|||100.00\n"
    (files / "kinds.txt").write_text(kinds)
    url = os.environ.get("SKEP_TEST_HIVE")
    if not url:
        server = Skep(files.parent)
        request.addfinalizer(server.kill)
        url = server.url
    source = Source(url, files)
    source.run(WAREHOUSE.format(files=files, tab="\t"))
    return source


def test_a_warehouse_migrates_into_a_data_directory(source, start_skep, tmp_path):
    before, data_options = source.read_files(), ["--data-dir", tmp_path / "data"]
    dry_run = source.migrate(*data_options, "--dry-run")
    assert dry_run.returncode == 0 and not (tmp_path / "data").exists(), dry_run.stdout + dry_run.stderr

    completed = source.migrate(*data_options, "--verify")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    for report in [dry_run.stdout, completed.stdout]:
        assert "6 added, 0 updated, 0 dropped, 0 unchanged, 0 not taken; 4 new partitions" in report
    assert (
        "3 tables with 6 rows are the same" in completed.stdout
        and f"--allow-local {source.files}\n" in completed.stderr
    )

    skep = start_skep("--allow-local", source.files)
    assert skep.run("use moving", "select * from days order by a") == DAYS
    assert skep.query_scalar("select n from a_outer") == 3
    assert skep.run("describe kinds")[0] == ("n", "int", "it's 中文")
    assert re.search("CLUSTERED BY.*`b` DESC.*2 BUCKETS", str(skep.run("show create table sorted")))
    assert source.read_files() == before


def test_drop_never_deletes_source_files(source, start_skep):
    # The worst case: Skep's warehouse directory is the source's.
    skep = start_skep("--allow-local", source.files, "--hiveconf", f"hive.metastore.warehouse.dir=file:{source.files}")
    before = source.read_files()
    assert source.migrate("--to", skep.url).returncode == 0
    skep.run(
        "use moving",
        "alter table days set tblproperties ('external.table.purge'='true')",
        "alter table days drop partition (n=2) purge",
        "drop table days purge",
        "alter table kinds set tblproperties ('EXTERNAL'='FALSE')",
        "drop table kinds",
        "drop table sorted",
        "use default",
        "drop database moving cascade",
    )
    assert before.items() <= source.read_files().items()


def test_a_second_run_applies_source_changes(source, start_skep):
    skep = start_skep("--allow-local", source.files)
    assert source.migrate(*skep.options).returncode == 0
    assert "0 added, 0 updated, 0 dropped, 6 unchanged" in source.migrate(*skep.options).stdout
    skep.run("create table moving.ours as select 1 n", "create table moving.taken (n int)")
    source.run("""use moving; insert into table days partition (dt='new', n=3) select 9, 'n', 9; drop view a_outer;
        alter table kinds change n id int; create table fresh (n int); create table taken (s string)""")

    dry_run = source.migrate(*skep.options, "--only", "moving.days", "--dry-run")
    assert skep.run("show tables in moving like 'fresh|a_outer'") == [("a_outer",)]
    completed = source.migrate(*skep.options)
    for report in [dry_run, completed]:
        assert "1 added, 2 updated, 1 dropped, 3 unchanged, 1 not taken; 1 new partitions" in report.stdout
        assert report.returncode == 2 and "moving.taken: Skep has a table of its own" in report.stdout
    assert (
        skep.query_scalar("select sum(id) from moving.kinds") == 3
        and skep.query_scalar("select n from moving.ours") == 1
    )

    source.run(f"""use moving; alter table days drop partition (dt='orc');
        alter table days partition (dt='a:b', n=1) set location 'file:{source.files}/elsewhere'""")
    source.migrate(*skep.options)
    assert skep.run("select a from moving.days order by a") == [(2,), (2,), (4,), (9,)]
    assert "migrating" not in str(skep.run("show tables in moving"))


def test_inaccessible_locations_are_reported(source, skep):
    for options in [["--dry-run"], []]:
        completed = source.migrate("--to", skep.url, *options)
        assert completed.returncode == 2 and re.search(r"table moving\.days: .*--allow-local", completed.stdout), (
            completed.stdout
        )
    assert re.search(r"view moving\.z_inner: .*Table not found", completed.stdout)
    completed = source.migrate("--to", skep.url, "--map-location", f"file:{source.files}=file:{skep.local_directory}")
    assert f"table moving.kinds: Skep finds nothing at file:{skep.local_directory}/moving.db/kinds" in completed.stdout


def test_verify_reports_differences(source, skep):
    for path, data in source.read_files().items():
        copy = skep.local_directory / path.relative_to(source.files)
        (copy.parent if data else copy).mkdir(parents=True, exist_ok=True)
        if data:
            copy.write_bytes(data.replace(b"0.002", b"0.003").replace(b"2,e\n", b"2,e\n3,f\n"))
    completed = source.migrate(
        "--to", skep.url, "--verify", "--map-location", f"file:{source.files}=file:{skep.local_directory}"
    )
    assert (
        completed.returncode == 2 and "moving.kinds: Both have 2 rows, but other values in d\n" in completed.stdout
    ), completed.stdout
    assert (
        "moving.days: The source has 4 rows, and Skep 5. Partitions that differ: 1, such as it's/2" in completed.stdout
    )
