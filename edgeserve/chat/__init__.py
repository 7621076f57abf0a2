"""A conversation to a prompt and a grammar; tokens to events."""
