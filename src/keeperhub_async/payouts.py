"""Pay every row of a file once, as ``keeperhub payout`` does. See docs/guides/payouts.md."""

from ._payouts.async_payout import AsyncPayout
from ._payouts.payout import Payout
from ._payouts.results_file import ResultsNotWritten, check_results_path

__all__ = ["AsyncPayout", "Payout", "ResultsNotWritten", "check_results_path"]
