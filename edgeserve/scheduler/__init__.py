"""The request queue, and the process that the engine runs in."""
