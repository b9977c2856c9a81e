"""Durable runs: commands, the queue of turns, leases, pending tool calls and the audit chain."""
