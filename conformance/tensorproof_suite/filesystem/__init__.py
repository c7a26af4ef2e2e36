"""Clauses for fsspec filesystems."""

AREAS = {
    "ASY": "Coroutines",
    "CLD": "Cloud faults",
    "FSS": "The fsspec API",
    "FSY": "Files and directories",
    "STA": "Freshness",
}
