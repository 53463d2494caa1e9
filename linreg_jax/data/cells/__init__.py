"""Arrow columns as numbers, dates and words."""
