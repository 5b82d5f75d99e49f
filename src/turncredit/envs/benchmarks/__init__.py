"""Published benchmarks, as environments to train and evaluate in."""
