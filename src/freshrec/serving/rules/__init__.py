"""The last stage of a list: plug-in rules, caps, diversity and reserved slots."""
