"""Pay through KeeperHub exactly once: the clients, journals and transports."""
