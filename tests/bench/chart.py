"""Draws the headline chart: `chart.py FIGURES.json > docs/benchmark.svg`, from the `--json` of a default run."""

import json
import sys
from pathlib import Path

TITLES = {
    "log/text": "Log queries, text",
    "log/orc-zlib": "Log queries, ORC",
    "tpch/orc-zlib": "TPC-H SF1, ORC",
    "tpch/parquet-snappy": "TPC-H SF1, Parquet",
    "write/orc-zlib": "Text to ORC",
    "write/parquet-snappy": "Text to Parquet",
    "write/text-gzip": "Text to gzip",
}
#: Each engine's name and colour.
ENGINES = {
    "skep": ("Skep", "#d97706"),
    "no-cache": ("Skep, cache off", "#f6c177"),
    "duckdb": ("DuckDB", "#64748b"),
    "clickhouse": ("ClickHouse", "#a8b3c2"),
}
WIDTH, BARS_LEFT, BARS_WIDTH, LINE, GAP = 720, 270, 380, 16, 14


def draw_text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{content}</text>'


def draw_chart(figures: dict[str, dict[str, dict]]) -> str:
    bold = 'font-weight="600"'
    shapes, y = (
        [draw_text(16, 26, "Seconds on the same files; shorter is better. Each workload has its own scale.")],
        44,
    )
    for workload, title in TITLES.items():
        results = {name: figures[workload][name] for name in ENGINES if name in figures[workload]}
        if failed := [name for name, result in results.items() if result["failure"]]:
            sys.exit(f"{failed[0]} failed on {workload}")
        seconds = {name: sum(result["wall"].values()) for name, result in results.items()}
        shapes.append(draw_text(16, y + 11, title, bold))
        for name, time in seconds.items():
            (label, colour), length = ENGINES[name], BARS_WIDTH * time / max(seconds.values())
            shapes.append(draw_text(BARS_LEFT - 8, y + 11, label, 'text-anchor="end"'))
            shapes.append(f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="{LINE - 3}" fill="{colour}"/>')
            shapes.append(draw_text(BARS_LEFT + length + 6, y + 11, f"{time:.2f}", bold if name == "skep" else ""))
            y += LINE
        y += GAP
    size = f'width="{WIDTH}" height="{y}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2937">'
    return "\n".join([start, f'<rect {size} rx="6" fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(draw_chart(json.loads(Path(sys.argv[1]).read_text())))
