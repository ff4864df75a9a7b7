"""Bulkhead: a self-hosted SRE agent built of sealed compartments."""
