"""Hive's own JDBC driver and Beeline, on both transports."""

from pathlib import Path

import pytest
from harness import ENDLESS_QUERY, run_beeline, run_java


@pytest.mark.parametrize("transport", ["binary", "http"])
def test_the_driver(skep, transport):
    url = skep.url if transport == "binary" else skep.http_url
    completed = run_java(Path(__file__).with_name("JdbcCheck.java"), url, ENDLESS_QUERY)
    assert completed.stdout.splitlines()[-1:] == ["ok"], completed.stderr[-3000:]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("transport", ["sasl", "nosasl", "http"])
def test_beeline_loads_and_converts_a_log(skep, transport):
    url = {"sasl": skep.url, "nosasl": skep.url + ";auth=noSasl", "http": skep.http_url}[transport]
    (skep.local_directory / "log.tsv").write_text("/a\t200\n/b\t404\n/a\t200\n")
    script = skep.local_directory / "job.sql"
    script.write_text("""
        create table log(url string, status int) row format delimited fields terminated by '\\t';
        load data local inpath '${directory}/log.tsv' into table log;
        create table packed stored as orc as select * from log;
        select url, count(*) n from packed group by url order by url;
        select * from nowhere;
    """)
    completed = run_beeline(
        "-u",
        url,
        "--hivevar",
        f"directory={skep.local_directory}",
        "--outputformat=csv2",
        "--silent=true",
        "-f",
        script,
    )
    assert "url,n\n/a,2\n/b,1\n" in completed.stdout
    assert completed.returncode == 2 and "(state=42S02,code=10001)" in completed.stderr
