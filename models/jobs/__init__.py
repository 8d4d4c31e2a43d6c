"""A training request: its checks, its plan and the promotion of its result."""
