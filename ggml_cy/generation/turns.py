"""Which requests run.

There are `parallel` places, which calls share evenly: the first request of any call goes before the second of another.
Among equals the older goes first. No work here grows with the number of requests that wait.
"""

import bisect
import heapq
import itertools
import operator
from collections import deque
from collections.abc import Callable

from ggml_cy.generation.request import Request

ticket_of = operator.attrgetter("ticket")


def call_of(request: Request) -> object:
    return request if request.call is None else request.call


class Line:
    """The waiting requests of one call. Those that have had a place come first."""

    def __init__(self, call: object, turn: int) -> None:
        self.call = call
        self.started: list[tuple[int, Request]] = []  # a heap, by ticket
        self.fresh: deque[Request] = deque()
        self.turn = turn  # the ticket that its first fresh request waits with

    def __bool__(self) -> bool:
        return bool(self.started or self.fresh)

    @property
    def ticket(self) -> int:
        return self.started[0][0] if self.started else self.turn

    def first(self) -> Request:
        return self.started[0][1] if self.started else self.fresh[0]

    def add(self, request: Request) -> None:
        if request.ticket:
            heapq.heappush(self.started, (request.ticket, request))
        else:
            self.fresh.append(request)

    def pop(self) -> Request:
        return heapq.heappop(self.started)[1] if self.started else self.fresh.popleft()


class Turns:
    """A request that wants no step keeps its place until another needs it. It is then forgotten until it arrives again.

    `release` is called before a request loses its place. The lines only repeat `requests` and `running`, so `mend` can
    make them anew after Ctrl-C.
    """

    def __init__(self, parallel: int, release: Callable[[Request], None]) -> None:
        self.parallel = parallel
        self.release = release
        self.arrivals: deque[Request] = deque()  # any thread may append here, any number of times
        self.requests: dict[Request, None] = {}  # that run or wait
        self.running: list[Request] = []  # the oldest first
        self.tickets = itertools.count(1)
        self.lines: dict[object, Line] = {}  # by call
        self.order: list[Line] = []  # by ticket

    def everyone(self) -> set[Request]:
        """For any thread."""
        arrivals = list(self.arrivals)  # first, since a request leaves these only after it has joined the others
        return {*arrivals, *list(self.requests)}

    def mend(self) -> None:
        self.lines, self.order = {}, []
        running = set(self.running)
        for request in self.requests:
            if request not in running:
                self._line_up(request)

    def active(self) -> list[Request]:
        """Bring the places up to date, and return the requests in them that want a step."""
        while self.arrivals:
            request = self.arrivals[0]
            if request not in self.requests:
                self.requests[request] = None
                self._line_up(request)
            self.arrivals.popleft()
        if self.order:
            self._share_places()
        active = []
        for request in self.running[:]:
            if request.wants_step():
                active.append(request)
            elif request.is_over:
                self.leave(request)
        return active

    def leave(self, request: Request) -> None:
        """For one that runs."""
        self.release(request)
        self.running.remove(request)
        del self.requests[request]

    # ---- Lines

    def _line_up(self, request: Request) -> None:
        call = call_of(request)
        line = self.lines.get(call)
        if line is None:
            line = Line(call, next(self.tickets))
        else:
            self._take_out(line)
        line.add(request)
        self._put_back(line)

    def _take_out(self, line: Line) -> None:
        """Before a change that may give it another ticket."""
        del self.order[bisect.bisect_left(self.order, line.ticket, key=ticket_of)]
        del self.lines[line.call]

    def _put_back(self, line: Line) -> None:
        if line:
            self.lines[line.call] = line
            bisect.insort(self.order, line, key=ticket_of)

    def _pop(self, line: Line) -> Request:
        self._take_out(line)
        request = line.pop()
        if not request.ticket:
            request.ticket = next(self.tickets)
            line.turn = next(self.tickets)  # the call goes to the back
        self._put_back(line)
        return request

    # ---- Places

    def _share_places(self) -> None:
        while self.order:
            tickets: dict[object, list[int]] = {}  # of the active requests of each call, in order
            resting = None
            for request in self.running:
                if request.wants_step():
                    tickets.setdefault(call_of(request), []).append(request.ticket)
                elif resting is None or request.is_over:
                    resting = request

            line, rank = self._next_line(tickets)
            if not line.first().wants_step():
                line.first().notify()
                del self.requests[self._pop(line)]
            elif len(self.running) < self.parallel:
                bisect.insort(self.running, self._pop(line), key=ticket_of)
            elif resting:
                self.leave(resting)
            elif not self._make_way(line.first(), rank, tickets):
                return

    def _next_line(self, tickets: dict[object, list[int]]) -> tuple[Line, int]:
        """With the rank of its first request: the number of that call's requests that run ahead of it."""
        best, lowest = self.order[0], self.parallel + 1
        for line in self.order:  # at most `parallel` calls have a rank above 0
            own = tickets.get(line.call, [])
            rank = bisect.bisect_left(own, line.ticket) if line.started else len(own)
            if rank < lowest:
                best, lowest = line, rank
            if rank == 0:
                break
        return best, lowest

    def _make_way(self, request: Request, rank: int, tickets: dict[object, list[int]]) -> bool:
        """Send the running request with the weakest claim back to its line, if this one's claim is stronger."""
        last_rank, last_ticket = max((len(own) - 1, own[-1]) for own in tickets.values())
        is_older = 0 < request.ticket < last_ticket
        if rank > last_rank or (rank == last_rank and not is_older):
            return False
        last = self.running[bisect.bisect_left(self.running, last_ticket, key=ticket_of)]
        self.release(last)
        self.running.remove(last)
        bisect.insort(self.running, self._pop(self.lines[call_of(request)]), key=ticket_of)
        self._line_up(last)
        return True
