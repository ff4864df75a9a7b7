"""What the compartments share: messages, streams and the way each one starts."""
