"""Benchmarks' own metrics and submission files, under their evaluators' names."""
