"""Front ends, networks and weights files."""
