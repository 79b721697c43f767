"""KeeperHub's HTTP API. Whatever bytes come back, these functions return; they never raise."""
