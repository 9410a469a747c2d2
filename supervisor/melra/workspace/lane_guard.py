"""Keep change sets to a lane. The rules are in `policy.lanes`; this finds the facts that they need."""

from collections.abc import Iterable, Sequence

from melra.contract.operations import FileOperation, Operation
from melra.policy import lane_refusals as refusals
from melra.policy.lane_refusals import LaneRefusal
from melra.policy.lanes import GitRules, Lane, Places, is_gits, is_left_out, named_outside
from melra.sandbox.backend import LinkedGit
from melra.workspace.git_changes import require_admitted
from melra.workspace.journal import Journalled
from melra.workspace.surveyor import Surveyor
from melra_executors.changes import LINKED, Change, ancestors, within

# Of the folders that a refused path lies in, how many are asked about as scratch folders still to be made.
_MAX_FOLDERS_ASKED = 2000


class LaneGuard:
    def __init__(self, lane: Lane, surveyor: Surveyor) -> None:
        self.lane = lane
        self._surveyor = surveyor

    async def refuse_named(self, operation: Operation, paths: Sequence[str]) -> LaneRefusal | None:
        """What any other kind changes is known only when its change set is."""
        if not isinstance(operation, FileOperation):
            return None
        if outside := named_outside(self.lane.places, operation, paths):
            outside = named_outside(await self._with_scratch(outside), operation, outside)
        return self._refusal(outside)

    async def refuse_in_worktree(
        self, changes: Iterable[Change], grafts: Sequence[str] = ()
    ) -> LaneRefusal | None:
        lane = self.lane
        outside = [each for each in changes if not (within(each.path, LINKED) or lane.places.admit(each))]
        if outside:
            places = await self._with_scratch([change.path for change in outside], grafts)
            outside = [change for change in outside if not places.admit(change)]
        return self._refusal([change.path for change in outside])

    async def admit(self, staged: Journalled, linked: LinkedGit | None, grafts: Sequence[str]) -> Journalled:
        """What of a set is to land. Raises unless all of that is the lane's to change."""
        lane, change_set = self.lane, staged.change_set
        if lane.branch is None:
            raise refusals.read_only("change files")
        # A move lands as one rename, with all that it carries.
        if not change_set.rename:
            staged = staged.without({each.path for each in change_set.changes if is_left_out(lane, each)})
        changes = staged.change_set.changes
        # Git's first: `git stash` and `git switch` have better advice than the files that they touch.
        if gits := [change for change in changes if within(change.path, LINKED)]:
            if not (linked and linked.name):
                raise refusals.in_git_folder([change.path for change in gits])
            await require_admitted(GitRules(lane.branch, linked.name), staged, gits)
        if refusal := await self.refuse_in_worktree(changes, grafts):
            raise refusal
        return staged

    async def _with_scratch(self, paths: Sequence[str], grafts: Sequence[str] = ()) -> Places:
        """Asked only when a path is outside the scopes, since few are."""
        folders = sorted({each for path in paths for each in (path, *ancestors(path)[:-1])}, key=len)
        found = await self._surveyor.look(scratch=folders[:_MAX_FOLDERS_ASKED])
        return Places(self.lane.writable, [*found.scratch, *grafts])

    def _refusal(self, paths: Sequence[str]) -> LaneRefusal | None:
        if gits := list(filter(is_gits, paths)):
            return refusals.in_git_folder(gits)
        return refusals.outside_scopes(paths, self.lane.writable) if paths else None
