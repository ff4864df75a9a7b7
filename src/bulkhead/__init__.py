"""Bulkhead: a self-hosted SRE agent built of sealed compartments."""

__version__ = "0.2.0"
