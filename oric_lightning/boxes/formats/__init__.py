"""One module per file format. Each turns files into `Rows`, and knows nothing of the other files."""
