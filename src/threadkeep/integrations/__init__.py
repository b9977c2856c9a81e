"""Adapters that give other frameworks Threadkeep's storage and recall. Each needs its extra."""
