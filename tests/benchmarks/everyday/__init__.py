"""Transients and problems of many coordinates, stated as their users would."""
