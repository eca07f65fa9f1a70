"""The maximum-likelihood fit to readings, among the fields that meet the exact terms."""
