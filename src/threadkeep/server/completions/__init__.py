"""The OpenAI-compatible endpoint: reads a request, makes it a turn, and writes the answer."""
