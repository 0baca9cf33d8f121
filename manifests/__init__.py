"""What a dataset is: its tables, the benchmarks, and a reader per annotation format."""
