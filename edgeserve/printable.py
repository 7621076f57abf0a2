"""Text for a terminal."""

from collections.abc import Sequence


def printable(line: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def table(rows: Sequence[Sequence[str]], numeric: bool = False) -> str:
    """Plain columns under the first row's headings. `numeric` aligns all but the first to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for index in range(len(rows[0])):
        grid.add_column(justify="right" if numeric and index else "left")
    for row in rows:
        grid.add_row(*map(Text, row))
    console = Console(width=2**16, color_system=None)
    with console.capture() as capture:
        console.print(grid)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())
