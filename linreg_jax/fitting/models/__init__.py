"""What a fit returns: its figures, predictions, diagnostics, summary and file."""
