"""The dispatcher's imports run one way. The runner's are checked by a Rust test of its own."""

import graphlib
import re

import pytest
from harness import REPOSITORY

SOURCE = REPOSITORY / "dispatcher/src"
# From the top. The binary's `cli` is above them all, since it sees only the library's public names.
LAYERS = ["front", "batches", "engine", "features", "attempt", "resources", "core"]
# The core makes decisions, so it has no use for a runtime, a store or a network.
NOT_IN_CORE = (
    r"\b(tokio|tokio_util|futures_util|rusqlite|reqwest|rmcp|genai)::|\bstd::(process|thread)\b"
)


def without_comments_and_strings(code):
    raw, plain, character = r'r(#+)".*?"\1', r'"(?:\\.|[^"\\])*"', r"'(?:\\.|[^'\\])'"
    return re.sub(rf"//[^\n]*|{raw}|{plain}|{character}", "", code, flags=re.DOTALL)


def without_tests(code):
    """A file's unit tests come last. They may use a test helper of any layer below."""
    return re.split(r"^#\[cfg\(test\)\]\nmod tests \{", code, flags=re.MULTILINE)[0]


def expand(tree):
    """The paths in `a::{b, c::{d, e}}`."""
    innermost = re.search(r"([\w:]*)\{([^{}]*)\}", tree)
    if not innermost:
        return [path.split(" as ")[0].strip() for path in tree.split(",") if path.strip()]
    start, names = innermost.groups()
    paths = ",".join(start + name.strip() for name in names.split(",") if name.strip())
    return expand(tree[: innermost.start()] + paths + tree[innermost.end() :])


def paths_in(code, module):
    """Each path into this crate, as a list of names from its root."""
    code = without_tests(without_comments_and_strings(code))
    imported = [path for tree in re.findall(r"\buse ([^;]+);", code) for path in expand(tree)]
    inline = re.findall(r"\b(?:crate|super)(?:::\w+)+", re.sub(r"\buse [^;]+;", "", code))
    for path in [*imported, *inline]:
        names = path.split("::")
        if names[0] == "crate":
            yield names[1:]
        elif names[0] == "super":
            levels = names.count("super")
            yield module[: len(module) - levels] + names[levels:]


def unit(names):
    """The module that counts for cycles: `attempt`, or one such as `core::task`."""
    return "::".join(names[: 1 if names[0] == "attempt" else 2])


def faults(files):
    """What is wrong with the imports of these files, which are given by path and text."""
    imports = {}
    for path, code in files.items():
        module = [name for name in path.removesuffix(".rs").split("/") if name != "mod"]
        for names in paths_in(code, module):
            target = "::".join(names)
            if not names or names[0] not in LAYERS:
                yield f"{path} imports {target} through the root; name its layer"
            elif LAYERS.index(names[0]) < LAYERS.index(module[0]):
                yield f"{path} imports {target} from a higher layer"
            elif unit(names) != unit(module):
                imports.setdefault(unit(module), set()).add(unit(names))
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield f"a cycle: {' <- '.join(error.args[1])}"


def files_of(*layers):
    paths = [path for layer in layers for path in (SOURCE / layer).rglob("*.rs")]
    assert paths
    return {str(path.relative_to(SOURCE)): path.read_text() for path in paths}


def test_every_module_is_in_a_layer():
    outside = {"cli", "lib.rs", "main.rs", "fuzzing.rs"}
    assert {path.name for path in SOURCE.iterdir()} == {*LAYERS, *outside}


def test_imports_follow_the_layers_and_make_no_cycle():
    assert list(faults(files_of(*LAYERS))) == []


def test_the_core_needs_no_runtime():
    found = [path for path, code in files_of("core").items() if re.search(NOT_IN_CORE, code)]
    assert found == []


@pytest.mark.parametrize(
    "files, fault",
    [
        ({"core/a.rs": "use crate::{core::b, engine::{c as d}};"}, "higher layer"),
        ({"core/a/mod.rs": "fn f() { super::super::engine::run() }"}, "higher layer"),
        ({"engine/a.rs": "use crate::Task;"}, "through the root"),
        ({"engine/a.rs": "use super::super::*;"}, "through the root"),
        ({"core/a.rs": "use super::b::B;", "core/b/c.rs": "type C = crate::core::a::A;"}, "cycle"),
    ],
)
def test_a_bad_import_is_found(files, fault):
    [found] = faults(files)
    assert fault in found
