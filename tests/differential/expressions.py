"""Random expressions over a table of edge values, built so that their arguments have compatible types."""

import random
import re
from dataclasses import dataclass

# Each column's type and values. The table pairs them at random, and adds NULLs.
COLUMNS: dict[str, tuple[str, list[str]]] = {
    "t": ("tinyint", ["0", "1", "-1", "7", "127", "-128"]),
    "h": ("smallint", ["0", "2", "-3", "300", "32767", "-32768"]),
    "i": ("int", ["0", "1", "-1", "15", "-250", "86400", "2147483647", "-2147483648"]),
    "l": ("bigint", ["0", "3", "-5", "1580461200", "9007199254740993", "9223372036854775807", "-9223372036854775808"]),
    "f": ("float", ["0", "1.1", "-2.5", "0.001", "16777217", "1e10", "3.4e38", "NaN"]),
    "d": (
        "double",
        ["0", "0.5", "-1.5", "1.005", "2.675", "1e-7", "1e7", "123456789.125", "1e300", "-Infinity", "NaN"],
    ),
    "m": ("decimal(10,2)", ["0", "1", "-0.5", "2.5", "12.35", "-1000", "99999999.99"]),
    "w": ("decimal(38,10)", ["0", "0.0000000001", "-3.1415926535", "1234567890123456789.5", "9" * 27]),
    "s": (
        "string",
        ["", " ", "a", "Hello World", "  padded ", "añb中", "a,b,,c,", "k1:v1,k2:v2", "%_", "O'Neil", "aaa"],
    ),
    "n": (
        "string",
        ["0", "1", "-1.9", "+7", "1e3", "1.", ".5", "007", "128", "1d", "0x1F", "2147483648", "abc", "NaN"],
    ),
    "z": ("string", ["2020-02-29", "2021-1-3", "1969-12-31 23:59:59", "2015-03-08 02:30:00.125", "9999-12-31", "x"]),
    "v": ("varchar(5)", ["", "a", "ab ", "12", "añb中"]),
    "c": ("char(4)", ["", "a", "ab", " 12", "añb中"]),
    "b": ("boolean", ["true", "false"]),
    "a": ("date", ["1970-01-01", "1969-12-31", "2000-02-29", "2019-12-30", "2021-01-31", "1900-03-01", "9000-12-31"]),
    "p": (
        "timestamp",
        ["1970-01-01 00:00:00", "1969-12-31 23:59:58.5", "2020-11-01 08:30:00", "2024-02-29 12:00:00.123456789"],
    ),
    "j": (
        "string",
        [
            '{"a":1,"b":{"c":[1,2.50,"x"]}}',
            '{"a":[{"b":1},{"b":[2,3]}]}',
            '[{"a":null},[4,5]]',
            '{"a":"x\\u00e9"} z',
            "{a:1}",
        ],
    ),
    "u": (
        "string",
        ["http://u:p@h.org:80/a/b?k=v&x=#f", "HTTPS://h?k", "ftp://h:x/", "file:/a", "h.org/a", "s3://b/k"],
    ),
}

