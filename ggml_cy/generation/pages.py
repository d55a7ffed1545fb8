"""Which pages of a pool are in use."""

import heapq
from collections.abc import Iterable

NO_PAGE = -1  # in place of one that has left the window


class PageCounts:
    """How many sequences hold each page."""

    def __init__(self, held: Iterable[int] = ()) -> None:
        pages = [page for page in held if page != NO_PAGE]
        self.counts = [0] * (max(pages, default=-1) + 1)  # all later pages are free
        self.hold(pages)
        self.gaps = [page for page, count in enumerate(self.counts) if not count]  # a heap

    def n_used(self) -> int:
        return len(self.counts) - len(self.gaps)

    def is_shared(self, page: int) -> bool:
        return self.counts[page] > 1

    def take(self, count: int) -> tuple[int, ...]:
        """Hold the lowest free pages, which have probably been touched already."""
        pages = [heapq.heappop(self.gaps) for _ in range(min(count, len(self.gaps)))]
        n_new = count - len(pages)
        pages += range(len(self.counts), len(self.counts) + n_new)
        self.counts += [0] * n_new
        self.hold(pages)
        return tuple(pages)

    def hold(self, pages: Iterable[int]) -> None:
        """For pages that are in use already."""
        for page in pages:
            if page != NO_PAGE:
                self.counts[page] += 1

    def let_go(self, pages: Iterable[int]) -> None:
        for page in pages:
            if page != NO_PAGE:
                self.counts[page] -= 1
                if not self.counts[page]:
                    heapq.heappush(self.gaps, page)
