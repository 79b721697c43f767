"""Contract calls and reads: ABIs, argument values, and what a contract answers."""
