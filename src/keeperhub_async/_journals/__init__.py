"""Where tasks are kept between calls."""
