"""The errors of the tool registry. A tool's own exceptions are never wrapped in these."""

from collections.abc import Iterator
from contextlib import contextmanager

from keeperhub_core import ConfigurationError, KeeperHubError


class MissingExtra(KeeperHubError, ImportError):
    """A name needs an optional dependency that is not installed."""


class ToolRegistrationError(ConfigurationError):
    """A tool or a factory is invalid. No tool has run."""


class InvalidToolArguments(KeeperHubError, ValueError):
    """The arguments do not fit the tool's input model, so the tool did not run.

    Attributes:
        tool_name: The tool that was called.
        problems: One line for each wrong argument, written for the model to read.
    """

    def __init__(self, tool_name: str, problems: tuple[str, ...]) -> None:
        super().__init__(f"invalid arguments for {tool_name}: {'; '.join(problems)}")
        self.tool_name = tool_name
        self.problems = problems


class ToolResultError(KeeperHubError):
    """The tool ran and its effects stand, but its result cannot be written as JSON.

    Attributes:
        tool_name: The tool that ran.
    """

    def __init__(self, tool_name: str, cause: str) -> None:
        super().__init__(f"{tool_name} ran, but its result cannot be written as JSON: {cause}")
        self.tool_name = tool_name


@contextmanager
def as_registration_error(problem: str) -> Iterator[None]:
    """Report any exception from the host's code as a ``ToolRegistrationError``."""
    try:
        yield
    except ConfigurationError as error:
        raise ToolRegistrationError(f"{problem}: {error}") from error
    except Exception as error:
        raise ToolRegistrationError(f"{problem}: {type(error).__name__}: {error}") from error


@contextmanager
def needs_extra(name: str, extra: str) -> Iterator[None]:
    """Turn a failed import into an error that says which extra to install."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f'{name} needs the extra "{extra}": pip install "keeperhub-sdk[{extra}]" ({error})'
        ) from error
