"""What tests need from the operating system, on POSIX and on Windows. Scripts in other processes import it too."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
KILLED = 9 if IS_WINDOWS else -9  # the status after `os.kill(pid, 9)`
CAN_MEASURE_MEMORY = sys.platform in ("linux", "win32")
IMPORTABLE = f"import sys; sys.path.append({str(Path(__file__).parent)!a})\n"  # the first line of such a script

if IS_WINDOWS:
    import _winapi
    import msvcrt
    from ctypes import wintypes

    kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel32.OpenProcess.restype = kernel32.CreateRemoteThread.restype = wintypes.HANDLE
    THIS_PROCESS = wintypes.HANDLE(-1)


def checked(result):
    """Of a call to Windows."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def handle_of(file):
    return wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))


# ---- Signals


@contextlib.contextmanager
def ctrl_c_after(seconds):
    """The main thread then gets KeyboardInterrupt."""
    if IS_WINDOWS:  # where signals do come from another thread
        timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGINT])
        try:
            timer.start()
            yield
        finally:
            timer.cancel()
        return
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def start_python(*arguments, **options):
    """As a process that `ask_to_stop` reaches. In a virtual environment on Windows, python.exe only starts another."""
    program, env = sys.executable, None
    if IS_WINDOWS and sys.prefix != sys.base_prefix:
        program, env = sys._base_executable, os.environ | {"__PYVENV_LAUNCHER__": sys.executable}
    return subprocess.Popen([program, *map(str, arguments)], env=env, **options)


def ask_to_stop(process):
    """SIGTERM, or Ctrl-Break. As a console would, it delivers that on a new thread, which Wine's console cannot."""
    if not IS_WINDOWS:
        process.terminate()
    elif process.poll() is None:
        routine = ctypes.WinDLL("kernelbase").CtrlRoutine  # which is at the same address in every process
        event = wintypes.LPVOID(signal.CTRL_BREAK_EVENT)
        thread = kernel32.CreateRemoteThread(wintypes.HANDLE(process._handle), None, None, routine, event, 0, None)
        kernel32.CloseHandle(wintypes.HANDLE(checked(thread)))


# ---- Memory and handles of this process


def memory(kind="resident"):
    """In bytes: "resident", its "peak", or what is "private" because no file stands behind it."""
    if IS_WINDOWS:
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
        checked(kernel32.K32GetProcessMemoryInfo(THIS_PROCESS, counters, ctypes.sizeof(counters)))
        return counters[{"peak": 1, "resident": 2, "private": 7}[kind]]
    if sys.platform == "darwin" and kind == "peak":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    key = {"peak": "VmHWM", "resident": "VmRSS", "private": "RssAnon"}[kind]
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def count_handles():
    """Open files and threads. On Windows each is a handle, and those are multiples of 4, reused from the lowest up."""
    if IS_WINDOWS:
        flags = ctypes.byref(wintypes.DWORD())
        return sum(bool(kernel32.GetHandleInformation(wintypes.HANDLE(i), flags)) for i in range(4, 8192, 4))
    return len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task"))


# ---- Files


def is_mapped(path):
    """By this process or, on Windows, by any: there a mapped file cannot be replaced."""
    if not IS_WINDOWS:
        return str(path) in Path("/proc/self/maps").read_text()
    (twin := path.with_name("twin")).write_bytes(path.read_bytes())
    try:
        twin.replace(path)
    except PermissionError:
        twin.unlink()
        return True
    return False


def read_while_replaced(path):
    """On Windows it must let writers go on, as our own reader does, and the path is missing for a moment."""
    if not IS_WINDOWS:
        return path.read_bytes()
    share_all, deadline = 7, time.monotonic() + 30
    while True:
        try:
            handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, share_all, 0, _winapi.OPEN_EXISTING, 0, 0)
            break
        except (FileNotFoundError, PermissionError):
            if time.monotonic() > deadline:
                raise
    with open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb") as file:
        return file.read()


def make_link(target, path):
    """False if the system has no symbolic links. Windows has them only in developer mode, and Wine ignores them."""
    with contextlib.suppress(OSError) if IS_WINDOWS else contextlib.nullcontext():
        os.symlink(target, path)
    return os.path.islink(path)


def write_sparse(path, parts):
    """A file with bytes at the given offsets, and holes that take no disk space between them."""
    with open(path, "wb") as file:
        if IS_WINDOWS:
            set_sparse, size = 0x900C4, ctypes.byref(wintypes.DWORD())
            checked(kernel32.DeviceIoControl(handle_of(file), set_sparse, None, 0, None, 0, size, None))
        for offset, data in parts.items():
            file.seek(offset)
            file.write(data)
