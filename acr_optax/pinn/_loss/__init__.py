"""Points, residuals and weights. Nothing else imports `magni`."""
