"""From rows to a small summary of [Φ y] that merges. Φ is never held whole."""
