"""The benchmark's data, which is generated as text on first use and cached."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb


@dataclass(frozen=True)
class Table:
    name: str
    #: Names and Hive types.
    columns: tuple[tuple[str, str], ...]
    #: The directory of its text files.
    text: Path
    separator: str
    #: For a table too large to cache as text: commands that each write one part to the directory appended to them.
    parts: tuple[tuple[str, ...], ...] = ()

    def iterate_text_directories(self) -> Iterator[Path]:
        """Yields the directories of the table's text. Each exists until the next one is requested."""
        if not self.parts:
            yield self.text
        for command in self.parts:
            with tempfile.TemporaryDirectory(dir=self.text.parent) as directory:
                subprocess.run([*command, directory], check=True)
                [file] = Path(directory).rglob("*.tbl")
                yield file.parent

    def format_columns(self) -> str:
        return ", ".join(f"{name} {kind}" for name, kind in self.columns)


def create_once(directory: Path, create: Callable[[Path], object]) -> Path:
    """Calls `create(directory)`, unless an earlier run completed it."""
    marker_file = directory.with_name(directory.name + ".done")
    if not marker_file.exists():
        print(f"making {directory}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        create(directory)
        marker_file.touch()
    return directory


def parse_columns(declaration: str) -> tuple[tuple[str, str], ...]:
    """Parses `a b:int`, where a bare name is a string and `money` is a decimal."""
    pairs = (column.partition(":") for column in declaration.split())
    return tuple((name, {"": "string", "money": "decimal(15,2)"}.get(kind, kind)) for name, _, kind in pairs)


def generate_table(directory: Path, name: str, declaration: str, query: str) -> Table:
    options = "format csv, delimiter '\t', header false, quote '', nullstr '\\N'"
    create_once(directory, lambda output: duckdb.sql(f"copy ({query}) to '{output}/data' ({options})"))
    return Table(name, parse_columns(declaration), directory, "\t")


def build_url_expression(salt: int) -> str:
    """A URL of a shop, where a few pages get most of the visits."""
    kind = f"['item', 'list', '搜索', 'cart'][1 + (hash(i, {salt}) % 4)::int]"
    number = f"(pow((1 + hash(i, {salt + 1}) % 1000000) / 1e6, -2.5)::bigint % 90000)"
    return f"'http://shop.example/' || {kind} || '/' || {number} || '?src=' || hash(i, {salt + 2}) % 9"


LOG_COLUMNS = "track_time url session_id referer ip end_user_id city_id"


def build_log_query(rows: int, extra: str = "") -> str:
    return f"""
        select strftime(timestamp '2013-05-19' + to_seconds(i * 86400 // {rows}), '%Y-%m-%d %H:%M:%S'),
            {build_url_expression(10)}, upper(md5(visit::varchar)),
            case when hash(i, 2) % 3 > 0 then {build_url_expression(20)} end,
            concat_ws('.', 10, hash(visit, 3) % 256, hash(visit, 4) % 256, hash(visit, 5) % 256),
            case when hash(visit, 6) % 2 = 0 then hash(visit, 7) % 100000000 end, hash(visit, 8) % 400 {extra}
        from (select range i, range // 12 + (hash(range, 1) % 5000)::bigint visit from range({rows}))"""


def generate_log(root: Path, rows: int) -> Table:
    """A web log of 7 string columns. A visit has about 12 rows, mixed with those of the other visits of its time."""
    return generate_table(root / f"log-{rows}/text", "log", LOG_COLUMNS, build_log_query(rows))


def generate_wide_log(root: Path, rows: int) -> Table:
    """The log with 29 more columns, of few and many values."""
    extra = "".join(f", 'v' || hash(i, {100 + n}) % {3 ** (1 + n % 10)}" for n in range(29))
    names = LOG_COLUMNS + "".join(f" extra_{n}" for n in range(29))
    return generate_table(root / f"wide-{rows}/text", "log", names, build_log_query(rows, extra))


def generate_clicks_and_users(root: Path, rows: int) -> list[Table]:
    """A large table, 30% of whose keys are NULL, and the small one that it joins."""
    clicks = f"select case when hash(range) % 10 >= 3 then hash(range, 1) % 50000 end, range % 977 from range({rows})"
    users = "select range, 'region ' || range % 31 from range(50000)"
    return [
        generate_table(root / f"clicks-{rows}/text", "clicks", "user_id:bigint amount:int", clicks),
        generate_table(root / "users/text", "users", "id:bigint region", users),
    ]


def generate_events(root: Path, rows: int) -> Table:
    """The kinds of column that scripts apply functions to."""
    payload = """json_object('id', i, 'device', json_object('os', 'os' || hash(i, 1) % 7, 'build', hash(i, 2) % 900),
        'page', 'page ' || hash(i, 3) % 5000, 'items', [i % 13, i % 101])"""
    query = f"""
        select i, hash(i, 4) % 100000, {payload}, {build_url_expression(10)}, 'tag' || hash(i, 5) % 40,
            concat_ws(',', 'a' || hash(i, 6) % 50, 'b' || hash(i, 7) % 50, 'c' || hash(i, 8) % 50, 'd' || i % 3),
            strftime(make_timestamp(unixtime * 1000000), '%Y-%m-%d %H:%M:%S'), unixtime, hash(i, 9) % 10000000,
            printf('%.2f', hash(i, 13) % 10000000 / 100), printf('%.2f', hash(i, 14) % 10000000 / 100),
            printf('%.2f', hash(i, 15) % 30 / 100)
        from (select range i, 1500000000 + (hash(range) % 100000000)::bigint unixtime from range({rows}))"""
    declaration = "id:bigint user_id:bigint payload url tag tags created unixtime:bigint quantity amount"
    return generate_table(root / f"events-{rows}/text", "events", f"{declaration} price:money discount:money", query)


def generate_small_files(root: Path, table: Table, files: int) -> Table:
    """The start of `table`, 20 rows to a file."""

    def split(directory: Path) -> None:
        with (table.text / "data").open("rb") as lines:
            for number in range(files):
                (directory / f"{number:06}_0").write_bytes(b"".join(lines.readline() for _ in range(20)))

    return Table(table.name, table.columns, create_once(root / f"small-{files}/text", split), table.separator)


TPCH = {
    "region": "r_regionkey:int r_name r_comment",
    "nation": "n_nationkey:int n_name n_regionkey:int n_comment",
    "supplier": "s_suppkey:bigint s_name s_address s_nationkey:int s_phone s_acctbal:money s_comment",
    "customer": "c_custkey:bigint c_name c_address c_nationkey:int c_phone c_acctbal:money c_mktsegment c_comment",
    "part": "p_partkey:bigint p_name p_mfgr p_brand p_type p_size:int p_container p_retailprice:money p_comment",
    "partsupp": "ps_partkey:bigint ps_suppkey:bigint ps_availqty:int ps_supplycost:money ps_comment",
    "orders": "o_orderkey:bigint o_custkey:bigint o_orderstatus o_totalprice:money o_orderdate:date o_orderpriority"
    " o_clerk o_shippriority:int o_comment",
    "lineitem": "l_orderkey:bigint l_partkey:bigint l_suppkey:bigint l_linenumber:int l_quantity:money"
    " l_extendedprice:money l_discount:money l_tax:money l_returnflag l_linestatus l_shipdate:date"
    " l_commitdate:date l_receiptdate:date l_shipinstruct l_shipmode l_comment",
}


#: From this scale on, the text is not kept.
LARGE_SCALE = 10


def generate_tpch(root: Path, scale: float) -> list[Table]:
    def table(name: str) -> Table:
        command = (str(Path(sys.executable).with_name("tpchgen-cli")), "-s", f"{scale:g}", "--tables", name)
        directory = root / f"tpch-{scale:g}/{name}/text"
        if scale < LARGE_SCALE:
            create_once(directory, lambda output: subprocess.run([*command, "-o", output], check=True))
            return Table(name, parse_columns(TPCH[name]), directory, "|")
        count = max(1, round(scale * {"lineitem": 1, "orders": 0.2, "partsupp": 0.2}.get(name, 0)))
        parts = tuple((*command, "--parts", str(count), "--part", str(part + 1), "-o") for part in range(count))
        return Table(name, parse_columns(TPCH[name]), directory, "|", parts)

    return [table(name) for name in TPCH]


#: For each query in order, a substring that no other query contains.
TPCH_MARKERS = [
    *["sum_qty", "min(ps_supplycost)", "o_shippriority", "order_count", "'ASIA'", "l_discount BETWEEN"],
    *["supp_nation", "mkt_share", "sum_profit", "c_comment", "ps_availqty) AS value", "high_line_count", "custdist"],
    *["promo_revenue", "total_revenue", "supplier_cnt", "avg_yearly", "o_totalprice", "SM CASE", "forest%"],
    *["numwait", "cntrycode"],
]


def extract_tpch_queries(root: Path) -> list[str]:
    """The 22 queries, taken from the text of DuckDB's TPC-H extension, which need not match the installed DuckDB."""
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "duckdb-extension-tpch==1.5.5", "--target"]
    directory = create_once(root / "tpch-queries", lambda output: subprocess.run([*install, str(output)], check=True))
    [extension] = directory.rglob("*.duckdb_extension")
    matches = re.findall(rb"((?:SELECT|WITH)\s[\n -~]{100,});\n*\0", extension.read_bytes())
    texts = [" ".join(text.decode().split()) for text in matches]
    queries = []
    for marker in TPCH_MARKERS:
        [query] = [text for text in texts if marker in text]
        # Two constructs that Hive lacks.
        query = query.replace("c_phone FROM 1 FOR 2", "c_phone, 1, 2")
        query = query.replace("count(o_orderkey)", "count(o_orderkey) AS c_count").replace(" (c_custkey, c_count)", "")
        queries.append(query)
    return queries
