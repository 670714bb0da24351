"""The Boxes table, class sets, and one reader per file format."""
