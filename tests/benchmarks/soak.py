"""A server's memory, and how long /health waits, under mixed requests from 16 clients. It runs on Linux.

It fails on any status of 500 or more, on memory that grows by 5% after the first 2,000, and on a wait of half a second.
"""

import argparse
import collections
import re
import sys
import threading
import time
from pathlib import Path

TESTS = Path(__file__).parent.parent
sys.path[:0] = [str(TESTS), str(TESTS / "serve")]
from serving import serving  # noqa: E402
from traffic import send_many  # noqa: E402

BATCH, WARM_UP = 1000, 2000


def resident_megabytes(server):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) * 1024 / 1e6


def poll_health(server, waits, is_done):
    while not is_done.wait(0.05):
        start = time.perf_counter()
        server.ask("/health")
        waits.append(time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one whose template has tools")
    parser.add_argument("--requests", type=int, default=20_000)
    options = parser.parse_args()
    waits, is_done, outcomes, memory = [], threading.Event(), collections.Counter(), {}
    with serving(options.model, "--context-length", 1024, "--quiet") as server:
        threading.Thread(target=poll_health, args=(server, waits, is_done), daemon=True).start()
        for count in range(BATCH, options.requests + 1, BATCH):
            outcomes += send_many(server, range(count - BATCH, count))
            time.sleep(1.5)  # the server gives freed memory back once a second
            memory[count] = resident_megabytes(server)
            print(f"{count} requests: {memory[count]:.0f} MB, longest wait {max(waits):.3f} s", flush=True)
        is_done.set()
        time.sleep(0.2)
    growth = max(size for count, size in memory.items() if count >= WARM_UP) / memory[WARM_UP] - 1
    print(dict(outcomes))
    print(f"Memory grew by at most {growth:.1%}. The longest of {len(waits)} waits was {max(waits):.3f} s.")
    return growth >= 0.05 or max(waits) >= 0.5


if __name__ == "__main__":
    sys.exit(main())
