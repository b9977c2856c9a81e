"""Sessions as files: our own format, OpenAI-style lists, and what other tools export."""
