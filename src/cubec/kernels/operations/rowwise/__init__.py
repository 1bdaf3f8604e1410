"""Softmax, the norms and cross-entropy. Each reduces a row to a few statistics, and then applies them."""
