"""Choose the penalties and the degree by their errors on held-out rows."""
