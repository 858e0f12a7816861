"""How much memory the models count for.

A grown model counts at the size that it will have with a full window, so the limit holds however
long it goes on learning. A young one counts at its compressed size, and must find room to grow.
"""

from collections.abc import Iterable
from dataclasses import dataclass

YOUNG_SHARE = 4
"""Young models may take one part in so many of what the grown ones leave, and need the rest."""


@dataclass(slots=True)
class Usage:
    """In bytes."""

    grown: int = 0
    young: int = 0
    young_when_grown: int = 0
    uncompressed: int = 0
    """What the young models that are not compressed take beyond their count."""

    @classmethod
    def total(cls, parts: Iterable[tuple["Usage", int]]) -> "Usage":
        """Of some tables, each with the bytes that it has beside its models."""
        total = cls()
        for part, beside in parts:
            total.grown += part.grown + beside
            total.young += part.young
            total.young_when_grown += part.young_when_grown
            total.uncompressed += part.uncompressed
        return total

    def count(self, full: int, young: int, sign: int) -> None:
        """Add or take off a model with a full size and, if it is young, a compressed one."""
        if young:
            self.young += sign * young
            self.young_when_grown += sign * full
        else:
            self.grown += sign * full

    def free(self, limit: int) -> int:
        """What is left for young models to grow into."""
        return limit - self.grown - self.young

    def for_levels(self, limit: int) -> int:
        """What is left for levels and terms. While all young models can grow up, that stays so."""
        left = limit - self.grown - self.young_when_grown
        return left if left >= 0 else self.for_keys(limit)

    def for_young(self, limit: int) -> int:
        """What is left of the young models' share. It does not rise when one grows up."""
        return (limit - self.grown) // YOUNG_SHARE - self.young

    def for_keys(self, limit: int) -> int:
        """What is left for a new key to grow up in, beside some room for the other young ones."""
        kept = max(self.young, min(self.young_when_grown, limit // YOUNG_SHARE))
        return limit - self.grown - kept
