"""Where a container finds what the manifests give it."""

from pathlib import Path

from bulkhead.cell.messages.sockets import ROOT

# A ConfigMap: settings.json, and for identity the certificates of CAs.
SETTINGS = Path(ROOT, "settings")
# Identity's ConfigMap also has a kubeconfig for the cluster that the pod runs in.
OWN_KUBECONFIG = SETTINGS / "kubeconfig"
# A Secret: keys.json, and at the link's two ends link.pem and link-ca.pem.
KEYS = Path(ROOT, "keys")
# The gateway's certificate and its key.
TLS = Path(ROOT, "tls")
# Only identity mounts these: the secrets that agent.toml names, and projected tokens.
CREDENTIALS, TOKENS = Path(ROOT, "credentials"), Path(ROOT, "tokens")
# The probes read these. The first exists while the compartment runs, and the entry point keeps touching the second.
READY, ALIVE = Path("/tmp/ready"), Path("/tmp/alive")
# This exists in the sandbox's container while it has a guest whose first call has worked.
PROVEN = Path("/tmp/proven")
LINK_PORT = 8701
