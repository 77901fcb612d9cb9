"""The built-in recall channels, a file each."""
