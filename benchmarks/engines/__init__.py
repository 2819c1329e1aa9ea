"""The engines of the speed benchmark. Each runs as a process of its own, and speaks `protocol`."""
