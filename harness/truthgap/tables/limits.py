"""How large a table may be, and how much of it may be left out on a guess."""

from truthgap.base.errors import UserError

MAX_BYTES = 1 << 30
MAX_CELLS = 100_000_000
MAX_COLUMNS = 1_000_000
SAMPLE_ROWS = 200  # what guesses at a file's layout go by
FEW_ROWS = 8


def check_size(name: str, *, n_bytes: int = 0, n_rows: int = 1, n_columns: int = 1, max_cells: int = MAX_CELLS) -> None:
    if n_bytes > MAX_BYTES or n_rows * n_columns > max_cells:
        raise UserError(
            f"{name} is over the limit of 1 GB or {max_cells / 1e6:g} million cells. Use a sample of its rows."
        )
    if n_columns > MAX_COLUMNS:
        raise UserError(f"{name} is over the limit of a million columns. Has it lost its line breaks?")
