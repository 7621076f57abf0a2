"""Each protocol turns its request into a `Conversation`, and events into its response."""
