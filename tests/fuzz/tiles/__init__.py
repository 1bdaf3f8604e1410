"""Random tiled kernels. Their sums are of small whole numbers, so every order gives the same bits."""
