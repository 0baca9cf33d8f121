"""Download annotations and videos."""
