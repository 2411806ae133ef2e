"""Evaluates the same random expressions on Skep and Hive, and prints those whose results differ.

Both servers listen on loopback, and get a table named `edge_values`. An expression that Hive rejects is skipped, since
Skep accepts more. docs/types.md lists the kinds of difference to expect from a Hive older than 3.1.
"""

import argparse
import math
import random
import re
import sys
from decimal import Decimal

from expressions import COLUMNS, Expression, build_table_statements, generate_any_expression
from pyhive import exc, hive

TABLE = "edge_values"
BATCH = 20
Column = list[object]


class Server:
    def __init__(self, port: int) -> None:
        self.cursor = hive.connect("127.0.0.1", port).cursor()
        self.results: dict[str, Column | str] = {}

    def evaluate(self, sql: str) -> Column | str:
        """Returns the expression's value in each row, or the error message."""
        self.evaluate_batch([sql])
        return self.results[sql]

    def evaluate_batch(self, expressions: list[str]) -> None:
        """Evaluates `expressions` in one query, because Hive plans slowly, and bisects a query that fails."""
        pending = [sql for sql in dict.fromkeys(expressions) if sql not in self.results]
        if not pending:
            return
        try:
            self.cursor.execute(f"select id, {', '.join(pending)} from {TABLE}")
            # PyHive would truncate timestamps to microseconds, and cannot read every year.
            self.cursor._description = [(name, "STRING_TYPE") for name, *_ in self.cursor.description]
            rows = sorted(self.cursor.fetchall(), key=lambda row: int(row[0]))
            self.results |= {sql: [row[index] for row in rows] for index, sql in enumerate(pending, 1)}
        except exc.Error as error:
            if len(pending) == 1:
                self.results[pending[0]] = str(error.args[0].status.errorMessage)
            else:
                self.evaluate_batch(pending[::2])
                self.evaluate_batch(pending[1::2])


def values_match(skep_result: object, reference_result: object) -> bool:
    if isinstance(skep_result, float) and isinstance(reference_result, float):
        return math.isclose(skep_result, reference_result, rel_tol=1e-14) or (
            math.isnan(skep_result) and math.isnan(reference_result)
        )
    if isinstance(skep_result, str) and isinstance(reference_result, str) and skep_result != reference_result:
        # Hive 2 ends a whole timestamp with ".0", and does not pad a decimal to its scale.
        if all(re.fullmatch(r"-?\d+(\.\d+)?(E[-+]\d+)?", text) for text in (skep_result, reference_result)):
            return ("." in skep_result and skep_result.endswith("0") or "E" in reference_result) and Decimal(
                skep_result
            ) == Decimal(reference_result)
        return f"{skep_result}.0" == reference_result
    return type(skep_result) is type(reference_result) and skep_result == reference_result


class Comparison:
    def __init__(self, skep: Server, reference: Server) -> None:
        self.skep, self.reference = skep, reference
        self.inputs = {name: skep.evaluate(name) for name in COLUMNS}
        self.matches: dict[str, bool] = {}
        self.skipped = self.differences = 0

    def check(self, expression: Expression) -> bool:
        """Reports only the innermost expression that differs."""
        if expression.sql not in self.matches:
            parts_agree = all([self.check(part) for part in expression.parts])
            self.matches[expression.sql] = parts_agree and self.compare(expression.sql)
        return self.matches[expression.sql]

    def compare(self, sql: str) -> bool:
        reference_result = self.reference.evaluate(sql)
        if isinstance(reference_result, str):
            self.skipped += 1
            return False
        skep_result = self.skep.evaluate(sql)
        if isinstance(skep_result, str):
            detail = skep_result
        else:
            row = next(
                (
                    row
                    for row, pair in enumerate(zip(skep_result, reference_result, strict=True))
                    if not values_match(*pair)
                ),
                None,
            )
            if row is None:
                return True
            used = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", sql)))
            inputs = ", ".join(f"{name}={values[row]!r}" for name, values in self.inputs.items() if name in used)
            detail = f"{inputs}: Skep {skep_result[row]!r}, Hive {reference_result[row]!r}"
        self.differences += 1
        print(f"{sql}\t{detail}", flush=True)
        return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("skep_port", type=int)
    parser.add_argument("hive_port", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    servers = Server(args.skep_port), Server(args.hive_port)
    for statement in build_table_statements(TABLE, 60, rng):
        for server in servers:
            server.cursor.execute(statement)
    comparison = Comparison(*servers)
    for _ in range(0, args.count, BATCH):
        batch = [generate_any_expression(rng) for _ in range(BATCH)]
        for server in servers:
            server.evaluate_batch([sql for expression in batch for sql in expression.list_subexpressions()])
        for expression in batch:
            comparison.check(expression)
    agreed = sum(comparison.matches.values())
    print(f"{agreed} agree, {comparison.differences} differ, {comparison.skipped} rejected by Hive")
    return int(comparison.differences > 0)


if __name__ == "__main__":
    sys.exit(main())
