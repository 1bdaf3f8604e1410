"""Softmax and the norms by units, for contiguous rows of middling length, where that beats tiles."""
