"""Our headers and library against those that llama-cpp-python installs, through the C program in every_call."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from oracles import need, program
from shared_core import library, prefix

HEADERS = "ggml.h", "ggml-alloc.h", "ggml-backend.h", "ggml-cpu.h", "ggml-opt.h", "gguf.h"
INCLUDES = "".join(f'#include "{name}"\n' for name in HEADERS)
SOURCES = sorted((Path(__file__).parent / "every_call").glob("*.c"))


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def their_flags():
    package = Path(need("llama_cpp").__file__).parent
    headers, libraries = package.parent / "include", package / "lib"
    return [f"-I{headers}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lggml", "-lggml-base", "-lggml-cpu"]


def our_flags():
    flags = run(program("pkg-config"), "--cflags", "--libs", prefix() / "lib" / "pkgconfig" / "ggml.pc")
    return [*flags.split(), f"-Wl,-rpath,{library().parent}"]


def build(path, sources, flags, compiler="cc"):
    run(program(compiler), "-o", path, *sources, *flags, "-lm")
    return path


def their_declarations():
    text = run(program("cc"), "-E", "-", their_flags()[0], input=INCLUDES)
    parts = re.split(r'^# \d+ "(.*)".*\n', text, flags=re.MULTILINE)
    return "".join(part for file, part in zip(parts[1::2], parts[2::2], strict=True) if Path(file).name in HEADERS)


@pytest.fixture(scope="module")
def their_program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("every_call") / "theirs", SOURCES, their_flags())


@pytest.fixture(scope="module")
def expected(their_program):
    return run(their_program, cwd=their_program.parent)


def disagreements(output, expected):
    for line, their_line in zip(output.splitlines(), expected.splitlines(), strict=True):
        source, limit, words, numbers = line.split("\t")
        _, _, their_words, their_numbers = their_line.split("\t")
        ours, theirs = np.array(numbers.split(), float), np.array(their_numbers.split(), float)
        is_finite = np.isfinite(theirs)
        if words != their_words or not np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True):
            yield f"{source}: {words} {ours[:3]}, not {their_words} {theirs[:3]}"
        elif (
            not np.square(ours[is_finite] - theirs[is_finite]).sum()
            <= float(limit) * np.square(theirs[is_finite]).sum()
        ):
            yield f"{source}: NMSE above {limit}"


def test_built_against_our_core(expected, tmp_path):
    ours = build(tmp_path / "ours", SOURCES, [*our_flags(), "-Wall", "-Wextra", "-Werror"])
    assert list(disagreements(run(ours, cwd=tmp_path), expected)) == []


def test_built_against_theirs_and_preloaded(their_program, expected, tmp_path):
    output = run(their_program, cwd=tmp_path, env=os.environ | {"LD_PRELOAD": str(library())})
    assert output != expected and list(disagreements(output, expected)) == []


def test_it_calls_every_function_and_we_export_each(their_program):
    declared = set(re.findall(r"\b(gg(?:ml|uf)_\w+)\s*\((?!\s*\*)", their_declarations()))
    assert len(declared) > 660
    assert declared - set(run("nm", "--undefined-only", their_program).split()) == set()
    assert declared - set(run("nm", "--dynamic", "--defined-only", library()).split()) == set()


def test_enums_and_layouts(tmp_path):
    text = their_declarations()
    enums = re.findall(r"\benum\b[^{};(]*\{([^}]*)\}", text)
    facts = [name for body in enums for name in re.findall(r"(?:^|,)\s*(\w+)", body)]
    facts = [name for name in facts if name != "GGML_OP_COUNT"]  # we have more
    for name, body in re.findall(r"\bstruct\s+(\w+)\s*\{([^{}]*)\}", text):
        fields = re.findall(r"(\w+)\s*(?:\[[^]]*\])?\s*;", body)
        facts += [f"sizeof(struct {name})", *(f"offsetof(struct {name}, {field})" for field in fields)]
    assert {"GGML_OP_GLU", "offsetof(struct ggml_tensor, extra)"} < set(facts)
    lines = "".join(f'printf("{fact} %d\\n", (int){fact});\n' for fact in facts)
    (source := tmp_path / "facts.c").write_text(f"{INCLUDES}int main(void) {{\n{lines}}}\n")
    ours, theirs = (run(build(tmp_path / "facts", [source], flags)) for flags in (our_flags(), their_flags()))
    assert ours.splitlines() == theirs.splitlines()


def test_the_owning_pointers(tmp_path):
    (source := tmp_path / "owner.cpp").write_text(
        '#include "ggml-cpp.h"\n'
        "int main() {\n"
        "    ggml_context_ptr ctx(ggml_init({1024, nullptr, false}));\n"
        "    ggml_backend_ptr backend(ggml_backend_init_best());\n"
        "    ggml_backend_buffer_ptr buffer(ggml_backend_alloc_buffer(backend.get(), 64));\n"
        "    gguf_context_ptr file(gguf_init_empty());\n"
        "    return !(ctx && buffer && file);\n"
        "}\n"
    )
    run(build(tmp_path / "owner", [source], our_flags(), "c++"))
