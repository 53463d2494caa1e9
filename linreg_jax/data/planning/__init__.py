"""What the columns hold, and from that the schema."""
