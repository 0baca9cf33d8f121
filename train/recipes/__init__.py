"""A file a method, which owns its settings, defaults, presets and table."""
