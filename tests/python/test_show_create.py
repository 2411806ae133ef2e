"""SHOW CREATE TABLE returns a statement that recreates the table."""

import pytest


@pytest.mark.parametrize(
    "statement",
    [
        r"""create external table t(`a b` int comment 'it\'s\n\u0024{x};', c struct<d:array<decimal(5,2)>>)
            comment '北京' partitioned by (p date comment 'day')
            row format delimited fields terminated by '\001' escaped by '\\'
            location '/some where'""",
        """create table t(a int, b string) clustered by (a) sorted by (b desc) into 4 buckets
            skewed by (a, b) on ((1, 'x'), (2, 'y')) stored as orc tblproperties ('orc.compress'='ZSTD')""",
        """create table t(a int not null, b string default 'x', c int check (c > 0),
            primary key (a) disable rely, constraint ordered check (a < c))""",
        "create table t(a int, b string) stored as avro",
        "create view t(x comment 'one', y) comment 'a view' as select 1, '--' -- the end",
    ],
    ids=["text", "buckets", "constraints", "avro", "view"],
)
def test_the_statement_recreates_the_table(skep, statement):
    def describe_table():
        return [row for row in skep.run("describe formatted t") if "Time" not in str(row)]

    skep.run(statement)
    before, create_statement = describe_table(), "\n".join(line for (line,) in skep.run("show create table t"))
    skep.run("drop table if exists t", "drop view if exists t", create_statement)
    assert describe_table() == before
