"""Hadoop and pyorc read the output of ARCHIVE and CONCATENATE."""

import pyorc
import pytest
from harness import generate_numbers, run_java, run_skep

pytestmark = pytest.mark.sqlite_only


def test_hadoop_lists_and_reads_an_archive(skep):
    skep.run("create table t(s string) partitioned by (d string)", "alter table t add partition (d='1')")
    directory = skep.warehouse / "t/d=1"
    (directory / "inner").mkdir()
    # More files than one range of the index holds, and more bytes than one part.
    names = ["with space+plus", "inner/日志", *(f"part-{n}" for n in range(1200))]
    for name in names:
        (directory / name).write_text(f"{name}\n")
    skep.run("set hive.archive.enabled=true", "set har.partfile.size=4000", "alter table t archive partition (d='1')")
    assert len(list((directory / "data.har").glob("part-*"))) > 1
    assert sorted(skep.run("select s from t")) == sorted((name,) for name in names)

    (skep.local_directory / "core-site.xml").write_text("<configuration/>")
    shell = [f"-Xbootclasspath/a:{skep.local_directory}", "org.apache.hadoop.fs.FsShell"]
    archive = f"har://{directory}/data.har"
    listing = run_java(*shell, "-ls", "-R", "-C", archive).stdout.splitlines()
    assert sorted(line.partition("data.har/")[2] for line in listing) == sorted([*names, "inner"])
    contents = run_java(*shell, "-cat", f"{archive}/with*", f"{archive}/inner/*", f"{archive}/part-*")
    assert sorted(contents.stdout.splitlines()) == sorted(names)

    skep.run("alter table t unarchive partition (d='1')")
    assert all((directory / name).read_text() == f"{name}\n" for name in names)


def test_copied_stripes_keep_their_statistics(skep):
    skep.run("create table t(n int, s string) stored as orc tblproperties ('orc.compress'='NONE')")
    for start in (0, 2000):
        skep.run(f"insert into t select n + {start}, concat(n, space(1000)) from {generate_numbers(2000)}")
    skep.run("insert into t values (-1, 'a')", "insert into t values (-2, null)", "alter table t concatenate")
    [path] = (skep.warehouse / "t").iterdir()
    with path.open("rb") as file:
        reader = pyorc.Reader(file)
        assert [len(stripe) for stripe in reader.iter_stripes()] == [2000, 2000, 2]
        assert sorted(row[0] for row in reader) == list(range(-2, 4000))
        statistics = reader[1].statistics
        assert (statistics["minimum"], statistics["maximum"], statistics["sum"]) == (-2, 3999, sum(range(-2, 4000)))


def test_the_file_shell_has_exit_codes(skep):
    assert run_skep("fs", *skep.options, "-mkdir", "-p", "/a/b").returncode == 0
    assert run_skep("fs", *skep.options, "-test", "-d", "/a/b").returncode == 0
    assert run_skep("fs", *skep.options, "-test", "-e", "/a/c").returncode == 1
    assert run_skep("fs", *skep.options, "-ls", "-C", "/a").stdout == "/a/b\n"


def test_compare_storage_advice_produces_the_measured_size(skep):
    skep.run(f"create table t as select n, repeat('ab', int(n % 50)) s from {generate_numbers(2000)}")
    candidates = skep.run("set hive.exec.compress.output=true", "analyze table t compare storage")
    assert {row[0] for row in candidates} == {"TEXTFILE", "SEQUENCEFILE", "RCFILE", "AVRO", "ORC", "PARQUET"}
    for stored_as, codec, _, size, *_, advice in candidates:
        clause, *settings = advice.split("; ")
        skep.run("reset", "set hive.exec.compress.output=true", *settings, "drop table if exists u")
        [(_, _, _, actual_size, _, *actual, _, _)] = skep.run(
            f"create table u {clause} as select * from t", "show storage u"
        )
        assert actual == [stored_as, codec.replace("UNCOMPRESSED", "NONE")], advice
        assert actual_size == pytest.approx(size, rel=0.05), advice
