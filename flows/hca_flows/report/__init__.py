"""The report: one HTML page, and tables and plots beside it."""
