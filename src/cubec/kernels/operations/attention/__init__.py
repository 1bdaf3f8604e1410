"""`attention` and `attention_backward`, written in tiles."""
