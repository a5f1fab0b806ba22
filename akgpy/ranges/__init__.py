"""Programs for graphs whose extents are symbols."""