# The columns and literals of each kind.
LEAVES: dict[str, list[str]] = {
    "small": ["t", "0", "1", "2", "3", "-1", "-2", "5"],
    "int": ["t", "h", "i", "l", "0", "1", "-7", "3Y", "10L", "2147483647"],
    "number": ["f", "d", "m", "w", "n", "1.5", "-0.25", "2.5D", "100BD", "1e2"],
    "text": ["s", "s", "n", "v", "c", "''", "'a'", "'b'", "','", "' '"],
    "bool": ["b", "true", "false"],
    "time": ["a", "p", "z", "date '2020-01-31'", "timestamp '2001-02-03 04:05:06.7'"],
    "array": ["split(s, ',')", "array(s, n)"],
    "regex": [
        "','",
        "''",
        r"'\\s+'",
        r"'(\\w)(\\w*)'",
        "'(a*)'",
        "'^(.)'",
        "'(?i)(h|W)'",
        "'([^a-c]+)$'",
        "'(?<=a)(.)'",
    ],
    "like": ["'a%'", "'%b%'", "'_'", "'%a_b%'", r"'\\%\\_'", "'%'", "s"],
    "pattern": [
        "'yyyy-MM-dd'",
        "'yyyyMMdd'",
        "'yy/M/d h:m:s a'",
        "'EEE MMMM D w W F u k K S'",
        "'YYYY-ww'",
        "'yyyy-MM-dd HH'",
    ],
    "path": [
        "'$'",
        "'$.a'",
        "'$.b.c'",
        "'$.b.c[1]'",
        "'$.a.b'",
        "'$.a[*].b'",
        "'$[0].a'",
        "'$[*]'",
        "'$[1][0]'",
        "'a'",
    ],
    "part": [f"'{part}'" for part in "HOST PATH QUERY REF PROTOCOL FILE AUTHORITY USERINFO host".split()],
    "zone": ["'PST'", "'Europe/London'", "'GMT+05:30'", "'Nowhere'"],
}
# The kinds that can be substituted for another.
SUBSTITUTE_KINDS = {"int": ["small"], "number": ["int", "number"]}


def expand_template(template: str, words: str) -> list[str]:
    return [template.replace("@", word) for word in words.split()]


FORMS: dict[str, list[str]] = {
    "int": [
        *expand_template("({int} @ {int})", "+ - * % & | ^"),
        *expand_template("cast({number} as @)", "tinyint smallint int bigint"),
        *expand_template("@({int}, {small})", "pmod shiftleft shiftright shiftrightunsigned"),
        *expand_template("@({text})", "length ascii hash crc32 octet_length"),
        *expand_template("@({text}, {text})", "instr locate find_in_set levenshtein"),
        *expand_template("@({time})", "year quarter month day dayofweek weekofyear unix_timestamp"),
        *expand_template("@(p)", "hour minute second"),
        *expand_template("hash(@)", "t h i l f d m w b a p v c {array}"),
        *expand_template("@({int}, -1)", "round bround"),
        "locate({text}, {text}, {small})",
        "datediff({time}, {time})",
        "unix_timestamp(z, {pattern})",
        "unix_timestamp(date_format(p, {pattern}), {pattern})",
        "size({array})",
        "field({text}, {text}, {text})",
        "factorial({small})",
        "cast(p as bigint)",
        "(- {int})",
        "(~ {int})",
    ],
    "number": [
        *expand_template("({number} @ {number})", "+ - * / %"),
        *expand_template("cast({number} as @)", "float double decimal(5,1) decimal(38,18)"),
        *expand_template(
            "@({number})", "abs sign floor ceil round bround sqrt cbrt exp ln log2 log10 sin asin atan degrees radians"
        ),
        *expand_template("@({number}, 2)", "round bround"),
        *expand_template("@({number}, {number})", "pmod pow log greatest least"),
        *expand_template("@({int}, {int})", "coalesce nvl"),
        "round({number}, -1)",
        "if({bool}, m, {int})",
        "months_between({time}, {time})",
        "cast(p as double)",
    ],
    "text": [
        *expand_template(
            "@({text})", "upper lower trim ltrim rtrim reverse initcap soundex hex md5 sha1 mask mask_last_n"
        ),
        *expand_template("cast({@} as string)", "number bool int"),
        *expand_template("cast({text} as @)", "char(3) varchar(2)"),
        *expand_template("@({text}, {small})", "substr repeat"),
        *expand_template("@({text}, {small}, {text})", "lpad rpad"),
        *expand_template("@({text}, {text}, {text})", "concat concat_ws translate replace"),
        *expand_template("@({int})", "bin hex chr"),
        "substr({text}, {small}, {small})",
        "substring_index({text}, {text}, {small})",
        "regexp_extract({text}, {regex}, 0)",
        "regexp_extract({text}, {regex})",
        "regexp_replace({text}, {regex}, '<$0>')",
        "concat_ws('|', {array})",
        "concat_ws('|', map_values(str_to_map({text})))",
        "{array}[{small}]",
        "conv(n, 16, -10)",
        "conv({int}, 10, 36)",
        "base64(binary({text}))",
        "hex(unbase64({text}))",
        "hex(unhex(n))",
        "hex(encode({text}, 'UTF-16'))",
        "format_number({number}, 2)",
        "format_number({number}, '#,##0.0#')",
        "printf('%5d|%-4s|%,.2f|%e|%g', {int}, {text}, d, f, d)",
        "elt({small}, {text}, {text})",
        "get_json_object(j, {path})",
        "parse_url(u, {part})",
        "parse_url(u, 'QUERY', 'k')",
        "date_format({time}, {pattern})",
        "from_unixtime(i, {pattern})",
        "case when {bool} then {text} else {number} end",
        "case {int} when {int} then {text} end",
        "last_day({time})",
        "next_day({time}, 'tue')",
        "add_months({time}, {small})",
        "trunc({time}, 'MM')",
        "string(p - a)",
    ],
    "bool": [
        *expand_template("({number} @ {number})", "= <> < >= <=>"),
        *expand_template("({text} @ {text})", "= < <=>"),
        *expand_template("({bool} @ {bool})", "and or ="),
        *expand_template("(@ < {time})", "a p"),
        "(not {bool})",
        "({number} between {number} and {number})",
        "({int} in ({int}, {int}))",
        "({text} in ({text}, null))",
        "({text} like {like})",
        "({text} rlike {regex})",
        "({number} is null)",
        "array_contains({array}, s)",
        "cast({int} as boolean)",
    ],
    "time": [
        *expand_template("@({time}, {small})", "date_add date_sub"),
        *expand_template("cast({time} as @)", "date timestamp"),
        *expand_template("@(p, {zone})", "from_utc_timestamp to_utc_timestamp"),
        *expand_template("(@ + interval '1-1' year to month)", "a p"),
        *expand_template("(@ - interval '1 2:3:4.5' day to second)", "a p"),
        *expand_template("cast(@ as timestamp)", "i m"),
        "to_date({time})",
    ],
    "array": ["split({text}, {regex})", "sort_array({array})", "map_keys(str_to_map({text}))"],
}


