"""Contract calls and reads, and the ABIs that describe them."""
