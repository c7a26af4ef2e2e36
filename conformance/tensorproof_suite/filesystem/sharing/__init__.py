"""One filesystem in several threads or processes."""
