"""Each framework with a scripted model. They are slow to import, so tests get them as fixtures."""
