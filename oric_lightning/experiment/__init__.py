"""Cross-validation, run files, studies and the report."""
