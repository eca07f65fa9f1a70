"""From what is written down, a config or a run folder, to the objects that it names."""
