"""Building blocks for any kernel, on every target. docs/building-blocks.md is the guide."""
