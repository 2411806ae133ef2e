"""Very large generated statements, and statements that need more memory than the server has."""

import pytest
from harness import generate_numbers, run_statements
from pyhive import hive

pytestmark = pytest.mark.sqlite_only


def test_generated_sql(skep):
    skep.run(
        "create table t(n int, s string) stored as orc",
        "insert into t values " + ", ".join(f"({n}, 'v{n}')" for n in range(10_000)),
    )
    assert skep.query_scalar("select count(*) from t where " + " or ".join(f"n = {3 * n}" for n in range(3000))) == 3000
    assert (
        skep.query_scalar("select count(*) from t where " + " or ".join(f"n = {n} and s > 'v'" for n in range(3000)))
        == 3000
    )
    assert skep.query_scalar("select count(*) from t where " + " and ".join(f"n <> {n}" for n in range(3000))) == 7000
    assert (
        skep.query_scalar(f"select count(*) from t where n in ({', '.join(str(2 * n) for n in range(50_000))})") == 5000
    )
    assert (
        skep.query_scalar("select sum(n) from (" + " union all ".join(f"select {n} n" for n in range(2000)) + ") u")
        == 1999000
    )
    cases = " ".join(f"when n = {n} then {n}" for n in range(1000))
    assert skep.query_scalar(f"select sum(case {cases} end) from t") == 499500
    assert skep.query_scalar("select " + "(" * 400 + "1" + " + 1)" * 400) == 401
    joins = " ".join(f"join t t{n} on t{n}.n = t{n - 1}.n + 1" for n in range(1, 70))
    assert skep.query_scalar(f"select t69.n from t t0 {joins} where t0.n = 1") == 70


def test_exponential_and_recursive_statements_are_cheap_or_rejected(skep):
    doubling = ", ".join(
        f"c{n} as (select max(n) n from (from c{n - 1} select n union all from c{n - 1} select n + 1) u)"
        for n in range(1, 41)
    )
    assert skep.query_scalar(f"with c0 as (select 0 n), {doubling} select n from c40") == 40
    with pytest.raises(hive.OperationalError, match="levels deep"):
        skep.run("select " + "(" * 5000 + "1" + ")" * 5000)
    skep.run("create view v as select 1 n", "create view w as select * from v")
    with pytest.raises(hive.OperationalError, match="(?i)recursive"):
        skep.run("alter view v as select * from w")


def test_joins_sorts_and_groups_spill(start_skep):
    skep = start_skep("--memory-limit", "96MB")
    rows = 300_000
    skep.run(f"create table t stored as orc as select n, concat(n, space(200)) s from {generate_numbers(rows)}")
    cursor = skep.connect().cursor()
    cursor.execute("select count(*), max(length(a.s) + length(b.s)) from t a join t b on a.s = b.s and a.n = b.n")
    assert cursor.fetchall() == [(rows, 412)]
    assert any("spill" in line for line in cursor.fetch_logs())
    for map_side_aggregation in ["false", "true"]:
        skep.run(f"set hive.map.aggr={map_side_aggregation}")
        assert skep.run("select count(*), sum(c) from (select count(*) c from t group by s) g") == [(rows, rows)]
        lists = "select collect_list(s) l from t group by n % 500"
        assert skep.run(f"select count(*), sum(size(l)) from ({lists}) g") == [(500, rows)]
    skep.run("create table sorted as select * from t order by s desc")
    assert skep.query_scalar("select n from sorted limit 1") == 99999
    assert (
        skep.query_scalar("select sum(r) from (select rank() over (partition by n % 100 order by s) r from t) w")
        == 100 * 3000 * 3001 // 2
    )

    # Neither a window partition nor a list can spill, so these statements fail without affecting others.
    for sql in [
        "select count(m) from (select max(s) over () m from t) w",
        "select size(collect_list(s)) from t group by n < 0",
    ]:
        with pytest.raises(hive.OperationalError, match="memory"):
            skep.run(sql)
    assert run_statements(skep.connect(), "select count(*) from t") == [(rows,)]
