"""Counts the cases in the log of one of ggml's test programs, and fails if any did, or if the log ends early.

.ci/upstream runs it as `tally.py STEP LOG EXIT_STATUS`.
"""

import re
import sys
from collections import Counter
from pathlib import Path

# The step, a pattern for the line, and the reason. vendor/ggml/README.md has the same list.
KNOWN_FAILURES = [
    ("grad", r"EXPM1\(.*nonfinite gradient", "its inputs reach 150, where exp overflows; ggml fails too"),
    ("ggml", r"ERR = .*type_dst=(q[2-6]_K|iq4_nl|iq4_xs|mxfp4|nvfp4|q2_0),", "our encoders choose their own scales"),
    ("ggml", r"ERR = 0\.00000.*type_src=bf16,type_dst=q8_0,", "ggml's CPU breaks ties unlike its own reference"),
]

# The CPU must support every case but these, which ggml's does not support either.
NEEDS_IMPORTANCE = r"type_dst=(iq1_s|iq2_xxs|iq2_xs)\b"

LAST_LINE = {"opt": r"backend\*optimizer passed", "quantize": r"\d+ tests failed"}


def outcome(step, line):
    """What a line says of its case, or None if it is not a case's."""
    if re.match(r" *Backend BLAS \w+: SKIPPED", line):  # it has only large products, and so no optimizer
        return "unsupported"
    if re.search(r"\bFAIL|\bONLY GGML|\bSKIPPED\b|^ *NONE\(", line):  # NONE is a node that a constructor refused
        if re.match(r" *(Backend|FAIL$)", line) and "SKIPPED" not in line:
            return None
        is_known = any(step == known and re.search(pattern, line) for known, pattern, _ in KNOWN_FAILURES)
        return "known to fail" if is_known else "failed"
    if re.search("not supported|skipping large", line, re.IGNORECASE):
        may_decline = step in ("opencl", "grad") or re.search(NEEDS_IMPORTANCE, line)
        return "unsupported" if may_decline else "failed"
    if "NOT IN GGML" in line:
        return "not in ggml"
    return "passed" if re.search(r"\): (OK|SUPPORTED)|: +ok \(", line) else None


def one_line_per_gradient(text):
    """A case first prints its name with an OK that means nothing, and then its outcome, under the name of its loss."""
    text = re.sub(r"^ *(\w+)(\(.*\)): OK\n *\w+\2(?=: )", r"\1\2", text, flags=re.MULTILINE)
    return re.sub(r"FAIL\n.*compare failed FAIL", "FAIL", text)


def main(step, log, status):
    text = re.sub(r"\x1b\[[\d;]*m", "", Path(log).read_text(errors="replace"))
    if step == "grad":
        text = one_line_per_gradient(text)
    counts = Counter(dict.fromkeys(("passed", "unsupported", "failed"), 0))
    for line in text.splitlines():
        if found := outcome(step, line):
            counts[found] += 1
        if found == "failed":
            print(line)
    print(f"{step}:", ", ".join(f"{count} {name}" for name, count in counts.items()), flush=True)
    if not re.search(LAST_LINE.get(step, r"\d+ backends passed"), text):
        sys.exit(f"{step}: the program ended early, with status {status}")
    if not counts["passed"]:
        sys.exit(f"{step}: no case ran")
    if counts["failed"] or (status != "0" and not counts["known to fail"]):
        sys.exit(f"{step}: failed, with status {status}")


if __name__ == "__main__":
    main(*sys.argv[1:])
