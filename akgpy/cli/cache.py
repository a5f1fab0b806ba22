"""``akgpy cache``: the disk cache of compiled programs."""

import click

from akgpy.cli.output import console, json_option, print_json, reports_errors, text
from akgpy.runtime import storage
from akgpy.words import size


@click.command(short_help="Show or clear the cache of compiled programs.")
@click.option("--clear", is_flag=True, help="Remove all entries. Programs in use go on working.")
@json_option
@reports_errors
def cache(clear: bool, as_json: bool) -> None:
    """Show the cache's folder, size and limit. AKGPY_CACHE_DIR and AKGPY_CACHE_LIMIT change them."""
    folder, limit = str(storage.folder()), storage.limit()
    if clear:
        storage.clear_cache()
    sizes = [entry.nbytes for entry in storage.entries()]
    if as_json:
        print_json({"folder": folder, "entries": len(sizes), "bytes": sum(sizes), "limit_bytes": limit})
    else:
        console().print(text(f"{folder}: {size(sum(sizes))} of at most {size(limit)}; entries: {len(sizes)}"))
