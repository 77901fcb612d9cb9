"""The last stage of a list: caps, diversity and reserved slots."""
