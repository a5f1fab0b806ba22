"""From a fusion plan to what each thread of a GPU does."""
