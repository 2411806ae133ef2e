"""The top-level modules of each crate import each other in one direction only. Cargo enforces that between crates."""

import graphlib
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MEMBERS = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
CRATE_ROOTS = [f"{member}/src/lib.rs" for member in MEMBERS] + ["server/cli/main.rs"]


def read_code(path):
    """Returns the source without comments and without its inline test module."""
    code = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", path.read_text())[0]
    return re.sub(r"//.*", "", code)


def find_imported_names(code, prefix):
    """Returns the first segment of each path that begins with `prefix`."""
    names = set(re.findall(rf"(?<![\w:]){prefix}::(\w+)", code))
    for group in re.findall(rf"use {prefix}::\{{(.*?)\}};", code, re.S):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{.*?\}", "", group, flags=re.S)))
    return names


def build_module_graph(crate_root):
    root_code = read_code(crate_root)
    modules = set(re.findall(r"\bmod (\w+);", root_code)) - {"tests"}
    owners = {module: module for module in modules}
    for module, items in re.findall(r"\buse (?:crate::|self::)?(\w+)::(.*?);", root_code, re.S):
        if module in modules:
            owners |= {item: module for item in re.findall(r"\w+", items) if item not in modules}
    graph = {module: set() for module in modules}
    for path in crate_root.parent.rglob("*.rs"):
        segments = [*path.relative_to(crate_root.parent).with_suffix("").parts]
        if segments[0] not in modules or "tests" in segments:
            continue
        depth = len(segments) - (segments[-1] == "mod")
        code = read_code(path)
        names = find_imported_names(code, "crate") | find_imported_names(code, "::".join(["super"] * depth))
        graph[segments[0]] |= {owners[name] for name in names if name in owners} - {segments[0]}
    return graph


@pytest.mark.parametrize("crate_root", CRATE_ROOTS)
def test_top_level_modules_have_no_import_cycle(crate_root):
    graphlib.TopologicalSorter(build_module_graph(ROOT / crate_root)).prepare()


def test_the_graph_follows_reexports_and_groups(tmp_path):
    (tmp_path / "lib.rs").write_text("mod a;\nmod b;\npub use a::Item;\n")
    (tmp_path / "a.rs").write_text("use super::b::run;\n")
    (tmp_path / "b.rs").write_text("use crate::{Item, Other};\n")
    assert build_module_graph(tmp_path / "lib.rs") == {"a": {"b"}, "b": {"a"}}
