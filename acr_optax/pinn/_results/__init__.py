"""A trained solution: its values, scores, pictures and export."""
