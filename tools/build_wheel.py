"""Build the sdist and, from that, a wheel with the given backends. Its version names them, as in 0.1.0+cu13."""

import argparse
import importlib.util
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

BACKENDS = ("blas", "cuda", "metal", "opencl", "sycl")


def label_of(backend: str) -> str:
    if backend != "cuda":
        return backend
    about = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    return "cu" + re.findall(r"release (\d+)", about)[0]


def build(source: Path, output: Path, *options: str) -> None:
    subprocess.run([sys.executable, "-m", "build", "--outdir", output, *options, source], check=True)


def build_wheel(backends: list[str], output: Path, scratch: Path) -> None:
    local_version = "+" + ".".join(map(label_of, backends)) if backends else ""
    build(Path(__file__).parent.parent, scratch, "--sdist")
    (sdist,) = scratch.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(scratch, filter="data")
    source = scratch / sdist.name.removesuffix(".tar.gz")
    init = source / "ggml_cy" / "__init__.py"
    init.write_text(re.sub(r'(__version__ = "[^"]*)', rf"\g<1>{local_version}", init.read_text("utf-8")), "utf-8")
    (source / "PKG-INFO").unlink()  # which holds the old version
    build(source, output, "--wheel", "-Cbuild-dir=build", *(f"-Ccmake.define.GGML_{b.upper()}=ON" for b in backends))
    (output / sdist.name).write_bytes(sdist.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", metavar="BACKEND", help=f"{', '.join(BACKENDS)}; none for the CPU alone")
    parser.add_argument("-o", "--output", type=Path, default=Path("dist"), metavar="FOLDER")
    options = parser.parse_args()
    if unknown := set(options.backends) - set(BACKENDS):
        parser.error(f"there is no backend {min(unknown)!r}; choose from {', '.join(BACKENDS)}")
    if not importlib.util.find_spec("build"):
        parser.error("this needs the build package: pip install build")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            build_wheel(sorted(set(options.backends)), options.output, Path(scratch))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The build failed: {error}")


if __name__ == "__main__":
    main()
