"""Figures, and the report that shows them beside the tables."""
