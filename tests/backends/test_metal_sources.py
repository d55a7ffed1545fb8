"""What can be checked of Metal without a Mac. None of it shows that the backend runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from metal_declarations import apples, ours
from oracles import missing, program

CORE = Path(__file__).parents[2] / "vendor/ggml"
SHIM = Path(__file__).parent / "metal_shim"
STRICT = ["-Wall", "-Wextra", "-Werror", "-I", SHIM]
RELAXED = ["-Wno-unknown-attributes", "-Wno-unused-parameter", "-Wno-sign-compare"]
MAC = ["-fsyntax-only", "-target", "arm64-apple-macos12"]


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
    language = ["-xc++", "-nostdinc++", "-std=c++14", "-Wdouble-promotion"]
    assert compiled(*MAC, *language, *RELAXED, "-", input=source) == (0, "")


def test_the_kernels_keep_address_spaces_apart(source):
    language = ["-fsyntax-only", "-target", "spir64", "-xclcpp", "-cl-std=clc++1.0", "-cl-no-stdinc"]
    assert compiled(*language, *RELAXED, "-", input=source) == (0, "")
    confused = "FUNCTION SHARED float *confused(GLOBAL float *place) { return place; }"
    assert "__local float *" in compiled(*language, *RELAXED, "-", input=source + confused)[1]


def test_every_pointer_states_its_address_space(source):
    code = re.sub(r"//.*", "", source)
    pointers = re.findall(r"(\w*)\W*(?:const )?(?:struct [\w#]+|u?int\d+_t|float|half|void|bool) \*", code)
    assert len(pointers) > 100 and set(pointers) == {"GLOBAL", "SHARED", "PRIVATE", "device"}


def test_the_driver_compiles_under_arc_from_macos_12(generated, tmp_path):
    for name, text in {
        "stdio.h": "int snprintf(char *, size_t, const char *, ...);",
        "stdlib.h": "void *calloc(size_t, size_t), free(void *);",
        "string.h": "void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);",
    }.items():
        (tmp_path / name).write_text(text)
    includes = ["-ffreestanding", "-I", tmp_path, "-I", generated.parent, "-I", CORE / "src"]
    arguments = [*MAC, "-fobjc-arc", *includes, CORE / "src/gpu/metal/driver.m"]
    assert compiled(*arguments) == (0, "")
    assert "set MACOSX_DEPLOYMENT_TARGET to 12.0" in compiled(*arguments, "-target", "arm64-apple-macos11")[1]


def test_our_declarations_are_apples():
    """The driver compiles against nothing but ours, so this covers every selector and constant that it uses."""
    folder = os.environ.get("GGML_CY_TEST_METAL_CPP") or missing("Apple's metal-cpp in GGML_CY_TEST_METAL_CPP")
    declared, known = ours(program("clang"), SHIM), apples(Path(folder))
    assert len(declared) > 40
    not_in_metal_cpp = {"NSObject +new", "MTLCommandBufferErrorDomain", "CFRelease", "MTLSizeMake"}
    assert {name: known.get(name) for name in declared} == declared | dict.fromkeys(not_in_metal_cpp)


@pytest.mark.skipif(sys.platform != "linux", reason="it uses GCC's Objective-C runtime")
def test_a_failure_reaches_the_thread_whose_work_it_was(generated, tmp_path):
    sources = [Path(__file__).parent / "metal_threads.m", CORE / "src/gpu/metal/driver.m"]
    language = ["-fobjc-runtime=gcc", "-fobjc-exceptions", "-Wno-arc-bridge-casts-disallowed-in-nonarc"]
    includes = ["-I", generated.parent, "-I", CORE / "src", "-Wno-unused-parameter"]
    assert compiled(*language, *includes, *sources, "-lobjc", "-pthread", "-o", tmp_path / "threads") == (0, "")
    assert subprocess.run([tmp_path / "threads"], capture_output=True, text=True, check=True).stdout.splitlines() == [
        "one buffer may have 1000 bytes",
        "the other thread: success",
        "Metal cannot finish its work: page fault",
        "the owner: failure",
        "the owner, again: success",
    ]
