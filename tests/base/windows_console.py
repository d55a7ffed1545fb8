"""Types into a program on a Windows console, and reads its screen. It runs as a script, on a console of its own.

The standard input has a JSON object: the `command`, the file `stdout` or null, and `steps`, each of them the keys to
type and the text that must then appear once more than before. It prints the exit status and the screen.
"""

import contextlib
import ctypes
import io
import json
import re
import signal
import struct
import subprocess
import sys
import time
from ctypes import wintypes

from systems import checked, handle_of, kernel32

KEY_EVENT, LEFT_CTRL_PRESSED = 1, 8
PLAIN_KEYS = {"\r": 0x0D, "\x1b": 0x1B}
CELLS = 1 << 16


def press(keyboard, key):
    is_control = key < " " and key not in PLAIN_KEYS
    code = ord(key) + ord("@") if is_control else PLAIN_KEYS.get(key, 0)
    for is_down in (1, 0):
        record = struct.pack("<IIHHHHI", KEY_EVENT, is_down, 1, code, 0, ord(key), LEFT_CTRL_PRESSED * is_control)
        checked(kernel32.WriteConsoleInputW(handle_of(keyboard), record, 1, ctypes.byref(wintypes.DWORD())))


def text_on(screen):
    text, length = ctypes.create_unicode_buffer(CELLS), wintypes.DWORD()
    checked(kernel32.ReadConsoleOutputCharacterW(handle_of(screen), text, CELLS, 0, ctypes.byref(length)))
    # Wine's console prints escape sequences. One of them, for bracketed paste, comes with each prompt.
    plain = re.sub(r"\x1b\[[?\d;]*\w", "", text[: length.value].replace("\x1b[?2004h", ">"))
    return " ".join(plain.split())


def appears(screen, text, n_before):
    deadline = time.monotonic() + 60
    while text_on(screen).count(text) <= n_before:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def main():
    job = json.load(sys.stdin)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches all who share the console
    with contextlib.ExitStack() as stack:
        keyboard, screen = (stack.enter_context(io.FileIO(name, "r+")) for name in ("CONIN$", "CONOUT$"))
        stdout = stack.enter_context(open(job["stdout"], "wb")) if job["stdout"] else screen
        process = subprocess.Popen(job["command"], stdin=keyboard, stdout=stdout, stderr=screen)
        stack.callback(process.kill)
        for keys, expected in job["steps"]:
            n_before = text_on(screen).count(expected) if keys else 0
            if keys == "\x03":  # the console makes a signal of it only when it comes from a real keyboard
                checked(kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0))
            else:
                for key in keys:
                    press(keyboard, key)
            if expected and not appears(screen, expected, n_before):
                sys.exit(f"after {keys!a}, no {expected!a} appeared on {text_on(screen)[-1000:]!a}")
        print(json.dumps([process.wait(60), text_on(screen)]))


if __name__ == "__main__":
    main()
