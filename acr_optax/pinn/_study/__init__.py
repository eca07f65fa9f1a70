"""Studies: variants of a config, trained on the same seeds and compared."""
