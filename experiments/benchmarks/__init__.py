"""The workloads of `experiments.benchmark`."""
