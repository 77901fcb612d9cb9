"""Files and topics in their own shape, and the replay that sends them to a target."""
