"""The root of every error that we show to a user."""


class ProviderError(Exception):
    """Its message is one line that names the cause and the fix. Commands print it as it is."""
