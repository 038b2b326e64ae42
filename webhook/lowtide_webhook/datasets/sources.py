"""Deciding on one source: copying it, refreshing it and verifying it."""

from lowtide import names
from lowtide.datasets.sources import Source, repository_of
from lowtide.datasets.spec import Lifecycle
from lowtide.datasets.status import SourceStatus, State
from lowtide.datasets.tasks import SOURCE_SECRET, Copy, Result
from lowtide.units import format_bytes, format_count, format_time
from lowtide_webhook.datasets.plan import Plan, Start, soonest, time_of
from lowtide_webhook.datasets.work import Kind, fingerprint


def revision_of(source: Source) -> str:
    return fingerprint(source.image, source.url, source.sha256)


def decide_source(plan: Plan, source: Source, entry: SourceStatus, lifecycle: Lifecycle) -> None:
    name, revision = Kind.COPY.name_for(plan.name, source.name), revision_of(source)
    repository = repository_of(plan.name, source.name)
    if result := plan.take_result(entry, name, revision):
        _note(plan, entry, result, repository, source.tag)
    if entry.image:
        entry.image = f"{plan.world.host}/{(image := entry.image.partition('/')[2])}"
        plan.decision.claimed.add(image)

    is_current = entry.revision == revision
    refresh_at = lifecycle.refresh_after(time_of(entry.refreshed_at)) if is_current and entry.refreshed_at else 0.0
    verify_at = 0.0 if entry.damaged else lifecycle.verify_after(time_of(entry.verified_at))
    secret = source.secret_ref.name if source.secret_ref else None
    if plan.is_due(entry, name, soonest(refresh_at, verify_at)):
        follow, served = plan.has_come(refresh_at), entry.served if is_current else None
        task = Copy(source=source.stated(), repository=repository, follow=follow, served=served)
        if secret and secret not in plan.world.secrets:
            entry.message = (
                f"The Secret {secret} is missing, or lacks its label. If it may go to this source's address, run "
                f"`kubectl -n {plan.world.namespace} label secret {secret} {names.SOURCE_SECRET_LABEL}=true`."
            )
        elif plan.start(Start(name, Kind.COPY, revision, task, {SOURCE_SECRET: secret})) and not is_current:
            # This Job may move the tag, so going back to the earlier source must copy again.
            entry.revision = ""
            entry.tags = sorted({*entry.tags, source.tag})

    if not is_current and name in plan.running(Kind.COPY):
        entry.state = State.COPYING
    elif entry.message or entry.damaged:
        entry.state = State.STALE if entry.served and not entry.damaged else State.FAILED
    else:
        entry.state = State.READY if is_current else State.PENDING


def let_go(plan: Plan, entry: SourceStatus, but: str = "") -> None:
    """Only the tags that its Jobs may have written. Others in its repository are someone else's."""
    plan.decision.released.update(f"{repository_of(plan.name, entry.name)}:{tag}" for tag in entry.tags if tag != but)
    entry.tags = [but] if but else []


def _note(plan: Plan, entry: SourceStatus, result: Result, repository: str, tag: str) -> None:
    image = f"{repository}:{tag}"
    if result.served:
        let_go(plan, entry, but=tag)
    elif not result.is_lost and not entry.image.endswith(f"/{image}"):
        # The tag is the last thing that a Job writes.
        entry.tags = [each for each in entry.tags if each != tag]
    entry.damaged = not result.served and (entry.damaged or result.damaged)
    if result.followed:
        entry.refreshed_at = format_time(plan.now)
    if not (served := result.served):
        return
    if served.digest != entry.digest and not result.error:
        entry.copied_at = format_time(plan.now)
        plan.tell("Copied", f"{image} is now {served.digest} ({format_bytes(served.bytes)}).")
    elif result.repaired and entry.image.endswith(f"/{image}"):
        plan.tell("Repaired", f"Put back {format_count(result.repaired, 'missing part')} of {image}.")
    entry.served, entry.verified_at = served, format_time(plan.now)
    entry.image, entry.digest, entry.size = f"{plan.world.host}/{image}", served.digest, format_bytes(served.bytes)
