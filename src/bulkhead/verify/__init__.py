"""`bulkhead verify`: live checks of the promises, in a cell of its own, against canaries and servers on loopback."""
