"""aiolocks raced against its peers, on servers started for the purpose. Run `python -m benchmarks --help`."""
