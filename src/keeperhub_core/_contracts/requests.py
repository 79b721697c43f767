"""Moved."""

from .._wire.calls import ROUTE as ROUTE
from .._wire.calls import declared_outputs as declared_outputs
from .._wire.calls import dry_run_body as dry_run_body
from .._wire.calls import key_question_body as key_question_body
from .._wire.calls import read_body as read_body
from .._wire.calls import send_body as send_body
