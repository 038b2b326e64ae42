"""The HTTP endpoints. Nothing here calls the API server."""

import base64
import json
import logging
import time
from collections.abc import Callable
from typing import Protocol

import flask
import jsonpatch
from prometheus_client import CollectorRegistry, Counter, Histogram
from werkzeug.exceptions import BadRequest, HTTPException, RequestEntityTooLarge

from lowtide.expressions import ExpressionError
from lowtide.pages import parse_json
from lowtide.resources import Object
from lowtide.window import Window
from lowtide_webhook import decisions
from lowtide_webhook.decisions import Decision, Owner, Scope

log = logging.getLogger(__name__)

# The API server takes bodies of up to 3 MiB, and a review holds the old object as well as the new one.
MAX_REVIEW_BYTES = 7 << 20
REVIEW = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
_STATUS_REASONS = {
    decisions.RETRY_LATER: "TooManyRequests",
    decisions.FORBIDDEN: "Forbidden",
    decisions.INVALID: "BadRequest",
}

# Up to the time-out that the API server is given.
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0)
_OUTCOMES = ("admitted", "patched", "refused", "error")

Decide = Callable[[Scope, Object, Window, float], Decision]


class WindowSource(Protocol):
    @property
    def window(self) -> Window: ...

    def now(self) -> float: ...

    def is_current(self) -> bool: ...


def create_app(
    scope: Scope,
    lease: WindowSource,
    on_refused: Callable[[Owner], None],
    metrics: CollectorRegistry,
    is_trusted: Callable[[], bool] = lambda: True,
) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    # One byte more, as a body without a stated length is cut off at this size, not refused.
    app.config["MAX_CONTENT_LENGTH"] = MAX_REVIEW_BYTES + 1

    answers = Counter("lowtide_admission_requests", "Reviews answered.", ["webhook", "outcome"], registry=metrics)
    seconds = Histogram(
        "lowtide_admission_duration_seconds",
        "Time to read and decide.",
        ["webhook"],
        registry=metrics,
        buckets=_BUCKETS,
    )

    def route(name: str, decide: Decide) -> None:
        counters = {outcome: answers.labels(name, outcome) for outcome in _OUTCOMES}
        histogram = seconds.labels(name)

        @app.post(f"/{name}", endpoint=name)
        def review() -> Object:
            """Whatever goes wrong in deciding, the request is admitted as it is."""
            start, request = time.perf_counter(), _read_request()
            response: Object = {"allowed": True}
            outcome = "error"
            try:
                decision = decide(scope, request, lease.window, lease.now())
                if decision.owner and not request.get("dryRun"):
                    on_refused(decision.owner)
                response = _response(decision, request)
                outcome = "refused" if decision.code else "patched" if decision.patch else "admitted"
            except ExpressionError as error:
                log.warning("Admitted a request unchanged. %s Correct the profile.", error)
            except Exception as error:
                log.error("Admitted request %.64s unchanged, as deciding on it failed: %r", request["uid"], error)
            counters[outcome].inc()
            histogram.observe(time.perf_counter() - start)
            return {**REVIEW, "response": {"uid": request["uid"], **response}}

    route("mutate", decisions.mutate)
    route("validate", decisions.validate)

    @app.get("/healthz")
    def healthz() -> str:
        return "ok\n"

    @app.get("/readyz")
    def readyz() -> tuple[str, int]:
        if not is_trusted():
            return "The API servers may not have the new CA yet.\n", 503
        return ("ok\n", 200) if lease.is_current() else ("The watch on the Lease is down.\n", 503)

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> tuple[Object, int]:
        oversized = isinstance(error, RequestEntityTooLarge)
        message = f"The review is larger than the limit of {MAX_REVIEW_BYTES >> 20} MiB."
        return {"message": message if oversized else error.description}, error.code or 500

    return app


def _read_request() -> Object:
    body = flask.request.get_data()
    if len(body) > MAX_REVIEW_BYTES:
        raise RequestEntityTooLarge
    try:
        review = parse_json(body)
    except (ValueError, RecursionError):
        raise BadRequest("The body is not valid JSON. Send an AdmissionReview.") from None
    match review:
        case {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": str()} as request}:
            return dict(request)
    raise BadRequest("The body is not an AdmissionReview of admission.k8s.io/v1 with a request.uid.")


def _response(decision: Decision, request: Object) -> Object:
    if decision.code:
        refusal = {"code": decision.code, "reason": _STATUS_REASONS[decision.code], "message": decision.message}
        return {"allowed": False, "status": refusal}
    response: Object = {"allowed": True}
    if decision.message:
        response["warnings"] = [decision.message]
    if decision.patch:
        encoded = base64.b64encode(json.dumps(decision.patch).encode()).decode()
        # Tried here first: the API server fails a request whose patch doesn't apply, whatever the failurePolicy.
        for step in decision.patch:
            # A whole JsonPatch would parse each step twice.
            jsonpatch.JsonPatch.operations[step["op"]](step).apply(request["object"])
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return response
