"""What to answer to an admission request: pure functions of the request, the window and the time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lowtide import names, postponement
from lowtide.datasets import spec
from lowtide.errors import ConfigError
from lowtide.misspellings import suspicions
from lowtide.patches import Patch
from lowtide.policies import as_applied, policy_of
from lowtide.profiles import Kind, Postponing, Profile, WriterPods, writer_pods
from lowtide.resources import DATASET_KINDS, DATASETS, PODS, POLICIES, Object, Resource
from lowtide.window import Window
from lowtide_webhook import status

# Controllers retry this with back-off. They would retry a 409 at once.
RETRY_LATER = 429
FORBIDDEN = 403
INVALID = 400


@dataclass(frozen=True)
class Owner:
    """The object whose controller made a writer Pod. The namespace is the Pod's: a cluster-scoped owner has none."""

    resource: Resource
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True)
class Decision:
    """The default admits the request as it is. With a `code` it is refused, and else `message` is a warning."""

    patch: Patch = field(default_factory=list)
    message: str = ""
    code: int | None = None
    # Waits for a Pod that was refused, and should say so.
    owner: Owner | None = None


ADMIT = Decision()


class Scope:
    """What the profiles have Lowtide postpone, and the install's namespace."""

    def __init__(self, profiles: Sequence[Profile], namespace: str, has_datasets: bool = False) -> None:
        self.namespace, self.has_datasets = namespace, has_datasets
        # Whether a namespace has an install, which then checks its own policies.
        self.has_install: Callable[[str], bool] = lambda namespace: False
        kinds: list[Kind] = [kind for profile in profiles for kind in profile.kinds]
        self.kinds = {kind.resource: kind.postpone for kind in kinds if kind.postpone}
        self.writers = writer_pods(profiles)
        self._by_name = {(resource.group, resource.plural): rules for resource, rules in self.kinds.items()}

    def rules_for(self, request: Object) -> Postponing | None:
        return self._by_name.get(_resource_name(request))

    def writer_of(self, pod: Object) -> WriterPods | None:
        return next((writer for writer in self.writers if writer.matches(pod)), None)

    def owner_of(self, pod: Object, namespace: str) -> Owner | None:
        for reference in pod["metadata"].get("ownerReferences") or []:
            group = reference["apiVersion"].rpartition("/")[0]
            for resource in self.kinds:
                if reference.get("controller") and (group, reference["kind"]) == (resource.group, resource.kind):
                    return Owner(resource, namespace, reference["name"], reference["uid"])
        return None


def mutate(scope: Scope, request: Object, window: Window, now: float) -> Decision:
    obj, action = request.get("object") or {}, _action(request)
    if _probe(scope, request):
        return Decision([{"op": "add", "path": "/metadata/annotations", "value": {names.PROBE_ANNOTATION: "answered"}}])
    if rules := scope.rules_for(request):
        if action == "CREATE":
            return _annotate(scope, rules, obj, window, now)
        if action == "UPDATE status" and window.is_open(now):
            return _keep_condition(rules, obj, request["oldObject"], window, now)
    elif _is_pod(request) and action == "CREATE" and window.is_open(now):
        writer = scope.writer_of(obj)
        if writer and _can_gate(writer, obj):
            patch = postponement.add_gate(obj) + postponement.add_claim(obj, scope.namespace, window)
            return Decision(patch, postponement.message(window))
    return ADMIT


def validate(scope: Scope, request: Object, window: Window, now: float) -> Decision:
    """Lowtide's own patches never come here: the webhook configuration exempts them."""
    if state := _probe(scope, request):
        return Decision(message=f"This was a probe: {names.PROBE_ANNOTATION}={state}", code=FORBIDDEN)
    if _resource_name(request) == (POLICIES.group, POLICIES.plural):
        return _check_policy(scope, request["object"], request.get("oldObject"))
    if (checked := _check_data_object(scope, request)).code:
        return checked
    if not window.is_open(now):
        return checked
    obj, old, action = request.get("object") or {}, request.get("oldObject") or {}, _action(request)
    if _is_pod(request) and action == "CREATE":
        writer = scope.writer_of(obj)
        if writer and not _can_gate(writer, obj):
            owner = scope.owner_of(obj, request["namespace"])
            return Decision(message=postponement.message(window), code=RETRY_LATER, owner=owner)
    elif action == "UPDATE" and (mark := _lifted_mark(scope, request, obj, old)):
        return Decision(message=f"{postponement.message(window)} Leave {mark} in place until then.", code=FORBIDDEN)
    return ADMIT


def _check_policy(scope: Scope, obj: Object, old: Object | None) -> Decision:
    """One that is already stored can always be suspended, or rid of a finalizer."""
    if old and _meaning(obj) in (_meaning(old), _meaning(old | {"spec": old["spec"] | {"suspend": True}})):
        return ADMIT
    source = POLICIES.describe(obj)
    if misplaced := _misplaced(scope, source, obj["metadata"]):
        return misplaced
    try:
        policy = policy_of(obj, source)
    except ConfigError as error:
        return Decision(message=str(error), code=INVALID)
    warnings = suspicions(policy)
    if policy.is_shield and policy.expire_action != "Retain":
        warnings.append("This policy has no keepLast, ttl, unusedFor or deleteUntagged, so all it selects stays.")
    return Decision(message=" ".join(warnings))


