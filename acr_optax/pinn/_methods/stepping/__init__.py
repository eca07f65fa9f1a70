"""The method of lines on a box: a grid in space, and Radau steps in time."""
