"""How a step's tokens are shared among its requests."""

from collections.abc import Sequence

from ggml_cy.generation.cache import SequenceCache
from ggml_cy.generation.request import Request

CHUNK = 512  # tokens in a step
SHORT_CHUNK = 128  # while others wait for their next token, or when every token's logits are wanted


def fair_shares(demands: Sequence[int], budget: int) -> list[int]:
    """Small demands are met in full, and the large ones split the rest. Everyone gets at least one."""
    shares = list(demands)
    if sum(demands) > budget:
        smallest_first = sorted(range(len(demands)), key=demands.__getitem__)
        for n_served, i in enumerate(smallest_first):
            even_share = max(budget // (len(demands) - n_served), 1)
            shares[i] = min(demands[i], even_share)
            budget -= shares[i]
    return shares


def chunk_sizes(requests: Sequence[Request], cache: SequenceCache) -> dict[Request, int]:
    """No chunk ends within a two-way span. One chunk may go past its share for that, and the others then wait."""
    sizes = {request: cache.n_pending(request) for request in requests}
    if sum(sizes.values()) <= SHORT_CHUNK:
        return sizes
    is_short = any(request.wants_all_logits or request.is_decoding() for request in requests)
    shares = fair_shares(list(sizes.values()), SHORT_CHUNK if is_short else CHUNK)

    sizes, may_exceed = {}, True
    for request, share in zip(requests, shares, strict=True):
        start = cache.live[request].length
        span = request.prompt.span_split_at(start + share)
        if span is None:
            sizes[request] = share
        elif span.start > start:
            sizes[request] = span.start - start
        elif may_exceed:
            sizes[request], may_exceed = span.length, False
    return sizes