def _check_data_object(scope: Scope, request: Object) -> Decision:
    """A Dataset or its policy. One that is already stored can always be rid of a finalizer."""
    resource = next((each for each in DATASET_KINDS if _resource_name(request) == (each.group, each.plural)), None)
    obj, old = request.get("object") or {}, request.get("oldObject")
    if not resource or (old and _meaning(obj) == _meaning(old)):
        return ADMIT
    if misplaced := _misplaced(scope, resource.describe(obj), obj["metadata"]):
        return misplaced
    try:
        lifecycle = (spec.dataset_of(obj) if resource == DATASETS else spec.policy_of(obj)).lifecycle
    except ConfigError as error:
        return Decision(message=str(error), code=INVALID)
    if obj["metadata"]["namespace"] == scope.namespace and not scope.has_datasets:
        return Decision(message="This install has no Dataset controller. Run `lowtide init --datasets`, and apply.")
    if resource != DATASETS and lifecycle.ttl != spec.NEVER and lifecycle.expire_action == "Purge":
        return Decision(
            message=f"Each Dataset that this policy governs expires {lifecycle.ttl} after its creation, so older ones "
            "do now, and the next run removes their data, unless they have Retain. `kubectl get datasets -o wide` "
            "shows which."
        )
    return ADMIT


def _misplaced(scope: Scope, source: str, meta: Object) -> Decision | None:
    # One that is part of an install may come before the rest of it, as in a dry run of its first apply.
    is_part = (meta.get("labels") or {}).get(names.PART_OF_LABEL) == "lowtide"
    if meta["namespace"] == scope.namespace or is_part or scope.has_install(meta["namespace"]):
        return None
    message = f"{source}: metadata.namespace must be {scope.namespace} or another install's, or nothing reads it."
    return Decision(message=message, code=INVALID)


def _meaning(policy: Object) -> Object:
    return {key: value for key, value in as_applied(policy).items() if key not in ("metadata", "status")}


def _probe(scope: Scope, request: Object) -> str | None:
    """Of `lowtide doctor` for this install. Only a dry run can be one, so it is no way around a window."""
    is_ours = request.get("dryRun") and request.get("namespace") == scope.namespace
    if not (is_ours and _is_pod(request) and _action(request) == "CREATE"):
        return None
    annotations: dict[str, str] = request["object"]["metadata"].get("annotations") or {}
    return annotations.get(names.PROBE_ANNOTATION)


def _annotate(scope: Scope, rules: Postponing, obj: Object, window: Window, now: float) -> Decision:
    if window.is_open(now) and rules.when(obj):
        return Decision(postponement.add_annotation(obj, scope.namespace, window, now), postponement.message(window))
    # A backup or a copy may bring the annotation along.
    return Decision(postponement.release(obj, scope.namespace, now, postponement.remove_annotation))


def _keep_condition(rules: Postponing, obj: Object, old: Object, window: Window, now: float) -> Decision:
    # A controller may report our refusal of its Pod before the reconciler has annotated the object.
    waits = postponement.annotation(old) is not None or status.reports_refusal(obj)
    if not waits or status.is_left_alone(rules, obj):
        return ADMIT
    condition = status.stored_condition(old) or status.new_condition(obj, window, now)
    wanted = status.postponed_status(rules, obj, condition, stored=old)
    if wanted == obj.get("status"):
        return ADMIT
    patch = [{"op": "add", "path": "/status", "value": wanted}]
    if wanted == old.get("status") and (managers := old["metadata"].get("managedFields")):
        # The API server has already credited the writer with the fields it changed, and would store even that.
        patch.append({"op": "add", "path": "/metadata/managedFields", "value": managers})
    return Decision(patch)


def _lifted_mark(scope: Scope, request: Object, obj: Object, old: Object) -> str | None:
    if obj["metadata"].get("deletionTimestamp"):
        return None
    if _is_pod(request) and postponement.is_gated(old) and scope.writer_of(old):
        if not postponement.is_gated(obj):
            return f"the scheduling gate {names.GATE}"
        # Without its labels the Pod would not come here again, and its gate could be lifted next.
        if (writer := scope.writer_of(old)) and not scope.writer_of(obj):
            return f"the label {writer.selector}"
    elif scope.rules_for(request) and postponement.annotation(old) is not None and postponement.annotation(obj) is None:
        return f"the annotation {names.POSTPONED_ANNOTATION}"
    return None


def _can_gate(writer: WriterPods, pod: Object) -> bool:
    """A Pod with both a node and a gate is invalid."""
    return writer.hold == "Gate" and not pod["spec"].get("nodeName")


def _action(request: Object) -> str:
    return f"{request['operation']} {request.get('subResource') or ''}".strip()


def _resource_name(request: Object) -> tuple[str, str]:
    return request["resource"].get("group", ""), request["resource"]["resource"]


def _is_pod(request: Object) -> bool:
    return _resource_name(request) == (PODS.group, PODS.plural)
