"""Language models and embedders, behind protocols of our own."""
