"""What an engine has served, in counts that add up over time and over groups."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields


@dataclass(frozen=True)
class Histogram:
    """`buckets` has, by upper bound, how many values fell at or below it."""

    total: float = 0.0
    buckets: Mapping[float, float] = field(default_factory=dict)

    @property
    def count(self) -> float:
        return self.buckets.get(math.inf, 0.0)

    def plus(self, other: "Histogram", times: int = 1) -> "Histogram":
        bounds = self.buckets.keys() | other.buckets.keys()
        buckets = {bound: self.buckets.get(bound, 0) + times * other.buckets.get(bound, 0) for bound in bounds}
        return Histogram(self.total + times * other.total, buckets)


@dataclass(frozen=True)
class Traffic:
    requests: float = 0.0
    """Those that have ended, each counted once."""
    errors: float = 0.0
    first_token: Histogram = Histogram()
    between_tokens: Histogram = Histogram()
    seconds: float = 0.0
    busy_seconds: float = 0.0
    rejected: float = 0.0
    """Refused as invalid, with a 4xx."""
    unfinished: float = 0.0
    """Replies that began with a 2xx, less the requests that finished well. A stream that broke shows only so."""
    in_hand: float = 0.0
    """Over a span of time, by how many the requests in hand have grown."""
    progress: float = 0.0
    prompt_tokens: float = 0.0
    cached_tokens: float = 0.0
    estimated: float = 0.0
    """Of the `requests`, those that were only guessed from their tokens."""

    def plus(self, other: "Traffic", times: int = 1) -> "Traffic":
        pairs = ((getattr(self, part.name), getattr(other, part.name)) for part in fields(self))
        sums = (own.plus(more, times) if isinstance(own, Histogram) else own + times * more for own, more in pairs)
        return Traffic(*sums)  # type: ignore[arg-type]

    @property
    def arrivals(self) -> float:
        """With those still in hand. A failure ends sooner than a long answer, so a new group's first ends mislead."""
        return self.requests + max(0.0, self.in_hand)

    @property
    def failures(self) -> float:
        """Some servers count a stream's reply when it begins, so one that is still in hand has not failed."""
        return self.errors + max(0.0, self.unfinished - max(0.0, self.in_hand))

    @property
    def most_failures(self) -> float:
        """If its server counts each reply when it ends."""
        return self.errors + max(0.0, self.unfinished)

    @property
    def share_uncached(self) -> float | None:
        return 1 - min(1.0, self.cached_tokens / self.prompt_tokens) if self.prompt_tokens > 0 else None
