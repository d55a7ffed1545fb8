"""What differs between POSIX and Windows in files. Both modules have the same functions."""

import sys

if sys.platform == "win32":
    from ggml_cy._base.system import windows as system
else:
    from ggml_cy._base.system import posix as system

__all__ = ["system"]
