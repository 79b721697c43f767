"""Detects settings that still have the quotes of an environment file around them."""

from .errors import ConfigurationError

QUOTES = "'\"`\u2018\u2019\u201c\u201d"


def check_unquoted(name: str, value: object, advice: str = "Remove the quotes.") -> None:
    """Raise ``ConfigurationError`` if ``value`` is text that starts with a quotation mark.

    ``docker run --env-file`` keeps the quotes that a shell would remove. The error names the
    setting and ends with ``advice``. It never shows the value, which may be a secret.
    """
    if isinstance(value, str) and value.lstrip().startswith(tuple(QUOTES)):
        raise ConfigurationError(
            f"The value of {name} starts with a quote, which is read as part of the value "
            f"(docker run --env-file keeps quotes). {advice}"
        )
