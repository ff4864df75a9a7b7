"""How a service knows Bulkhead's own writes from those of other clients."""

# An undo's User-Agent. Kubernetes records it in `managedFields`, where triage reads it.
UNDO_CLIENT = "bulkhead-undo"
