"""Imports: reads files and topics, maps their rows to events, and replays them into a target."""
