"""How rows are cut up: into blocks that travel as messages, and tiles that stay in cache."""

_BLOCK_WORDS = 1 << 20
_TILE_WORDS = 1 << 15
_LAG = 4  # blocks that start while one opening makes its round trip


def blocks(rows: int, words_per_row: int) -> list[slice]:
    return _cut(rows, max(_BLOCK_WORDS // words_per_row, 32))


def tiles(rows: int, words_per_row: int, least: int = 8) -> list[slice]:
    return _cut(rows, max(_TILE_WORDS // max(words_per_row, 1), least))


def schedule(block_count: int, rounds: int) -> list[tuple[int, int]]:
    """Every (block, step), in the one order that all parties follow.

    Step 0 starts a block and step s follows its s-th opening. Blocks overlap, so the links stay
    busy, and only a few are under way at a time, so memory does not grow with the rows.
    """
    steps = [(block, step) for block in range(block_count) for step in range(rounds + 1)]
    return sorted(steps, key=lambda pair: pair[0] + _LAG * pair[1])


def _cut(rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
