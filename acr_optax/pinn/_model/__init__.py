"""What users state, and the networks that answer it, with their derivatives."""
