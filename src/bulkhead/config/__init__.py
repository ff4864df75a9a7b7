"""`agent.toml`: its schema, how it is read, and how a mistake in it is explained."""
