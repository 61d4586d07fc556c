"""Named variations of a config, over seeds, and the table of their results."""
