"""The installer. It needs only the standard library."""
