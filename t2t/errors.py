"""The one exception that users are meant to see."""


class UserError(Exception):
    """Something that the user can mend. The message says what is wrong, where, and what to do."""
