"""`train`: the driver that runs stages as the user says."""
