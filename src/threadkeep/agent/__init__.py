"""The agent: a tool loop that writes each step to a journal."""
