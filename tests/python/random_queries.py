"""Seeded random queries over small integer tables with NULLs, in the SQL that Hive and DuckDB share."""

import itertools
import random

TABLES = ["t_text", "t_orc", "t_parquet", "t_parts"]
COLUMNS = ["a", "b", "c"]


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.aliases = (f"x{n}" for n in itertools.count())

    def draw_boolean(self, probability: float) -> bool:
        return self.random.random() < probability

    def generate_rows(self) -> list[tuple[int | None, ...]]:
        values = [None, 0, 1, 1, 2, 3, 4, 5]
        return [tuple(self.random.choice(values) for _ in COLUMNS) for _ in range(self.random.randint(8, 14))]

    def generate_value(self, columns: list[str], depth: int) -> str:
        column, other = self.random.choice(columns), self.random.choice(columns)
        if depth > 0 and self.draw_boolean(0.1):
            call = self.random.choice(["count(*)", "max({})", "count({})", "sum({})", "count(distinct {})"])
            source, inner_columns = self.generate_relation(0)
            where = self.generate_correlation(inner_columns, columns, depth - 1)
            return f"(select {call.format(self.random.choice(inner_columns))} from {source} where {where})"
        simple_values = [column] * 5 + [f"({column} + {self.random.randint(0, 2)})", f"({column} - {other})"]
        return self.random.choice(
            [*simple_values, f"coalesce({column}, 1)", f"case when {other} > 2 then {column} else 0 end"]
        )

    def generate_condition(self, columns: list[str], depth: int) -> str:
        draw, value = self.random.random(), self.generate_value(columns, depth)
        if draw < 0.25:
            parts = self.generate_condition(columns, 0), self.generate_condition(columns, depth)
            return f"({parts[0]} {self.random.choice(['and', 'or'])} {parts[1]})"
        if draw < 0.5 and depth > 0:
            source, inner_columns = self.generate_relation(depth - 1)
            item = self.generate_value(inner_columns, 0)
            where = self.generate_correlation(inner_columns, columns, depth - 1)
            query = f"(select {item} from {source} where {where})"
            return self.random.choice(["exists", "not exists", f"{value} in", f"{value} not in"]) + f" {query}"
        operator, constant = (
            self.random.choice(["=", "<>", "<", ">=", "is not distinct from"]),
            self.random.randint(0, 4),
        )
        tests = [
            f"{operator} {constant}",
            f"{operator} {self.generate_value(columns, 0)}",
            "is null",
            "is not null",
            "in (1, 3)",
        ]
        return f"{'not ' * self.draw_boolean(0.15)}({value} {self.random.choice(tests)})"

    def generate_correlation(self, inner_columns: list[str], outer: list[str], depth: int) -> str:
        if self.draw_boolean(0.25):
            return self.generate_condition(inner_columns, depth)
        value = self.generate_value(inner_columns, 0)
        predicate = f"{value} {self.random.choice(['=', '=', '=', '<'])} {self.random.choice(outer)}"
        return (
            f"{predicate} and {self.generate_condition(inner_columns + outer, depth)}"
            if self.draw_boolean(0.5)
            else predicate
        )

    def generate_table(self, depth: int) -> tuple[str, list[str]]:
        alias = next(self.aliases)
        source = (
            f"({self.generate_query(depth - 1)})"
            if depth > 0 and self.draw_boolean(0.35)
            else self.random.choice(TABLES)
        )
        return f"{source} {alias}", [f"{alias}.{column}" for column in COLUMNS]

    def generate_relation(self, depth: int) -> tuple[str, list[str]]:
        source, columns = self.generate_table(depth)
        for _ in range(self.random.choice([0, 0, 1, 1, 2, 3]) if depth > 0 else 0):
            right, right_columns = self.generate_table(depth - 1)
            on = f"{self.generate_value(columns, 0)} {self.random.choice(['='] * 6 + ['<'])}"
            on += f" {self.generate_value(right_columns, 0)}"
            columns = columns + right_columns
            on += f" and {self.generate_condition(columns, 0)}" if self.draw_boolean(0.4) else ""
            source += (
                f" {self.random.choice(['inner', 'inner', 'inner', 'left', 'right', 'full'])} join {right} on {on}"
            )
        return source, columns

    def generate_query(self, depth: int) -> str:
        """Returns a query with the columns a, b and c."""
        if depth > 0 and self.draw_boolean(0.12):
            operator = self.random.choice(["union all", "union", "intersect", "except", "except all", "intersect all"])
            return f"({self.generate_query(depth - 1)}) {operator} ({self.generate_query(depth - 1)})"
        source, columns = self.generate_relation(depth)
        clauses = f" where {self.generate_condition(columns, depth)}" if self.draw_boolean(0.7) else ""
        items = [self.generate_value(columns, depth) for _ in COLUMNS]
        draw, (key, other) = self.random.random(), self.random.sample(columns, 2)
        calls = ["count(*)", f"sum({other})", f"min({other})", f"count(distinct {other})", f"sum(distinct {key})"]
        if draw < 0.2:
            items = [key, *self.random.sample(calls, 2)]
            clauses += self.random.choice(
                [f" group by {key}", f" group by {key} having count(*) > 1", f" group by rollup ({key})"]
            )
        elif draw < 0.27:
            items = self.random.sample(calls, 3)
        elif draw < 0.37:
            call = self.random.choice(["rank()", "dense_rank()", *calls[:3]])
            items[0] = f"{call} over (partition by {key} order by {other} nulls first)"
        elif draw < 0.45:
            clauses += f" order by 1 nulls first, 2 desc nulls last, 3 nulls first limit {self.random.randint(1, 9)}"
        named = ", ".join(f"{item} as {name}" for item, name in zip(items, COLUMNS, strict=True))
        return f"select {'distinct ' * self.draw_boolean(0.1)}{named} from {source}{clauses}"

    def generate_statement(self) -> str:
        if self.draw_boolean(0.15):
            predicate = f"l.a = r.b where {self.generate_condition(['l.b', 'l.c'], 0)}"
            predicate += f" and {self.generate_condition(['r.a', 'r.c'], 0)}"
            cte = self.generate_query(1)
            return f"with twice as ({cte}) select l.c, r.a, r.b from twice l join twice r on {predicate}"
        return self.generate_query(2)
