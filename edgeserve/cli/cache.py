"""`edgeserve cache`."""

from typing import Annotated

import typer

from edgeserve.errors import EdgeserveError


def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete them all.")] = False) -> None:
    """Show or clear the prompts that are cached on disk."""
    from edgeserve.engine.prompt_cache import cache_files, prompt_cache_folder
    from edgeserve.fit import size_of

    folder = prompt_cache_folder()
    try:
        sizes = {path: path.stat().st_size for path in cache_files(folder)}
        if clear:
            for path in sizes:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise EdgeserveError(
            f"Cannot use the prompt cache: {error}. Stop any server, and try again."
        ) from error
    summary = (
        f"{len(sizes)} cached prompt{'s' * (len(sizes) != 1)} ({size_of(sum(sizes.values()))}) in {folder}"
    )
    if clear:
        typer.echo(f"Deleted {summary}\nA server saves prompts again unless it runs with --cache-disk 0.")
    else:
        typer.echo(summary + ("\nTo delete them: edgeserve cache --clear" if sizes else ""))
