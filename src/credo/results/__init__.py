"""What a fit gives: marginals, diagnostics, predictions, evidence and storage."""
