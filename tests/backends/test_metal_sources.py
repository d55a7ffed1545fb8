"""What can be checked of Metal without a Mac. None of it shows that the backend runs."""

import re
import subprocess
from pathlib import Path

import pytest
from oracles import program

CORE = Path(__file__).parents[2] / "vendor/ggml"
SHIM = Path(__file__).parent / "metal_shim"
STRICT = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-target", "arm64-apple-macos12", "-I", SHIM]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    header = tmp_path_factory.mktemp("metal") / "metal_source.h"
    definitions = [f"-DROOT={CORE}/src", f"-DENTRY={CORE}/src/gpu/metal/prelude.h", f"-DOUTPUT={header}"]
    subprocess.run([program("cmake"), *definitions, "-P", CORE / "cmake/embed.cmake"], check=True)
    return header


@pytest.fixture(scope="module")
def source(generated):
    return bytes.fromhex("".join(re.findall(r"0x(..)", generated.read_text()))).decode()


def compiled(*arguments, **options):
    done = subprocess.run([program("clang"), *STRICT, *arguments], capture_output=True, text=True, **options)
    return done.returncode, done.stderr[:3000]


def test_the_kernels_parse_as_cpp14_without_doubles(source):
    relaxed = ["-Wno-unknown-attributes", "-Wno-unused-parameter", "-Wno-sign-compare"]
    assert compiled("-xc++", "-nostdinc++", "-std=c++14", "-Wdouble-promotion", *relaxed, "-", input=source) == (0, "")


def test_every_pointer_states_its_address_space(source):
    code = re.sub(r"//.*", "", source)
    pointers = re.findall(r"(\w*)\W*(?:const )?(?:struct [\w#]+|u?int\d+_t|float|half|void|bool) \*", code)
    assert len(pointers) > 100 and set(pointers) == {"GLOBAL", "SHARED", "PRIVATE", "device"}


def test_the_driver_compiles_under_arc(generated):
    for name, text in {
        "stdio.h": "int snprintf(char *, size_t, const char *, ...);",
        "string.h": "void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);",
    }.items():
        (generated.parent / name).write_text(text)
    includes = ["-ffreestanding", "-I", generated.parent, "-I", CORE / "src"]
    assert compiled("-fobjc-arc", *includes, CORE / "src/gpu/metal/driver.m") == (0, "")
