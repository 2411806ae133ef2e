"""The benchmark's workloads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import md5
from pathlib import Path

import datasets
import tpcds
from datasets import Table
from engines import CODECS, TEXT, Storage


@dataclass(frozen=True)
class Workload:
    name: str
    tables: Callable[[], list[Table]]
    storage: Storage
    #: Named queries. A conversion times the copy from text, and runs them only to check it.
    queries: Callable[[], dict[str, str]] = field(repr=False)
    is_conversion: bool = False
    #: DuckDB's version of each query, if that differs.
    in_duckdb: dict[str, str] = field(default_factory=dict)
    runs_on_clickhouse: bool = True


LOG_QUERIES = {
    "group": "select city_id, count(*) views from log group by city_id order by views desc, city_id limit 20",
    "distinct": "select count(distinct session_id) from log",
    "like": "select count(*) from log where url like '%/cart/%' and referer like '%src=3'",
    "point": f"select track_time, url from log where session_id = '{md5(b'7000').hexdigest().upper()}'",
}
#: Reads every value of the log.
EVERY_COLUMN = {"all": f"select {', '.join(f'max({n}), count({n})' for n in datasets.LOG_COLUMNS.split())} from log"}
NULL_JOIN = {
    "join": "select region, count(*), sum(amount) from clicks left join users on user_id = id group by region",
}
TIME = "'%Y-%m-%d %H:%M:%S'"
RANKED = """select count(*), sum(id)
    from (select id, row_number() over (partition by user_id order by unixtime, id) n from events) t where n <= 3"""
CASTS = """select sum(cast(quantity as bigint)), max(cast(amount as double)), sum(cast(amount as decimal(12,2)))
    from events"""
EXTRACT = "select max(regexp_extract(url, '/([0-9]+)[?]src=', 1)) from events"
MONEY = "select sum(price * (1 - discount) * (1 + discount)), max(price + discount) from events"
#: The most used functions: each query for Hive, then for DuckDB.
FUNCTIONS = {
    "get_json_object": (
        "select max(get_json_object(payload, '$.device.os')) from events",
        "select max(json_extract_string(payload, '$.device.os')) from events",
    ),
    "regexp_extract": (EXTRACT, EXTRACT),
    "split and explode": (
        "select part, count(*) from events lateral view explode(split(tags, ',')) t as part group by part",
        "select part, count(*) from (select unnest(string_split(tags, ',')) part from events) group by part",
    ),
    "unix_timestamp": (
        "select sum(unix_timestamp(created)) from events",
        f"select sum(epoch(strptime(created, {TIME}))::bigint) from events",
    ),
    "from_unixtime": (
        "select max(from_unixtime(unixtime)) from events",
        f"select max(strftime(make_timestamp(unixtime * 1000000), {TIME})) from events",
    ),
    "date_format": (
        "select max(date_format(created, 'yyyy/MM/dd HH')) from events",
        "select max(strftime(created::timestamp, '%Y/%m/%d %H')) from events",
    ),
    "collect_set": (
        "select sum(length(s)) from (select concat_ws(',', collect_set(tag)) s from events group by user_id) t",
        "select sum(length(s)) from (select string_agg(distinct tag, ',') s from events group by user_id)",
    ),
    "row_number": (RANKED, RANKED),
    "casts": (CASTS, CASTS),
    "decimal arithmetic": (MONEY, MONEY),
}
#: Queries on TPC-H's tables, each dominated by the operator that begins its name.
OPERATORS = {
    "join": "select count(*), sum(o_custkey) from lineitem join orders on l_orderkey = o_orderkey",
    "join, two keys": """select count(*), sum(ps_availqty)
        from lineitem join partsupp on l_partkey = ps_partkey and l_suppkey = ps_suppkey""",
    "aggregate": "select max(n) from (select l_partkey, count(*) n from lineitem group by l_partkey) t",
    "aggregate, strings": "select max(n) from (select l_comment, count(*) n from lineitem group by l_comment) t",
    "window": """select sum(n)
        from (select rank() over (partition by l_partkey order by l_shipdate) n from lineitem) t""",
    "window, sum": """select max(n)
        from (select sum(l_linenumber) over (partition by l_suppkey order by l_shipdate) n from lineitem) t""",
    "sort": "select sum(n) from (select rank() over (order by o_comment) n from orders) t",
}

ORC, PARQUET = Storage("orc", "zlib"), Storage("parquet", "snappy")
STORAGES = [
    *(Storage("text", codec) for codec in ["none", *CODECS]),
    *(Storage("orc", codec) for codec in ["none", "zlib", "snappy", "lz4", "zstd", "lzo"]),
    *(Storage("parquet", codec) for codec in ["none", "snappy", "gzip", "zstd"]),
    *(Storage(name, codec) for name in ["sequencefile", "rcfile", "avro"] for codec in ["none", "deflate", "snappy"]),
    Storage("json"),
    Storage("csv"),
]


def create_workloads(root: Path, rows: int, scale: float) -> list[Workload]:
    def log() -> list[Table]:
        return [datasets.generate_log(root, rows)]

    def wide_log() -> list[Table]:
        return [datasets.generate_wide_log(root, rows // 2)]

    def small_files() -> list[Table]:
        return [datasets.generate_small_files(root, log()[0], min(10_000, rows // 20))]

    def tpch_queries() -> dict[str, str]:
        return {f"q{number}": query for number, query in enumerate(datasets.extract_tpch_queries(root), 1)}

    # CSV cannot tell NULL from the empty string.
    def every_column(storage: Storage) -> Callable[[], dict[str, str]]:
        return (LOG_QUERIES if storage.format == "csv" else EVERY_COLUMN).copy

    tpch = partial(datasets.generate_tpch, root, scale)
    tpcds_tables, tpcds_queries = partial(tpcds.load_tables, root, scale), partial(tpcds.load_queries, root, scale)
    return [
        *(Workload(f"log/{storage}", log, storage, LOG_QUERIES.copy) for storage in [TEXT, ORC, PARQUET]),
        *(Workload(f"tpch/{storage}", tpch, storage, tpch_queries) for storage in [ORC, PARQUET, TEXT]),
        Workload(f"tpcds/{PARQUET}", tpcds_tables, PARQUET, tpcds_queries, runs_on_clickhouse=False),
        *(Workload(f"wide/{storage}", wide_log, storage, LOG_QUERIES.copy) for storage in [TEXT, ORC]),
        Workload("null-join", partial(datasets.generate_clicks_and_users, root, rows * 5), PARQUET, NULL_JOIN.copy),
        Workload(
            "functions",
            lambda: [datasets.generate_events(root, rows * 5)],
            PARQUET,
            {name: hive for name, (hive, _) in FUNCTIONS.items()}.copy,
            in_duckdb={name: duckdb for name, (_, duckdb) in FUNCTIONS.items()},
            runs_on_clickhouse=False,
        ),
        Workload("operators", tpch, PARQUET, OPERATORS.copy, runs_on_clickhouse=False),
        Workload("small-files", small_files, TEXT, LOG_QUERIES.copy),
        *(Workload(f"write/{storage}", log, storage, every_column(storage), True) for storage in STORAGES),
        *(Workload(f"read/{storage}", log, storage, every_column(storage)) for storage in STORAGES),
    ]


#: The default workloads.
HEADLINE = [
    *["server", "log/text", f"log/{ORC}", f"tpch/{ORC}", f"tpch/{PARQUET}"],
    *[f"write/{ORC}", f"write/{PARQUET}", "write/text-gzip"],
]
