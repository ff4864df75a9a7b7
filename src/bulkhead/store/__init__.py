"""Encrypted storage: SQLCipher files with migrations, and documents behind a narrow interface."""
