"""Telling Ctrl-C from the errors of the code that it cuts into.

A step runs users' functions for all requests. What one of them raises, of any class, is for its own request. What a
signal handler raises meanwhile is for the thread that runs the step.
"""

import inspect
import opcode
import threading
from types import FrameType, TracebackType

RAISE = bytes([opcode.opmap["RAISE_VARARGS"]])


def _is_signal_handler(frame: FrameType) -> bool:
    """Python passes a handler the frame that it interrupts, which is also the handler's caller."""
    names, name_of_rest, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if name_of_rest and isinstance(values.get(name_of_rest), tuple):
        arguments += values[name_of_rest]
    return frame.f_back is not None and any(argument is frame.f_back for argument in arguments)


def _is_at_raise_statement(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_code[entry.tb_lasti : entry.tb_lasti + 1] == RAISE


def is_interruption(error: BaseException) -> bool:
    """Whether an error that has just been caught came from a signal handler."""
    entry = error.__traceback__
    if entry is None or threading.current_thread() is not threading.main_thread():
        return False
    while entry.tb_next:
        entry = entry.tb_next
        if _is_signal_handler(entry.tb_frame):
            return True
    # The usual handler of Ctrl-C is written in C, and leaves no frame.
    return isinstance(error, KeyboardInterrupt) and not _is_at_raise_statement(entry)
