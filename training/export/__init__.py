"""From a fitted model to a checked and measured artifact."""
