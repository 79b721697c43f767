"""The diagram in docs/how-it-works/lifecycle.md has exactly the arrows that real runs take."""

import itertools
import re

import pytest

from keeperhub_core import Phase
from tests.evidence.alphabets import WIDE
from tests.evidence.schedules import Bounds, search
from tests.paths import ROOT

pytestmark = pytest.mark.slow

PAGE = ROOT / "docs" / "how-it-works" / "lifecycle.md"
END = "[*]"


def test_the_diagram_is_what_the_machine_does():
    drawn = set(re.findall(r"^ +(\S+) --> ([^\s:]+)", PAGE.read_text("utf-8"), re.M))
    taken = set()
    for run in search(Bounds(alphabet=WIDE, faults=1)):
        for call in run.calls:
            phases = [phase.value for phase, _ in itertools.groupby(call.phases)]
            ended = [END] if Phase.DONE in phases else []
            taken.update(itertools.pairwise([END, *phases, *ended]))
    assert drawn == taken
    assert {phase for _, phase in drawn} == {END, *Phase}
