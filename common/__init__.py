"""What knows nothing of video."""
