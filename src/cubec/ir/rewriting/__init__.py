"""What a user's own pass sees of a kernel. It is all that is promised: the ops behind it may change."""
