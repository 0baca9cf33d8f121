"""The scoring settings that sweeps and ablations try."""

TOP_KS = (1, 2, 4, 8, 16)
TEMPERATURES = (0.01, 0.05, 0.1, 0.5, 1.0)
THRESHOLDS = (-0.4, -0.2, 0.0, 0.2, 0.4, 0.6, 0.8)
