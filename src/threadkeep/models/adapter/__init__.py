"""The only code that knows pydantic-ai. It is imported when a provider is first called."""
