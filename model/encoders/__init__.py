"""Frames and text to vectors, from open_clip's weights."""
