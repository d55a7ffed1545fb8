"""Build the sdist and, from that, wheels.

With --platform, a Linux machine builds the CPU wheels that we publish. Otherwise the wheel is for this machine, with
the given backends, and its version names them, as in 0.1.0+cu13.
"""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from platforms import CACHE, OLDEST_MACOS, PLATFORMS, ROOT, make_toolchain

BACKENDS = ("blas", "cuda", "metal", "opencl", "sycl")


def label_of(backend: str) -> str:
    if backend != "cuda":
        return backend
    about = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    return "cu" + re.findall(r"release (\d+)", about)[0]


def build(source: Path, output: Path, *options: str) -> None:
    environment = {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS, **os.environ}
    subprocess.run([sys.executable, "-m", "build", "--outdir", output, *options, source], env=environment, check=True)


def unpacked_sdist(output: Path, scratch: Path) -> Path:
    """Builds the sdist into `output`, and returns the folder in `scratch` that holds its files."""
    build(ROOT, scratch, "--sdist")
    (sdist,) = scratch.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(scratch, filter="data")
    output.mkdir(parents=True, exist_ok=True)
    shutil.copy(sdist, output)
    return scratch / sdist.name.removesuffix(".tar.gz")


def build_for_this_machine(source: Path, output: Path, backends: list[str]) -> None:
    if backends:
        label = ".".join(map(label_of, backends))
        init = source / "ggml_cy" / "__init__.py"
        init.write_text(re.sub(r'(__version__ = "[^"]*)', rf"\g<1>+{label}", init.read_text("utf-8")), "utf-8")
        (source / "PKG-INFO").unlink()  # which holds the old version
    switches = [f"-Ccmake.define.GGML_{backend.upper()}=ON" for backend in backends]
    build(source, output, "--wheel", "-Cbuild-dir=build", *switches)


def build_for_platform(source: Path, output: Path, name: str, cache: Path) -> None:
    settings = {
        "build-dir": f"build/{name}",
        "cmake.toolchain-file": make_toolchain(name, cache),
        "wheel.tags": f"cp311-abi3-{PLATFORMS[name].tag}",
        "install.strip": "false",  # the linker has done so; later, it would break a macOS signature
    }
    build(source, output, "--wheel", *(f"-C{key}={value}" for key, value in settings.items()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", metavar="BACKEND", help=f"{', '.join(BACKENDS)}; none for the CPU alone")
    parser.add_argument(
        "--platform",
        action="append",
        default=[],
        choices=[*PLATFORMS, "all"],
        metavar="NAME",
        help=f"{', '.join(PLATFORMS)} or all; it can be repeated",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("dist"), metavar="FOLDER")
    parser.add_argument("--cache", type=Path, default=CACHE, metavar="FOLDER", help="keeps the platforms' toolchains")
    options = parser.parse_args()
    if unknown := set(options.backends) - set(BACKENDS):
        parser.error(f"there is no backend {min(unknown)!r}; choose from {', '.join(BACKENDS)}")
    if options.platform and options.backends:
        parser.error("--platform builds for the CPU alone; build a backend's wheel on the system that it is for")
    if options.platform and sys.platform != "linux":
        parser.error("--platform needs Linux; leave it out to build for this machine")
    if not importlib.util.find_spec("build"):
        parser.error("this needs the build package: pip install build")
    return options


def main() -> None:
    options = parse_arguments()
    platforms = [name for name in PLATFORMS if name in options.platform or "all" in options.platform]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            source = unpacked_sdist(options.output, Path(scratch))
            for name in platforms:
                build_for_platform(source, options.output, name, options.cache)
            if not platforms:
                build_for_this_machine(source, options.output, sorted(set(options.backends)))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The build failed: {error}")


if __name__ == "__main__":
    main()
