"""Random joins, subqueries, groupings and windows match DuckDB, on one core, on all cores and on a cluster."""

import os
from collections import Counter

import duckdb
import pytest
from random_queries import TABLES, Generator

QUERIES = int(os.environ.get("SKEP_RANDOM_QUERIES", 150))
FORMATS = ["textfile", "orc tblproperties ('orc.compress'='NONE')", "parquet", "rcfile"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("seed", "padding", "settings"),
    [
        (1, 0, []),
        (2, 30_000, ["mapred.max.split.size=100000"]),
        (3, 30_000, ["mapred.max.split.size=100000", "hive.auto.convert.join=false", "hive.map.aggr=false"]),
    ],
)
def test_random_queries_agree_with_duckdb(skep, seed, padding, settings):
    compare_with_duckdb(skep, seed, padding, settings, QUERIES)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("seed", "settings"), [(4, []), (5, ["hive.auto.convert.join=false", "hive.map.aggr=false"])])
def test_random_queries_on_a_cluster_agree_with_duckdb(start_skep, cluster, tmp_path, seed, settings):
    for _ in range(2):
        cluster.add_worker("--allow-local", tmp_path)
    compare_with_duckdb(start_skep(*cluster.arguments), seed, 0, ["mapred.max.split.size=30", *settings], QUERIES // 10)


def compare_with_duckdb(skep, seed, padding, settings, count):
    generator, duckdb_connection = Generator(seed), duckdb.connect()
    for table, stored_as in zip(TABLES, FORMATS, strict=True):
        rows = ", ".join(str(row).replace("None", "null") for row in generator.generate_rows())
        duckdb_connection.execute(f"create table {table} (a int, b int, c int); insert into {table} values {rows}")
        # The padding makes the files large enough to be split between cores.
        columns = "(pad string, a int, b int" + (") partitioned by (c int)" if table == "t_parts" else ", c int)")
        skep.run(
            f"create table {table} {columns} stored as {stored_as}",
            f"insert into {table} select space({padding}), * from (values {rows}) v",
        )
    skep.run(*(f"set {setting}" for setting in settings))
    failures = []
    for _ in range(count):
        sql = generator.generate_statement()
        try:
            expected = Counter(duckdb_connection.execute(sql).fetchall())
        except duckdb.NotImplementedException:
            continue
        try:
            if Counter(skep.run(sql)) != expected:
                failures.append(f"wrong: {sql}")
        except Exception as error:
            failures.append(f"{error.args[0].status.errorMessage}: {sql}")
    assert not failures, f"{len(failures)} failures:\n" + "\n\n".join(sorted(failures, key=len)[:6])
