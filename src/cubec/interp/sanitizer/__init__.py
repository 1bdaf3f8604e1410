"""Finds the races and the reads of fresh memory in a launch. docs/sanitizer.md tells what it reports.

Every access leaves a stamp on the memory that it touches (`shadows`). The next one there asks whether a sync
(`orders`), or fences and atomics (`fences`), have made that stamp known to its unit.
"""
