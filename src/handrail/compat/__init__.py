"""Other libraries' interfaces, as thin layers over the one engine."""
