"""What everything stands on: checks, memory, devices, precision and compiled programs."""
