"""What a client and a worker both use: messages, and the connection that carries them."""
