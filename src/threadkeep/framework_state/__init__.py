"""State that other frameworks keep in the store: event logs, checkpoints, trees and documents."""
