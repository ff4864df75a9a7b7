"""Encrypted storage: documents and blobs behind narrow interfaces, in state/ or on another machine."""
