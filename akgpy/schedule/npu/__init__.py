"""Programs for machines whose cores copy tiles into scratchpads, and compute on them in several pipes."""
