"""report.html, and the intervals, plots and page that the studies share with it."""
