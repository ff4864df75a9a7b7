"""What runs an agent as a service: Kubernetes manifests, or a systemd unit. Nothing here applies them."""
