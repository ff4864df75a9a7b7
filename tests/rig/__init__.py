"""The real parts that the tests run against, and the few stand-ins for what cannot run here."""
