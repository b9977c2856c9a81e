"""Sessions: append-only logs of messages, their forks, and key-value state."""
