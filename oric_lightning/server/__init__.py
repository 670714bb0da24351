"""The edge server: the strong detector behind HTTP."""
