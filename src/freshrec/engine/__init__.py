"""The batch step, which turns events into changes of the models and of user state. No I/O, no clock."""
