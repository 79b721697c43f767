"""``python -m keeperhub_agentkit.mcp`` is the ``keeperhub-mcp`` command."""

from .._mcp_command import main

main(prog_name="keeperhub-mcp")
