"""The result of `Plan.profile`."""

import json
from dataclasses import dataclass
from typing import NamedTuple


class ProfileStep(NamedTuple):
    """One kernel of a plan, with all that was fused into it."""

    op: str
    name: str
    shape: tuple[int, ...]
    seconds: float
    n_bytes: int
    operations: int


@dataclass(frozen=True)
class Profile:
    """The steps of one compute, in order. `print` shows them as a table."""

    steps: tuple[ProfileStep, ...]

    @property
    def seconds(self) -> float:
        """The time of all steps together."""
        return sum(step.seconds for step in self.steps)

    def table(self, *, grouped: bool = False) -> str:
        """One line per step or, if `grouped`, per op and shape with the slowest first."""
        groups: dict[object, list[ProfileStep]] = {}
        for i, step in enumerate(self.steps):
            groups.setdefault((step.op, step.shape, step.operations) if grouped else i, []).append(step)
        rows = [(members[0], len(members), sum(step.seconds for step in members)) for members in groups.values()]
        lines = [f"{'op':<16}{'shape':<20}{'count':>6}{'ms':>10}{'share':>7}{'MB':>10}{'GB/s':>8}{'GOP/s':>8}  name"]
        for step, count, seconds in sorted(rows, key=lambda row: -row[2]) if grouped else rows:
            rate = count / max(seconds, 1e-9) / 1e9
            lines.append(
                f"{step.op:<16}{step.shape!s:<20}{count:>6}{seconds * 1e3:>10.3f}"
                f"{seconds / max(self.seconds, 1e-9):>7.1%}{step.n_bytes * count / 1e6:>10.2f}"
                f"{step.n_bytes * rate:>8.1f}{step.operations * rate:>8.1f}  {repr(step.name)[1:-1]}".rstrip()
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    def to_chrome_trace(self) -> str:
        """JSON for Perfetto or chrome://tracing, with the steps laid end to end."""
        events, start = [], 0.0
        for step in self.steps:
            duration = step.seconds * 1e6
            events.append(
                {"name": step.op, "ph": "X", "ts": start, "dur": duration, "pid": 0, "tid": 0, "args": step._asdict()}
            )
            start += duration
        return json.dumps({"traceEvents": events})
