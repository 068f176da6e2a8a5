"""The product, measured beside the stock stack. `python -m benchmarks --help` lists the parts."""
