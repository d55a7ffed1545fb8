"""The platforms that we build wheels for, and a toolchain for each: Zig's C compiler, and a Python to build against."""

import argparse
import asyncio
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "build" / "toolchains"
PACKAGES = ("ziglang==0.17.1", "py-rattler==0.30.0")
OLDEST_MACOS = "12.0"  # the first that reports its kinds of core and their instructions, and has Metal 2.4


@dataclass(frozen=True)
class Platform:
    system: str  # as CMake names it
    processor: str
    triple: str  # for Zig, with the oldest system that the wheel runs on
    conda_platform: str
    tag: str


MACOS_TAG = "macosx_" + OLDEST_MACOS.replace(".", "_")
PLATFORMS = {
    "linux-x86_64": Platform("Linux", "x86_64", "x86_64-linux-gnu.2.28", "linux-64", "manylinux_2_28_x86_64"),
    "linux-aarch64": Platform("Linux", "aarch64", "aarch64-linux-gnu.2.28", "linux-aarch64", "manylinux_2_28_aarch64"),
    "macos-arm64": Platform("Darwin", "arm64", f"aarch64-macos.{OLDEST_MACOS}", "osx-arm64", f"{MACOS_TAG}_arm64"),
    "macos-x86_64": Platform("Darwin", "x86_64", f"x86_64-macos.{OLDEST_MACOS}", "osx-64", f"{MACOS_TAG}_x86_64"),
    "windows-x86_64": Platform("Windows", "AMD64", "x86_64-windows-gnu", "win-64", "win_amd64"),
}


def fetch_packages(cache: Path) -> Path:
    """Installs PACKAGES in a folder of their own, so that the caller's environment stays as it is."""
    folder = cache / "-".join(PACKAGES).replace("==", "-")
    if not folder.exists():
        partial = cache / "packages.partial"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
        subprocess.run([*pip, "--target", partial, *PACKAGES], check=True)
        partial.rename(folder)
    return folder


async def download_python(platform: Platform, folder: Path) -> None:
    import rattler
    from rattler.package_streaming import download_and_extract

    found = await rattler.Gateway().query(
        ["conda-forge"], [platform.conda_platform], ["python 3.11.*"], recursive=False
    )
    newest = max((record for records in found for record in records), key=lambda r: (r.version, r.build_number))
    await download_and_extract(rattler.Client.default_client(), newest.url, folder, newest.sha256)


def fetch_python(platform: Platform, cache: Path) -> Path:
    """The platform's own Python 3.11, for its headers and, on Windows, its import library."""
    folder = cache / f"python-{platform.conda_platform}"
    if not folder.exists():
        sys.path.insert(0, str(fetch_packages(cache)))
        partial = folder.with_suffix(".partial")
        asyncio.run(download_python(platform, partial))
        partial.rename(folder)
    return folder


def write_script(path: Path, *command: str) -> Path:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', "utf-8")
    path.chmod(0o755)
    return path


def make_toolchain(name: str, cache: Path) -> Path:
    """Fetches what the platform's build needs into `cache`, and returns a CMake toolchain file."""
    platform = PLATFORMS[name]
    cache = cache.resolve()
    folder = cache / name
    folder.mkdir(parents=True, exist_ok=True)
    zig = str(fetch_packages(cache) / "ziglang" / "zig")
    python = fetch_python(platform, cache)
    settings: dict[str, object] = {
        "CMAKE_SYSTEM_NAME": platform.system,
        "CMAKE_SYSTEM_PROCESSOR": platform.processor,
        "CMAKE_C_COMPILER": write_script(folder / "cc", zig, "cc", "-target", platform.triple, "-g0"),
        "CMAKE_AR": write_script(folder / "ar", zig, "ar"),
        "CMAKE_RANLIB": write_script(folder / "ranlib", zig, "ranlib"),
        "CMAKE_LINK_DEPENDS_USE_LINKER": "OFF",  # Zig's linker writes no dependency files
        "TARGET_PYTHON": python,
    }
    toolchain = folder / "toolchain.cmake"
    toolchain.write_text("".join(f"set({key} [[{value}]])\n" for key, value in settings.items()), "utf-8")
    return toolchain


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the path of a CMake toolchain file for a platform.")
    parser.add_argument("platform", choices=PLATFORMS)
    parser.add_argument("--cache", type=Path, default=CACHE, metavar="FOLDER")
    options = parser.parse_args()
    print(make_toolchain(options.platform, options.cache))


if __name__ == "__main__":
    main()
