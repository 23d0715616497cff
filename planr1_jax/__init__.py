"""Plan-R1 (arXiv 2505.17659)."""
