"""On a CPU, tiles are arrays in the cache, and their ops are vector loops."""
