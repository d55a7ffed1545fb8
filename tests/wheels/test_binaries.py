"""What can be checked of a platform's wheel without running it. GGML_CY_TEST_WHEELS names the folder of wheels, and
GGML_CY_TEST_TOOLCHAINS the cache that they were built with, which has each platform's own Python."""

import email
import hashlib
import os
import re
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from oracles import need

if "GGML_CY_TEST_WHEELS" not in os.environ:
    pytest.skip("needs wheels in GGML_CY_TEST_WHEELS", allow_module_level=True)

lief = need("lief")
WHEELS = Path(os.environ["GGML_CY_TEST_WHEELS"])
TOOLCHAINS = Path(os.environ["GGML_CY_TEST_TOOLCHAINS"])

LINUX = ["manylinux_2_28_x86_64", "manylinux_2_28_aarch64"]
MACOS = {"macosx_12_0_arm64": "osx-arm64", "macosx_12_0_x86_64": "osx-64"}
TAGS = [*LINUX, *MACOS, "win_amd64"]


def wheel_for(tag):
    (wheel,) = WHEELS.glob(f"ggml_cy-*-cp311-abi3-{tag}.whl")
    return wheel


def extension_in(tag):
    with zipfile.ZipFile(wheel_for(tag)) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith((".so", ".pyd"))]
        assert name == ("ggml_cy/_core.pyd" if tag == "win_amd64" else "ggml_cy/_core.abi3.so")
        return archive.read(name)


def tool(*arguments):
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("tag", TAGS)
def test_the_wheel_is_tagged_as_it_is_named(tag):
    with zipfile.ZipFile(wheel_for(tag)) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".dist-info/WHEEL")]
        about = email.message_from_bytes(archive.read(name))
    assert about.get_all("Tag") == [f"cp311-abi3-{tag}"]
    assert about["Root-Is-Purelib"] == "false"


@pytest.mark.parametrize("tag", TAGS)
def test_it_keeps_to_the_stable_abi(tag):
    tool("abi3audit", "--strict", wheel_for(tag))


@pytest.mark.parametrize("tag", TAGS)
def test_it_exports_only_its_init_function(tag):
    binary = lief.parse(extension_in(tag))
    names = {function.name for function in binary.exported_functions} - {"__mh_dylib_header", "___dso_handle"}
    assert names == {"_PyInit__core" if tag in MACOS else "PyInit__core"}


@pytest.mark.parametrize("tag", TAGS)
def test_it_has_the_instructions_of_every_level(tag):
    binary = lief.parse(extension_in(tag))
    code = bytes(binary.get_section("__text" if tag in MACOS else ".text").content)
    if tag.endswith(("aarch64", "arm64")):
        without_registers = np.frombuffer(code, "<u4", len(code) // 4) & 0xFFE0FC00
        counts = {"sdot": np.sum(without_registers == 0x4E809400), "smmla": np.sum(without_registers == 0x4E80A400)}
    else:
        encodings = {
            "vpmaddubsw on 256 bits": rb"\xc4[\x02-\xe2][\x05-\x7d]\x04",
            "vpdpbusd on 256 bits": rb"\xc4[\x02-\xe2][\x05-\x7d]\x50",
            "vpmaddubsw on 512 bits": rb"\x62[\x02-\xf2][\x05-\x7d][\x40\x48]\x04",
            "vpdpbusd on 512 bits": rb"\x62[\x02-\xf2][\x05-\x7d][\x40\x48]\x50",
        }
        counts = {name: len(re.findall(pattern, code)) for name, pattern in encodings.items()}
        assert b"\xc4\xe2\x78\x49\xc0" in code  # AMX's tilerelease
        assert len(re.findall(rb"\x62[\x02-\xf2][\x06-\x7e][\x40\x48]\x52", code)) > 80  # vdpbf16ps
    assert min(counts.values()) > 500, counts


@pytest.mark.parametrize("tag", LINUX)
def test_linux_needs_no_newer_glibc_than_its_tag(tag):
    report = " ".join(tool("auditwheel", "show", wheel_for(tag)).split())
    minor, machine = re.search(r'following platform tag: "manylinux_2_(\d+)_(\w+)"', report).groups()
    assert int(minor) <= 28 and tag.endswith(machine)


def test_windows_needs_only_python_and_the_system():
    binary = lief.parse(extension_in("win_amd64"))
    assert binary.header.machine == lief.PE.Header.MACHINE_TYPES.AMD64
    libraries = {library.name.lower() for library in binary.imports}
    assert {name for name in libraries if not name.startswith("api-ms-win-")} <= {
        "python3.dll",
        "kernel32.dll",
        "advapi32.dll",
    }


@pytest.mark.parametrize("tag", MACOS)
def test_macos_is_built_for_the_system_of_its_tag(tag):
    binary = lief.parse(extension_in(tag))
    assert tag.endswith(binary.header.cpu_type.name.lower())
    assert binary.build_version.platform == lief.MachO.BuildVersion.PLATFORMS.MACOS
    assert list(binary.build_version.minos) == [12, 0, 0]
    loaded = [library.name for library in binary.libraries if library.command != lief.MachO.LoadCommand.TYPE.ID_DYLIB]
    assert loaded == ["/usr/lib/libSystem.B.dylib"]


@pytest.mark.parametrize("tag", MACOS)
def test_macos_finds_every_symbol(tag):
    """The linker takes any name that it cannot find for Python's, so a missing one would show only at import."""
    python = lief.parse(TOOLCHAINS / f"python-{MACOS[tag]}" / "bin" / "python3.11")
    in_python = {symbol.name for symbol in python.exported_symbols}
    (listing,) = TOOLCHAINS.glob("*/ziglang/lib/libc/darwin/libSystem.tbd")  # Apple's list of what the system exports
    in_system = set(re.findall(r"[\w$]+", listing.read_text()))
    binary = lief.parse(extension_in(tag))
    imported = {symbol.name for symbol in binary.imported_symbols}
    assert {"_PyModuleDef_Init", "_pthread_create", "_sysctlbyname"} <= imported
    assert imported - in_python - in_system == set()


def test_the_arm64_signature_covers_the_file():
    """Apple silicon ends a process that maps a page whose hash is not in the signature's code directory."""
    data = extension_in("macosx_12_0_arm64")
    binary = lief.parse(data)
    start = binary.code_signature.data_offset
    magic, _, _, kind, offset = struct.unpack_from(">5I", data, start)
    assert (magic, kind) == (0xFADE0CC0, 0)  # an embedded signature, whose first part is the code directory

    directory = data[start + offset :]
    magic, _, _, flags, first_hash, _, _, n_pages, limit = struct.unpack_from(">9I", directory)
    hash_size, hash_type, _, page_bits = struct.unpack_from("4B", directory, 36)
    assert (magic, hash_size, hash_type) == (0xFADE0C02, 32, 2)  # SHA-256
    assert flags & 2  # ad hoc
    assert limit == start

    page_size = 1 << page_bits
    hashes = [hashlib.sha256(data[at : min(at + page_size, limit)]).digest() for at in range(0, limit, page_size)]
    assert directory[first_hash : first_hash + 32 * n_pages] == b"".join(hashes)
