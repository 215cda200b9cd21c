"""How large an input may be. Readers check a count before they allocate for it."""

import psutil

from deepergnn.errors import InputError

LIMITS = {
    "nodes": 1_000_000_000,
    "edges": 4_000_000_000,
    "rows": 4_000_000_000,
    "columns": 100_000,
    "classes": 10_000,
    "unpacked bytes": 64 * 2**30,
    "bytes in a line": 2**24,
}
# A file that packs far better than real tables do is refused long before it is unpacked.
MAX_PACKING_RATIO = 500
RATIO_APPLIES_FROM = 2**28


def check_limit(what: str, count: int, where: str) -> None:
    if count > LIMITS[what]:
        raise InputError(f"{where} has {count:,} {what}; the limit is {LIMITS[what]:,}.")


def check_unpacked(unpacked: int, packed: int, where: str) -> None:
    check_limit("unpacked bytes", unpacked, where)
    if unpacked > max(RATIO_APPLIES_FROM, MAX_PACKING_RATIO * packed):
        raise InputError(
            f"{where} unpacks to over {MAX_PACKING_RATIO} times its size, which is the limit. "
            "If you trust it, unpack it first."
        )


def check_memory(needed: int, what: str) -> None:
    total = psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"{what} would take about {needed / 2**30:,.0f} GiB, and this machine has "
            f"{total / 2**30:,.0f} GiB of memory."
        )
