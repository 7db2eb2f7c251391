"""From an input to its sheet and proposal."""

from collections.abc import Mapping

from tailrace.cli.inputs import Input
from tailrace.cli.proposal.matching import named_as_in
from tailrace.cli.proposal.proposing import Proposal, propose
from tailrace.cli.sheets.opening import encoding_of, open_sheet
from tailrace.cli.sheets.sheet import NoRowsError, Sheet
from tailrace.cli.target import Target
from tailrace.model.errors import StartupError


def study(
    source: Input, kind: str, flags: Mapping[str, str], target: Target | None, is_paced: bool = False
) -> tuple[Sheet, Proposal]:
    """`kind` is the input's format. With no `target`, the proposal is for a new stream."""
    source.hold(encoding_of(flags), fewest_lines=1 if target else 2)
    while True:
        try:
            return _study_held(source, kind, flags, target, is_paced)
        except NoRowsError:
            if source.size is not None:
                raise
            source.hold_more()


def _study_held(
    source: Input, kind: str, flags: Mapping[str, str], target: Target | None, is_paced: bool
) -> tuple[Sheet, Proposal]:
    expected = [name for name in target.columns if name != target.time_column] if target else None
    sheet = open_sheet(source, kind, flags, expected)
    sheet = named_as_in(sheet, target) if target else sheet
    proposal = propose(sheet, flags, target, is_paced)
    if is_paced and proposal.times is None:
        raise StartupError("--speed needs a column of times; name it with --time-column")
    return sheet, proposal
