"""A media file in; pictures, times or an excerpt out. Nothing here needs torch."""
