"""The one-off users that an import gives to rows with no user."""

PREFIX = "(anonymous)"


def is_anonymous(user: str) -> bool:
    return user.startswith(PREFIX)
