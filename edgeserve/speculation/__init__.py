"""Drafters, and the policy that decides when they pay."""
