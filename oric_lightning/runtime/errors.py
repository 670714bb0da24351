"""The one error that users see without a traceback."""


class InputError(ValueError):
    """A file or a setting is wrong. The message says where, what was expected, and the fix."""
