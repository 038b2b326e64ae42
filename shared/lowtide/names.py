"""The names that users see in the cluster."""

GROUP = "lowtide.dev"
API_VERSION = f"{GROUP}/v1alpha1"

LEASE = "lowtide-maintenance"
PHASE_ANNOTATION = f"{GROUP}/phase"
ENDS_BY_ANNOTATION = f"{GROUP}/ends-by"
WAITING_ANNOTATION = f"{GROUP}/waiting-for"

POSTPONED_ANNOTATION = f"{GROUP}/postponed"
# Followed by an install's namespace.
CLAIM_PREFIX = f"postponed-by.{GROUP}/"
POSTPONED_REASON = "ProvisioningPostponed"
WRITER_LABEL = f"{GROUP}/writer"
ONE_OFF_LABEL = f"{GROUP}/one-off"
PROBE_ANNOTATION = f"{GROUP}/probe"
GATE = f"{GROUP}/maintenance"
FIELD_MANAGER = "lowtide"

PART_OF_LABEL = "app.kubernetes.io/part-of"
REVISION_ANNOTATION = f"{GROUP}/revision"
KEEP_LABEL = f"{GROUP}/keep"
TTL_LABEL = f"{GROUP}/ttl"

MAINTENANCE_CONDITION = "Maintenance"
READ_ONLY_ANNOTATION = f"{GROUP}/read-only"

CRON_JOB = "lowtide-cleaner"
UNINSTALL = "lowtide-uninstall"
RESUME_JOB = "lowtide-resume"
CONFIG_MAP = "lowtide"

# The controller's Deployment, account and Lease, its Jobs' PodTemplate, and the ConfigMap of what is let go.
DATASETS = "lowtide-datasets"
DATASETS_PROFILE = "datasets"
# How the names of their repositories start.
DATASETS_FOLDER = "datasets/"
RELEASED_KEY = "released"
DATASET_FINALIZER = f"{GROUP}/purge"
DATASET_LABEL = f"{GROUP}/dataset"
SOURCE_SECRET_LABEL = f"{GROUP}/dataset-source"
REFRESH_ANNOTATION = f"{GROUP}/refresh"

WEBHOOK_SERVICE = "lowtide-webhook"
WEBHOOK_SECRET = "lowtide-webhook-tls"
WEBHOOK_CONFIGURATION = "lowtide"
