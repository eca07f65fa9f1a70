"""How large a table may be."""

MAX_ROWS = 10_000_000  # a table is held in memory
MAX_BYTES = 2**30  # of a file, and of the arrays that it unpacks to


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise ValueError(f"There are more than {MAX_ROWS:,} rows, the limit. Thin the data out.")


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ValueError(
            f"It holds {count:,} bytes, and the limit is {MAX_BYTES:,}. "
            "Thin the data out, or drop the columns that are not needed."
        )
