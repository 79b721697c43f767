"""What the registry raises. A tool's own exceptions are never wrapped in these."""

from keeperhub_core import ConfigurationError, KeeperHubError


class MissingExtra(KeeperHubError, ImportError):
    """A name needs packages that are not installed."""


class ToolRegistrationError(ConfigurationError):
    """A tool, factory or gate cannot be used. No tool has run."""


class InvalidToolArguments(KeeperHubError, ValueError):
    """The arguments do not fit the tool's input model. The tool did not run."""

    def __init__(self, tool_name: str, problems: tuple[str, ...]) -> None:
        super().__init__(f"invalid arguments for {tool_name}: {'; '.join(problems)}")
        self.tool_name = tool_name
        self.problems = problems


class ToolResultError(KeeperHubError):
    """The tool ran, so its effects stand, but its result has no JSON form."""

    def __init__(self, tool_name: str, cause: str) -> None:
        super().__init__(f"{tool_name} ran, but its result cannot be written as JSON: {cause}")
        self.tool_name = tool_name


def described(error: Exception) -> str:
    """Another's exception, to quote as the cause of one of ours."""
    return f"{type(error).__name__}: {error}"