@dataclass
class Expression:
    sql: str
    parts: list["Expression"]

    def list_subexpressions(self) -> list[str]:
        return [self.sql, *(sql for part in self.parts for sql in part.list_subexpressions())]


def generate_expression(kind: str, depth: int, rng: random.Random) -> Expression:
    kind = rng.choice([kind, *SUBSTITUTE_KINDS.get(kind, [])])
    if depth == 0 or kind not in FORMS:
        return Expression(rng.choice(LEAVES[kind]), [])
    parts: list[Expression] = []

    def fill_slot(slot: re.Match[str]) -> str:
        parts.append(generate_expression(slot[1], rng.randrange(depth), rng))
        return parts[-1].sql

    return Expression(re.sub(r"\{(\w+)\}", fill_slot, rng.choice(FORMS[kind])), parts)


def generate_any_expression(rng: random.Random) -> Expression:
    [kind] = rng.choices(list(FORMS), [len(forms) for forms in FORMS.values()])
    return generate_expression(kind, 3, rng)


def build_table_statements(name: str, rows: int, rng: random.Random) -> list[str]:
    def format_literal(kind: str, value: str | None) -> str:
        if value is None or kind == "boolean":
            return value or "null"
        # Hive 2 mangles other characters in VALUES, so each value is hex-encoded.
        return f"decode(unhex('{value.encode().hex()}'), 'UTF-8')"

    def generate_row(number: int) -> str:
        cells = (
            f"cast({format_literal(kind, rng.choice([*values, None]))} as {kind})" for kind, values in COLUMNS.values()
        )
        return f"struct({number}, {', '.join(cells)})"

    values = ", ".join(generate_row(number) for number in range(rows))
    return [
        f"drop table if exists {name}",
        f"create table {name} as select inline(array({values})) as (id, {', '.join(COLUMNS)})",
    ]
