"""Files and frames into numeric chunks: reading, columns and expressions."""
